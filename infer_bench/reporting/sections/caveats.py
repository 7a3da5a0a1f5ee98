"""What did not run, what ran but cannot be taken at its word, and the warnings."""

from collections.abc import Callable, Iterable

from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.reporting import phrases
from infer_bench.reporting.document import Bullets, Entry, Line, Section, Table
from infer_bench.reporting.scope import Scope

_TIMED = ("ok", "fallback", "wrong")


def not_run(scope: Scope) -> Section:
    tables = _reasons(scope, lambda r: [] if r.status in _TIMED else [r.reason or ""])
    return Section("Not run", "Cells that were asked for and have no result, and why.", tables)


def unsound(scope: Scope) -> Section:
    tables = _reasons(scope, lambda row: phrases.remarks(row) if row.status in _TIMED else [])
    lead = (
        "A fallback cell did not run where, or at the precision, asked for. A wrong one failed the "
        "output check. Both are timed, and neither is ever recommended."
    )
    return Section("Remarks", lead, tables)


def warnings(scope: Scope) -> Section:
    notes = [
        f"{note} ({source})" if source else note
        for result, source in scope.runs
        for note in phrases.merged(result.notes, set(scope.models))
    ]
    return Section("Warnings", "", [Bullets(notes)] if notes else [])


def _reasons(scope: Scope, why: Callable[[Row], Iterable[str]]) -> list[Table]:
    """A line for each rival and reason, since most hold for many models and settings."""
    found: dict[tuple[str, str, str, str], dict[str, list[str]]] = {}
    for result, source in scope.runs:
        for row in result.rows:
            for reason in why(row):
                models = found.setdefault((rival_name(row), row.status, reason, source), {})
                models.setdefault(phrases.model_title(row), []).append(phrases.settings(row))
    lines = [
        Line([Entry(name), Entry("", badges=(status,)), Entry(reason), _where(models, source)])
        for (name, status, reason, source), models in found.items()
    ]
    return [Table(("cell", "status", "why", "where"), lines, 4)] if lines else []


def _where(models: dict[str, list[str]], source: str) -> Entry:
    places = [
        f"{model} ({'; '.join(settings) if len(settings) <= 2 else f'{len(settings)} cells'})"
        for model, settings in models.items()
    ]
    return Entry(", ".join(places) + f", in {source}" * bool(source))
