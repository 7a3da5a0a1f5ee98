"""The words and figures that every form of a report shares."""

import math
from collections.abc import Iterator, Sequence

from infer_bench.analysis.summary import rival_name
from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.core.row import Row
from infer_bench.core.status import Status

GROUP_AXES = ("model", "weights", "shape", "batch", "threads", "concurrency", "scenario", "rate")
_MOSTLY = 0.9  # of the arithmetic; below it, an `ok` cell gets a footnote


def model_title(row: Row) -> str:
    details = [row.weights, row.shape, "untrained" if row.untrained else None]
    name = row.model + "".join(f" ({detail})" for detail in details if detail)
    return f"{name} at {row.rate:g} a second" if row.rate else name


def settings(row: Row) -> str:
    text = f"batch {row.batch}, {row.threads} thread{'s' * (row.threads > 1)}"
    return f"{text}, {row.concurrency} at once" if row.concurrency else text


def title(row: Row) -> str:
    return f"{model_title(row)}, {settings(row)}"


def cell_name(row: Row) -> str:
    """Tells a cell from all others of its model."""
    return f"{rival_name(row)} ({settings(row)})"


def heading(rivals: list[Row]) -> str:
    checked = next((row for row in rivals if row.evaluated), None)
    if not checked:
        return title(rivals[0])
    text = f"{title(checked)}; {checked.evaluated} items against {checked.reference}"
    if checked.top1_ref is not None:
        text += f" (top-1 {checked.top1_ref:.1%})"
    return text + ("" if checked.metric_ref is None else f" (metric {checked.metric_ref:.4g})")


def merged(notes: Sequence[str], models: set[str]) -> list[str]:
    """What holds for several models is said once."""
    about: dict[str, list[str]] = {}
    for note in notes:
        name, _, text = note.partition(": ")
        if name in models:
            about.setdefault(text, []).append(name)
        else:
            about[note] = []
    return [f"{', '.join(names)}: {text}" if names else text for text, names in about.items()]


def remarks(row: Row) -> Iterator[str]:
    if row.reason:
        yield row.reason
    if row.ruled_out:
        yield f"not recommended: {row.ruled_out}"
    if row.evidence == "unknown":
        yield "the precision that ran is unknown: the runtime does not say"
    elif row.status == Status.OK and row.precision_share < _MOSTLY and row.other_precisions:
        yield (
            f"{row.precision_share:.0%} of the arithmetic ran in {row.precision.upper()}; "
            f"the rest is {row.other_precisions}"
        )
    if row.node_share is not None and row.node_share < 1:
        yield f"the provider took {row.node_share:.0%} of the nodes"
    if "ACL" in (row.library or ""):
        yield f"ran on {row.library}"


def figure(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else ""


def with_margin(value: float | None, low: float | None, high: float | None) -> str:
    """With the wider side of its interval."""
    if not value or low is None or high is None:
        return figure(value)
    margin = f"±{math.ceil(100 * max(high - value, value - low) / value)}%"
    return f"{figure(value)} {margin:>4}"


def _latency(row: Row) -> str:
    return with_margin(row.p50_ms, row.p50_lo_ms, row.p50_hi_ms)


def _speedup(row: Row) -> str:
    if row.speedup is None or row.baseline == rival_name(row):
        return "baseline" if row.speedup else ""
    interval = "" if row.speedup_lo is None else " ({speedup_lo:.2f}-{speedup_hi:.2f})"
    return ("{speedup:.2f}" + interval).format_map(row)


def _rate(row: Row) -> str:
    if not row.max_rate_hi:
        return ""
    return f"{figure(row.max_rate) or 'none'} ({figure(row.max_rate_hi)})"


def _missed(row: Row) -> str:
    return f"{row.missed} of {row.frames}" if row.frames else ""


def _top1(row: Row) -> str:
    if row.top1 is None:
        return ""
    low, high = 100 * row.top1_delta_lo, 100 * row.top1_delta_hi
    return f"{100 * row.top1:.1f} ({low:+.1f},{high:+.1f})"


def _metric(row: Row) -> str:
    form = "{metric:.3g} ({metric_delta_lo:+.2g},{metric_delta_hi:+.2g})"
    return "" if row.metric is None else form.format_map(row)


def _agreement(row: Row) -> str:
    share = row.matched if row.agreement is None else row.agreement
    return "" if share is None else f"{share:.3f}"


def _snr(row: Row) -> str:
    snr = row.snr_db
    return "" if snr is None else "exact" if snr >= IDENTICAL_DB else f"{snr:.0f}"


def _status(row: Row) -> str:
    if row.recommended or row.tied_with_recommended:
        return "best" if row.recommended else "tied"
    return row.status


COLUMNS = {
    "cell": rival_name,
    "p50 ms": _latency,
    "p99 ms": lambda row: figure(row.p99_ms),
    "GPU ms": lambda row: figure(row.device_p50_ms),
    "items/s": lambda row: figure(row.throughput),
    "holds/s (fails)": _rate,
    "missed": _missed,
    "mJ/item": lambda row: figure(1000 * (row.joules_per_item or 0)),
    "speed-up (95%)": _speedup,
    "top-1 % (change)": _top1,
    "metric (change)": _metric,
    "agree": _agreement,
    "SNR dB": _snr,
    "status": _status,
}
