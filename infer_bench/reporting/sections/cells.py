"""Every cell that was timed, in one table."""

from collections.abc import Callable, Sequence

from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting.document import Entry, Line, Section, Table
from infer_bench.reporting.phrases import COLUMNS, figure, model_title
from infer_bench.reporting.scope import Group, Scope

_FIGURES: dict[str, Callable[[Row], str]] = {
    "batch": lambda row: str(row.batch),
    "threads": lambda row: str(row.threads),
    "at once": lambda row: str(row.concurrency or ""),
    **{name: show for name, show in COLUMNS.items() if name not in ("cell", "status")},
    "memory MB": lambda row: figure(row.peak_rss_mb),
    "size MB": lambda row: figure(row.size_mb),
}
_ORDER = {"p50 ms": "p50_ms", "speed-up (95%)": "speedup", "SNR dB": "snr_db"}


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.samples or row.max_rate_hi)
    lead = (
        "Choose a heading to sort. Best and tied are among rivals: cells of the same model and "
        "settings. The ± is the wider side of the 95% interval."
    )
    return Section("Cells", lead, [table(groups)] if groups else [])


def table(groups: Sequence[Group]) -> Table:
    cells = [(row, group.source) for group in groups for row in _ranked(group.rows)]
    columns = {
        "model": [_model(row) for row, _ in cells],
        "cell": [Entry(rival_name(row)) for row, _ in cells],
        "status": [Entry("", badges=_badges(row)) for row, _ in cells],
    }
    if any(source for _, source in cells):
        columns["run"] = [Entry(source) for _, source in cells]
    words = len(columns)
    for name, show in _FIGURES.items():
        entries = [Entry(show(row), row.get(_ORDER.get(name, ""))) for row, _ in cells]
        if any(entry.text for entry in entries):
            columns[name] = entries
    by_line = zip(cells, zip(*columns.values(), strict=True), strict=True)
    lines = [Line(entries, row.model, row.status) for (row, _), entries in by_line]
    return Table(list(columns), lines, words)


def _ranked(rivals: list[Row]) -> list[Row]:
    return sorted(rivals, key=lambda r: (not r.recommended, r.status != Status.OK, r.p50_ms or 0))


def _model(row: Row) -> Entry:
    name = model_title(row | {"untrained": False})
    return Entry(name, badges=("untrained",) if row.untrained else ())


def _badges(row: Row) -> tuple[str, ...]:
    status = "ship" if row.chosen else "ruled out" if row.ruled_out else COLUMNS["status"](row)
    return (status, "timing only") if row.timing_only else (status,)
