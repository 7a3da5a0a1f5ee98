"""A run as a table: the answer first, then each contest, then what to bear in mind."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from infer_bench.analysis.drift import IDENTICAL_DB
from infer_bench.analysis.summary import Row, rival_name
from infer_bench.report.text import WIDTH, paragraph, printable, table

_AXES = ("model", "weights", "shape", "batch", "threads")
_NAME_WIDTH = 24
_MOSTLY = 0.9  # of the arithmetic; below it, an `ok` cell gets a footnote


def render(runs: Sequence[list[Row]], cautions: Sequence[str]) -> str:
    """Runs on the same kind of machine, such as the shards of a sweep, share one table."""
    machines: dict[str, dict[tuple[object, ...], list[Row]]] = {}
    for number, rows in enumerate(runs):
        for row in rows:
            contest = (number, *(row[axis] for axis in _AXES))  # times pair within one run only
            machines.setdefault(row["machine"], {}).setdefault(contest, []).append(row)
    sections = []
    for machine, contests in machines.items():
        answers = [paragraph(f"{_title(c[0])}: {_answer(c)}", "  ") for c in contests.values()]
        sections += ["\n".join([paragraph(f"Best on {machine}"), *answers])]
        sections += [_contest(rivals) for rivals in contests.values()]
    if cautions:
        notes = _merged(cautions, {row["model"] for rows in runs for row in rows})
        sections.append("\n".join(["Notes", *(paragraph(text, "  - ") for text in notes)]))
    return printable("\n\n".join(sections) or "The run stopped before it had a plan.")


def _merged(notes: Sequence[str], models: set[str]) -> list[str]:
    """What holds for several models is said once."""
    about: dict[str, list[str]] = {}
    for note in notes:
        name, _, text = note.partition(": ")
        if name in models:
            about.setdefault(text, []).append(name)
        else:
            about[note] = []
    return [f"{', '.join(names)}: {text}" if names else text for text, names in about.items()]


def _title(row: Row) -> str:
    details = [row["weights"], row["shape"], "untrained" if row["untrained"] else None]
    name = row["model"] + "".join(f" ({detail})" for detail in details if detail)
    return f"{name}, batch {row['batch']}, {row['threads']} thread{'s' * (row['threads'] > 1)}"


def _answer(rivals: list[Row]) -> str:
    best = next((row for row in rivals if row["recommended"]), None)
    if not best:
        pending = any(row["status"] == "pending" for row in rivals)
        return "not finished" if pending else "no cell can be recommended"
    level = [rival_name(r) for r in rivals if r["tied_with_recommended"] and r is not best]
    text = f"{rival_name(best)}, {_figure(best['p50_ms'])} ms"
    if best["baseline"] != rival_name(best) and best["baseline"] not in level:
        text += f", {best['speedup']:.2f}× {best['baseline']}"
    if best["tied_with_recommended"] is None:
        return f"{text}; one block is too few to be sure"
    return f"{text}; a tie with {', '.join(level)}" if level else text


def _contest(rivals: list[Row]) -> str:
    ordered = sorted(rivals, key=lambda row: (row["status"] != "ok", row["p50_ms"] or math.inf))
    ordered.sort(key=lambda row: not row["recommended"])
    columns = {name: [show(row) for row in ordered] for name, show in _COLUMNS.items()}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = _fitted(columns)
    footnotes: dict[str, list[str]] = {}
    for row in ordered:
        for remark in _remarks(row):
            footnotes.setdefault(remark, []).append(rival_name(row))
    remarks = [paragraph(f"{', '.join(who)}: {text}", "  * ") for text, who in footnotes.items()]
    return "\n".join([paragraph(_heading(rivals)), textwrap.indent(lines, "  "), *remarks])


def _fitted(columns: dict[str, list[str]]) -> str:
    """Where room is short, long names wrap and the lesser columns give way."""

    def room() -> int:
        figures = (max(map(len, [name, *columns[name]])) + 2 for name in columns if name != "cell")
        return WIDTH - 2 - sum(figures)

    for spare in ("p99 ms", "SNR dB", "items/s", "mJ/item"):
        if room() < min(max(map(len, columns["cell"])), _NAME_WIDTH):
            columns.pop(spare, None)
    columns["cell"] = [textwrap.fill(name, max(room(), 8)) for name in columns["cell"]]
    return table(list(columns), list(zip(*columns.values(), strict=True)), (0, len(columns) - 1))


def _heading(rivals: list[Row]) -> str:
    checked = next((row for row in rivals if row["evaluated"]), None)
    if not checked:
        return _title(rivals[0])
    text = f"{_title(checked)}; {checked['evaluated']} items against {checked['reference']}"
    if checked["top1_ref"] is not None:
        text += f" (top-1 {checked['top1_ref']:.1%})"
    return text + (
        "" if checked["metric_ref"] is None else f" (metric {checked['metric_ref']:.4g})"
    )


def _remarks(row: Row) -> Iterator[str]:
    if row["reason"]:
        yield row["reason"]
    if row["ruled_out"]:
        yield f"not recommended: {row['ruled_out']}"
    if row["evidence"] == "unknown":
        yield "the precision that ran is unknown: the runtime does not say"
    elif row["status"] == "ok" and row["precision_share"] < _MOSTLY and row["other_precisions"]:
        yield (
            f"{row['precision_share']:.0%} of the arithmetic ran in {row['precision'].upper()}; "
            f"the rest is {row['other_precisions']}"
        )
    if row["node_share"] is not None and row["node_share"] < 1:
        yield f"the provider took {row['node_share']:.0%} of the nodes"
    if "ACL" in (row["library"] or ""):
        yield f"ran on {row['library']}"


def _figure(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else ""


def _latency(row: Row) -> str:
    p50, low, high = row["p50_ms"], row["p50_lo_ms"], row["p50_hi_ms"]
    if low is None:
        return _figure(p50)
    margin = f"±{math.ceil(100 * max(high - p50, p50 - low) / p50)}%"
    return f"{_figure(p50)} {margin:>4}"


def _speedup(row: Row) -> str:
    if row["speedup"] is None or row["baseline"] == rival_name(row):
        return "baseline" if row["speedup"] else ""
    interval = "" if row["speedup_lo"] is None else " ({speedup_lo:.2f}-{speedup_hi:.2f})"
    return ("{speedup:.2f}" + interval).format_map(row)


def _top1(row: Row) -> str:
    if row["top1"] is None:
        return ""
    low, high = 100 * row["top1_delta_lo"], 100 * row["top1_delta_hi"]
    return f"{100 * row['top1']:.1f} ({low:+.1f},{high:+.1f})"


def _metric(row: Row) -> str:
    form = "{metric:.3g} ({metric_delta_lo:+.2g},{metric_delta_hi:+.2g})"
    return "" if row["metric"] is None else form.format_map(row)


def _agreement(row: Row) -> str:
    share = row["matched"] if row["agreement"] is None else row["agreement"]
    return "" if share is None else f"{share:.3f}"


def _snr(row: Row) -> str:
    snr = row["snr_db"]
    return "" if snr is None else "exact" if snr >= IDENTICAL_DB else f"{snr:.0f}"


def _status(row: Row) -> str:
    if row["recommended"] or row["tied_with_recommended"]:
        return "best" if row["recommended"] else "tied"
    return row["status"]


_COLUMNS = {
    "cell": rival_name,
    "p50 ms": _latency,
    "p99 ms": lambda row: _figure(row["p99_ms"]),
    "GPU ms": lambda row: _figure(row["device_p50_ms"]),
    "items/s": lambda row: _figure(row["throughput"]),
    "mJ/item": lambda row: _figure(1000 * (row["joules_per_item"] or 0)),
    "speed-up (95%)": _speedup,
    "top-1 % (change)": _top1,
    "metric (change)": _metric,
    "agree": _agreement,
    "SNR dB": _snr,
    "status": _status,
}
