"""An `ops` run's rates, and its tables: the machine's limits, then one for each suite."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from infer_bench.analysis.result import Result
from infer_bench.commands.ops import rates, roofline_report
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.cases.suites import MACHINE, SUITES, Selection
from infer_bench.commands.ops.row import OperatorRow, operator_rows
from infer_bench.core.cell import Status
from infer_bench.core.grouping import grouped
from infer_bench.core.precision import Precision
from infer_bench.harness.results import RunKind
from infer_bench.reporting import rivals
from infer_bench.reporting.document import Bullets, Fit, Line, Section, Table, listing
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.sections import hardware
from infer_bench.reporting.text import counted

_BOOSTED = "above the formula: the clock that the system reports may be the base, not the boost"
_MOST_NAMED = 4


def sections(result: Result) -> Iterator[Section]:
    rows = operator_rows(result.rows)
    yield _limits(result)
    # A probe of the peak is in the first table, unless it went wrong.
    cases = [row for row in rows if row.variant != PEAK or _went_wrong(row, result)]
    for suite in SUITES:
        if own := [row for row in cases if row.suite == suite]:
            yield Section(suite, [_table(suite, own), Bullets([*_footnotes(own)], "*")])
    yield from rivals.sections([[row for row in rows if not row.suite]])
    yield from hardware.terminal_sections(rows)
    yield listing("Notes", result.notes)


def succeeded(result: Result, selection: Selection, has_models: bool) -> bool:
    """Whether any case that was asked for ran. The probes that every run has do not count."""
    wanted = [row for row in operator_rows(result.rows) if row.suite != MACHINE]
    if not wanted and selection.wants(MACHINE, has_models):
        wanted = operator_rows(result.rows)
    return any(row.status.is_correct for row in wanted)


def _went_wrong(probe: OperatorRow, result: Result) -> bool:
    asked = {name.lower() for name in result.run.header.request.get("precision", [])}
    if probe.status == Status.UNSUPPORTED and not probe.skipped:
        return probe.precision in asked | {Precision.FP32}
    return probe.status in (Status.WRONG, Status.FAILED)


def _limits(result: Result) -> Section:
    run, lines = result.run, []
    roofs, boosted = rates.roofs(run, result.rows), False
    for (device, precision, threads), gflops in roofs.gflops.items():
        entries = {
            "roof": f"{_place(device, threads)}, {precision}",
            "measured": figure(gflops),
            "unit": "GOP/s" if precision == Precision.INT8 else "GFLOP/s",
        }
        if formula := rates.formula_of(run, device, precision):
            boosted |= gflops > formula.gflops(threads)
            cores = min(threads, formula.cores) if device == "cpu" else formula.cores
            factors = f"{cores} × {formula.operations_a_cycle} × {formula.clock_mhz / 1e3:.2f} GHz"
            entries["formula"] = figure(formula.gflops(threads))
            entries["factors"] = f"= {factors} ({formula.unit})"
        lines.append(Line(entries))
    for (device, threads), gbps in roofs.gbps.items():
        roof = f"{_place(device, threads)}, memory"
        lines.append(Line({"roof": roof, "measured": figure(gbps), "unit": "GB/s"}))
    words = ("roof", "unit", "factors")
    table = Table(lines, words, headers=dict.fromkeys(words, ""))
    footnotes = Bullets([_BOOSTED] if boosted else [], "*")
    return Section(f"Limits of {run.header.machine.name}", [table, footnotes] if lines else [])


def _place(device: str, threads: int) -> str:
    return f"cpu, {counted(threads, 'thread')}" if device == "cpu" else device


def _table(suite: str, rows: Sequence[OperatorRow]) -> Table:
    timed = [row for row in rows if row.samples]
    names_threads = suite == MACHINE or len({row.threads for row in timed}) > 1
    lines, above = [], ""
    for row in timed:
        name = _case(row) + (f" ({row.layers})" if row.layers else "")
        entries = {
            "case": "" if name == above else name,
            "cell": row.rival_name,
            "threads": str(row.threads) if names_threads else "",
            "ms": figure(row.rate_ms),
            "±": _half_width(row),
            "GFLOP/s": ("~" if row.effective else "") + figure(row.gflops),
            "GB/s": "" if row.gflops else figure(row.gbps),
            "bus GB/s": figure(row.bus_gbps),
            "Msteps/s": figure(row.msteps),
            "of peak": f"{row.peak_share:.0%}" if row.peak_share else "",
            "FLOP/B": "" if suite == MACHINE else figure(row.intensity),
            "status": "" if row.is_ok else row.status,
        }
        lines.append(Line(entries))
        above = name
    return Table(lines, ("case", "cell"), fit=Fit(narrowest=20))


def _case(row: OperatorRow) -> str:
    if row.suite == MACHINE:
        return row.model
    kind = "" if row.operator in (row.suite, "gemm") else row.operator
    return " ".join(filter(None, [kind, row.shape, row.variant]))


def _footnotes(rows: Sequence[OperatorRow]) -> Iterator[str]:
    if any(row.effective and row.samples for row in rows):
        yield roofline_report.EFFECTIVE
    if any(row.device_p50_ms for row in rows):
        yield "an accelerator's times are without the copies; p50_ms in summary.json has them"
    remarked = (row for row in rows if row.reason and row.needs_budget_s is None)
    for among in grouped(remarked, lambda row: row.reason):
        cases = list(dict.fromkeys(map(_case, among)))
        names = list(dict.fromkeys(row.rival_name for row in among))
        who = ", ".join(cases) if len(cases) <= _MOST_NAMED else f"{len(cases)} cases"
        if sum(_case(row) in cases for row in rows) > len(among):  # other rivals got through
            always = sum(row.rival_name in names for row in rows) == len(among)
            who = ", ".join(names) if always else f"{who} on {', '.join(names)}"
        yield f"{who}: {among[0].reason}"
    if needs := _budgets_s(rows):
        cheapest_first = sorted(needs, key=needs.__getitem__)
        listed = ", ".join(f"{name} ({needs[name]:.0f})" for name in cheapest_first)
        yield f"skipped for time, with about the --budget that admits each: {listed}"


def _budgets_s(rows: Sequence[OperatorRow]) -> dict[str, float]:
    timed = {(row.cell.model_key, row.precision) for row in rows if row.samples}
    several = len({row.precision for row in rows}) > 1
    needs = {}
    for row in rows:
        if row.needs_budget_s is not None:
            name = _case(row)
            if (row.cell.model_key, row.precision) in timed:
                name += f" {row.rival_name}"
            elif several:
                name += f" {row.precision}"
            needs[name] = row.needs_budget_s
    return needs


def _half_width(row: OperatorRow) -> str:
    low = row.gflops_lo or row.gbps_lo or row.msteps_lo
    high = row.gflops_hi or row.gbps_hi or row.msteps_hi
    if not low or not high:
        return ""
    return f"{(high / low) ** 0.5 - 1:.0%}" if high / low < 4 else ">100%"


def _with_rates(result: Result) -> Result:
    if not result.run.operators.cases:  # it stopped before it had its cases
        return result
    rows = rates.with_rates(result.run, result.rows)
    cautions = [*rates.warnings(rows), *result.cautions]
    return replace(result, rows=[*rows], cautions=cautions, has_verdict=False)


OPS = RunKind(_with_rates, (roofline_report.section, roofline_report.table_of_operators))
