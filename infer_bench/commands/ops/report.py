"""An `ops` run as text: the machine's limits, then a table for each suite."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from infer_bench.analysis.summary import rival_name
from infer_bench.commands.ops import rates
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.cases.suites import MACHINE, SUITES
from infer_bench.commands.ops.stored import operators_of
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting import scaling, terminal
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.text import WIDTH, paragraph, printable, table

if TYPE_CHECKING:
    from infer_bench.analysis.result import Result

EFFECTIVE = "~: effective. The direct method's operations are counted, and fewer may have been done"
_BOOSTED = "above the formula: the clock that the system reports may be the base, not the boost"
_MOST_NAMED = 4


def render(result: "Result") -> str:
    rows = result.rows
    sections = [_limits(result)]
    for suite in SUITES:
        own = [row for row in rows if row.suite == suite]
        # A probe of the peak is in the first table, unless it went wrong.
        own = [row for row in own if row.variant != PEAK or _is_amiss(row, result)]
        sections += [_suite(suite, own)] if own else []
    if models := [row for row in rows if not row.suite]:
        sections.append(terminal.render([models], []))
    sections += scaling.sections(rows)
    if result.notes:
        lines = (paragraph(text, "  - ") for text in result.notes)
        sections.append("\n".join(["Notes", *lines]))
    return printable("\n\n".join(filter(None, sections)))


def _is_amiss(probe: Row, result: "Result") -> bool:
    asked = {name.lower() for name in result.run.header.request.get("precision", [])}
    if probe.status == Status.UNSUPPORTED and not probe.reason.startswith(rates.SKIPPED):
        return probe.precision in asked | {"fp32"}
    return probe.status in ("wrong", "failed")


def _limits(result: "Result") -> str:
    run, lines = result.run, []
    roofs, boosted = rates.roofs(run, result.rows), False
    for (device, precision, threads), gflops in roofs.gflops.items():
        found = (
            f for f in operators_of(run).formulas if (f.device, f.precision) == (device, precision)
        )
        paper = ["", ""]
        if formula := next(found, None):
            boosted |= gflops > formula.gflops(threads)
            cores = min(threads, formula.cores) if device == "cpu" else formula.cores
            factors = f"{cores} × {formula.operations_a_cycle} × {formula.clock_mhz / 1e3:.2f} GHz"
            paper = [figure(formula.gflops(threads)), f"= {factors} ({formula.unit})"]
        unit = "GOP/s" if precision == Precision.INT8 else "GFLOP/s"
        lines.append([f"{_place(device, threads)}, {precision}", figure(gflops), unit, *paper])
    for (device, threads), gbps in roofs.gbps.items():
        lines.append([f"{_place(device, threads)}, memory", figure(gbps), "GB/s", "", ""])
    heading = paragraph(f"Limits of {run.header.machine.name}")
    if not lines:
        return ""
    body = table(["", "measured", "", "formula", ""], lines, left=(0, 2, 4))
    footnote = [paragraph(_BOOSTED, "  * ")] * boosted
    return "\n".join([heading, textwrap.indent(body, "  "), *footnote])


def _place(device: str, threads: int) -> str:
    return f"cpu, {threads} thread{'s' * (threads > 1)}" if device == "cpu" else device


def _suite(suite: str, rows: Sequence[Row]) -> str:
    timed = [row for row in rows if row.samples]
    names_threads = suite == MACHINE or len({row.threads for row in timed}) > 1
    columns: dict[str, Callable[[Row], str]] = {
        "cell": rival_name,
        "threads": lambda row: str(row.threads) * names_threads,
        "ms": lambda row: figure(row[row.rate_from]),
        "±": _half_width,
        "GFLOP/s": lambda row: "~" * row.effective + _shown(row.gflops),
        "GB/s": lambda row: "" if row.gflops else _shown(row.gbps),
        "bus GB/s": lambda row: _shown(row.bus_gbps),
        "Msteps/s": lambda row: _shown(row.msteps),
        "of peak": lambda row: f"{row.peak_share:.0%}" if row.peak_share else "",
        "FLOP/B": lambda row: _shown(row.intensity) * (suite != MACHINE),
        "status": lambda row: "" if row.status == Status.OK else row.status,
    }
    cells = {name: [show(row) for row in timed] for name, show in columns.items()}
    cells = {name: texts for name, texts in cells.items() if any(texts)}
    room = WIDTH - 2 - sum(max(map(len, [name, *texts])) + 2 for name, texts in cells.items())
    names = [_case(row) + (f" ({row.layers})" if row.layers else "") for row in timed]
    firsts = [name if name != last else "" for last, name in zip(["", *names], names, strict=False)]
    cells = {"case": [textwrap.fill(name, max(room, 20)) for name in firsts], **cells}
    lines = [suite]
    if timed:
        body = table(list(cells), list(zip(*cells.values(), strict=True)), left=(0, 1))
        lines += [f"  {line}".rstrip() for line in body.splitlines()]
    return "\n".join([*lines, *(paragraph(text, "  * ") for text in _footnotes(rows))])


def _case(row: Row) -> str:
    if row.suite == MACHINE:
        return row.model
    kind = "" if row.operator in (row.suite, "gemm") else row.operator
    return " ".join(filter(None, [kind, row.shape, row.variant]))


def _footnotes(rows: Sequence[Row]) -> Iterator[str]:
    if any(row.effective and row.samples for row in rows):
        yield EFFECTIVE
    if any(row.rate_from == "device_p50_ms" for row in rows):
        yield "an accelerator's times are without the copies; p50_ms in summary.json has them"
    by_reason: dict[str, list[Row]] = {}
    needs: dict[str, str] = {}
    several = len({row.precision for row in rows}) > 1
    for row in (row for row in rows if row.reason):
        if row.reason.startswith(rates.NEEDS_BUDGET):
            partly = any(r.samples and _group(r) == _group(row) for r in rows)
            who = rival_name(row) if partly else row.precision * several
            needs[f"{_case(row)} {who}".strip()] = row.reason.rpartition(" ")[2]
        else:
            by_reason.setdefault(row.reason, []).append(row)
    for reason, among in by_reason.items():
        cases, rivals = (list(dict.fromkeys(map(name, among))) for name in (_case, rival_name))
        whole = sum(_case(row) in cases for row in rows) == len(among)
        always = sum(rival_name(row) in rivals for row in rows) == len(among)
        some = cases if len(cases) <= _MOST_NAMED else [f"{len(cases)} cases"]
        who = [some] if whole else [rivals] if always else [some, rivals]
        yield f"{' on '.join(', '.join(names) for names in who)}: {reason}"
    if cheapest_first := sorted(needs.items(), key=lambda need: float(need[1])):
        listed = ", ".join(f"{name} ({budget})" for name, budget in cheapest_first)
        yield f"skipped for time, with about the --budget that admits each: {listed}"


def _group(row: Row) -> tuple[object, ...]:
    return row.model, row.shape, row.precision


def _half_width(row: Row) -> str:
    rate = next(name for name in ("gflops", "gbps", "msteps") if row[name])
    low, high = row[f"{rate}_lo"], row[f"{rate}_hi"]
    if not low:
        return ""
    return f"{(high / low) ** 0.5 - 1:.0%}" if high / low < 4 else ">100%"


def _shown(value: float | None) -> str:
    return figure(value) if value else ""
