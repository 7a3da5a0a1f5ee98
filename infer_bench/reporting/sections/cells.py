"""Every cell that was timed, in one table."""

from infer_bench.core.figures import Estimate, ratio
from infer_bench.core.row import Row
from infer_bench.reporting.document import Entry, Line, Section, Table
from infer_bench.reporting.phrases import (
    figure,
    figures,
    metric_column,
    model_title,
    settings,
    standing,
    timed_sizes,
)
from infer_bench.reporting.scope import Group, Scope, run_name

_ACCURACY = "accuracy"


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.samples or row.max_rate_hi)
    settings_vary = len({settings(group.rows[0]) for group in groups}) > 1
    measures = {_measure(row) for group in groups for row in group.rows} - {""}
    repeats = [_ACCURACY] if len(measures) > 1 else []  # a phone has room for one such column
    lines = [
        _line(row, group, settings_vary, bool(repeats))
        for group in groups
        for row in sorted(
            group.rows, key=lambda r: (not r.recommended, not r.is_ok, r.latency_ms or 0)
        )
    ]
    lead = (
        "Choose a heading to sort. Best, tied and undecided are among rivals: cells of the same "
        "model and settings. The ± is the wider side of the 95% interval. After a score come its "
        "change from the reference, and the interval on that. The quiet time is what a call costs "
        "when nothing disturbs it."
    )
    by_mean = all(row.sizes_differ for group in groups for row in group.rows)
    foremost = ("mean ms" if by_mean else "p50 ms", *(repeats or measures), "status")
    table = Table(lines, ("model", "cell", "status", "run"), foremost=foremost, repeats=repeats)
    return Section("Cells", [table] if lines else [], lead)


def _line(row: Row, group: Group, settings_vary: bool, measures_vary: bool) -> Line:
    order = {
        "mean ms": row.mean_ms,
        "p50 ms": row.p50_ms,
        "quiet ms": row.quiet_ms,
        "speed-up (95%)": row.speedup,
        "SNR dB": row.snr_db,
    }
    untrained = ("untrained",) if row.untrained else ()
    run = run_name(group.result) if group.source else ""
    aside = "; ".join(filter(None, [run, settings(row) if settings_vary else ""]))
    entries: dict[str, str | Entry] = {
        "model": Entry(model_title(row, marks_untrained=False), badges=untrained),
        "cell": Entry(row.rival_name, aside=aside),
        "status": Entry("", badges=_badges(row, group.result.has_verdict)),
        "run": group.source,
        "batch": str(row.batch),
        "threads": str(row.threads),
        "at once": str(row.concurrency or ""),
        **{name: Entry(text, order.get(name)) for name, text in figures(row).items()},
        "timed on": timed_sizes(row),
        "quiet speed-up": Entry(_quiet_speedup(row), row.quiet_speedup),
        "runtime's own ms": figure(row.runtime_p50_ms),
        "memory MB": figure(row.peak_rss_mb),
        "size MB": figure(row.size_mb),
    }
    if measures_vary and (measure := _measure(row)):
        entries[_ACCURACY] = Entry(figures(row)[measure], aside=measure.removesuffix(" (change)"))
    return Line(entries, row.model, row.status)


def _measure(row: Row) -> str:
    shown, columns = figures(row), (metric_column(row), "top-1 % (change)", "agree", "SNR dB")
    return next((name for name in columns if shown[name]), "")


def _quiet_speedup(row: Row) -> str:
    if row.is_baseline or not row.quiet_speedup:
        return ""
    return ratio(Estimate(row.quiet_speedup, row.quiet_speedup_lo, row.quiet_speedup_hi), "", "-")


def _badges(row: Row, has_verdict: bool) -> tuple[str, ...]:
    status = row.verdict if has_verdict and row.verdict else standing(row)
    return (status, "timing only") if row.timing_only else (status,)
