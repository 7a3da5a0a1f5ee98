"""The words and figures that every form of a report shares."""

import math
from collections.abc import Iterator

from infer_bench.analysis.scores import Score, metric_of, scores_of, task_scores, top1_of
from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.core.figures import Estimate, alone, amount, ratio, share
from infer_bench.core.row import Row, known
from infer_bench.core.task import METRIC_TITLES
from infer_bench.reporting.text import counted

_MOSTLY = 0.9  # of the arithmetic; below it, an `ok` cell gets a footnote


def model_title(row: Row, marks_untrained: bool = True) -> str:
    details = [row.weights, row.shape, "untrained" if row.untrained and marks_untrained else None]
    name = row.model + "".join(f" ({detail})" for detail in details if detail)
    return f"{name} at {row.rate:g} a second" if row.rate else name


def settings(row: Row, but: str = "") -> str:
    words = {"batch": f"batch {row.batch}", "threads": counted(row.threads, "thread")}
    if row.concurrency:
        words["concurrency"] = f"{row.concurrency} at once"
    return ", ".join(text for axis, text in words.items() if axis != but)


def title(row: Row) -> str:
    return f"{model_title(row)}, {settings(row)}"


def cell_name(row: Row) -> str:
    return f"{row.rival_name} ({settings(row)})"


def timed_sizes(row: Row) -> str:
    """The items' own sizes, as far as they were timed."""
    if row.size_mean is None:
        return ""
    mean = f", {figure(row.size_mean)} on average" if row.size_min != row.size_max else ""
    sizes = f"{row.size_min} to {row.size_max}" if mean else str(row.size_min)
    text = f"{sizes} {row.size_unit}{mean}" if row.size_unit else f"items of size {sizes}{mean}"
    if (items := row.real_batch) < _MOSTLY * row.batch:
        text += (
            f". A call held {items:.1f} items on average, since only those of like size share one"
        )
    return text


def reference_name(row: Row) -> str:
    name = f"{row.weights or row.model} on {row.reference}"
    return f"{name}, itself {row.reference_reduced}" if row.reference_reduced else name


def is_unchanged(row: Row, score: Score) -> bool:
    """An exact cell's change is known without an interval."""
    return row.exact and score.figure(score.value) == score.figure(score.reference)


def against_the_reference(score: Score) -> str:
    return (
        f"Its {score.title} is {score.figure(score.value)} against the reference's "
        f"{score.figure(score.reference)}, a change of {score.change_text()}."
    )


def accuracy(row: Row) -> str:
    """The sentence goes by the labels if there are any, else the answers, else the raw outputs."""
    if row.untrained:
        return ""
    scores = scores_of(row)
    if row.reference_reduced:  # to be like such a reference is no merit
        return " ".join(f"Its {s.title} is {s.figure(s.value)}." for s in task_scores(row))
    if scores:
        return " ".join(_scored(row, score) for score in scores)
    if row.exact and (not row.agreeing or row.agreeing.value == 1):
        return "Its outputs are the reference's, but for rounding."
    if row.agreeing:
        agreement = share(row.agreeing, 3)
        items = counted(row.evaluated or 0, "item")
        return f"Its agreement with the reference is {agreement}, on {items}."
    if row.snr_db is not None:
        return f"Its outputs have an SNR of {row.snr_db:.0f} dB against the reference's."
    return "Its outputs could not be compared with the reference's."


def _scored(row: Row, score: Score) -> str:
    value = score.figure(score.value)
    if score.name == "cosine":
        return f"Its cosine similarity to the reference is {value}."
    if is_unchanged(row, score):
        return f"Its {score.title} is {value}, as is the reference's."
    return against_the_reference(score)


def remarks(row: Row) -> Iterator[str]:
    if row.reason:
        yield row.reason
    if row.ruled_out:
        yield f"not recommended: {row.ruled_out}"
    if row.evidence == "unknown":
        yield "the precision that ran is unknown: the runtime does not say"
    elif row.is_ok and row.other_precisions and known(row.precision_share) < _MOSTLY:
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


def with_margin(found: Estimate) -> str:
    """The figure with the wider side of its interval, or with both ends if it is too wide for ±."""
    if not found.value or not found.interval:
        return figure(found.value)
    value, (low, high) = found.value, found.interval
    percent = math.ceil(100 * max(high - value, value - low) / value)
    return f"{alone(found)} {f'±{percent}%':>4}" if percent < 100 else amount(found, to="-")


def standing(row: Row) -> str:
    if row.recommended:
        return "best"
    if row.tied_with_recommended:
        return "undecided" if row.undecided_with_recommended else "tied"
    return "ruled out" if row.ruled_out else row.status


def figures(row: Row) -> dict[str, str]:
    """The cell's figures by column, for every table of cells."""
    return {
        "mean ms": with_margin(row.latency) if row.sizes_differ else "",
        "p50 ms": with_margin(row.p50) if row.p50_ms else "",
        "quiet ms": with_margin(row.quiet) if row.quiet_ms else "",
        "p99 ms": alone(Estimate(row.p99_ms, row.p99_lo_ms, row.p99_hi_ms)) if row.p99_ms else "",
        "GPU ms": figure(row.device_p50_ms),
        "items/s": alone(row.items_a_second) if row.throughput else "",
        "holds/s (fails)": _rate(row),
        "missed": f"{row.missed} of {row.frames}" if row.frames else "",
        "mJ/item": figure(1000 * (row.joules_per_item or 0)),
        "speed-up (95%)": _speedup(row),
        "top-1 % (change)": _score(row, top1_of(row)),
        **{f"{name} (change)": "" for name in ("metric", *METRIC_TITLES.values())},
        metric_column(row): _score(row, metric_of(row)),
        "AP50": "" if row.map50 is None or row.metric_name == "map50" else f"{row.map50:.3f}",
        "agree": f"{row.agreeing.value:.3f}" if row.agreeing else "",
        "SNR dB": _snr(row.snr_db),
    }


def metric_column(row: Row) -> str:
    return f"{row.metric_title or 'metric'} (change)"


def _speedup(row: Row) -> str:
    if row.speedup is None:
        return ""
    if row.is_baseline:
        return "baseline"
    return ratio(row.over_baseline, "", "-")


def _rate(row: Row) -> str:
    if not row.max_rate_hi:
        return ""
    return f"{figure(row.max_rate) or 'none'} ({figure(row.max_rate_hi)})"


def _score(row: Row, score: Score | None) -> str:
    """`80.0 (-3.8: -5.9,-1.9)`: the score, its change, and the interval on that."""
    if not score:
        return ""
    change = "same" if is_unchanged(row, score) else score.change_text(brief=True)
    return f"{score.figure(score.value).rstrip('%')} ({change.replace(' (', ': ').rstrip(')')})"


def _snr(snr_db: float | None) -> str:
    if snr_db is None:
        return ""
    return "exact" if snr_db >= IDENTICAL_DB else f"{snr_db:.0f}"
