"""Every cell that was timed, in one table."""

from infer_bench.core.figures import ratio
from infer_bench.core.row import Row
from infer_bench.reporting.document import Entry, Line, Section, Table
from infer_bench.reporting.phrases import figure, figures, model_title, standing
from infer_bench.reporting.scope import Group, Scope


def section(scope: Scope) -> Section:
    lines = [
        _line(row, group)
        for group in scope.rival_groups(lambda row: row.samples or row.max_rate_hi)
        for row in sorted(group.rows, key=lambda r: (not r.recommended, not r.is_ok, r.p50_ms or 0))
    ]
    lead = (
        "Choose a heading to sort. Best, tied and undecided are among rivals: cells of the same "
        "model and settings. The ± is the wider side of the 95% interval. After a score come its "
        "change from the reference, and the interval on that. The quiet time is what a call costs "
        "when nothing disturbs it."
    )
    table = Table(lines, ("model", "cell", "status", "run"))
    return Section("Cells", [table] if lines else [], lead)


def _line(row: Row, group: Group) -> Line:
    order = {
        "p50 ms": row.p50_ms,
        "quiet ms": row.quiet_ms,
        "speed-up (95%)": row.speedup,
        "SNR dB": row.snr_db,
    }
    untrained = ("untrained",) if row.untrained else ()
    entries: dict[str, str | Entry] = {
        "model": Entry(model_title(row, marks_untrained=False), badges=untrained),
        "cell": row.rival_name,
        "status": Entry("", badges=_badges(row, group.result.has_verdict)),
        "run": group.source,
        "batch": str(row.batch),
        "threads": str(row.threads),
        "at once": str(row.concurrency or ""),
        **{name: Entry(text, order.get(name)) for name, text in figures(row).items()},
        "quiet speed-up": Entry(_quiet_speedup(row), row.quiet_speedup),
        "runtime's own ms": figure(row.runtime_p50_ms),
        "memory MB": figure(row.peak_rss_mb),
        "size MB": figure(row.size_mb),
    }
    return Line(entries, row.model, row.status)


def _quiet_speedup(row: Row) -> str:
    if row.is_baseline or not row.quiet_speedup:
        return ""
    return ratio(row.quiet_over_baseline, "", "-")


def _badges(row: Row, has_verdict: bool) -> tuple[str, ...]:
    status = row.verdict if has_verdict and row.verdict else standing(row)
    return (status, "timing only") if row.timing_only else (status,)
