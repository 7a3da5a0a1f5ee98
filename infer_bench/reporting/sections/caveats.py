"""What did not run, what ran but cannot be taken at its word, and the warnings."""

from collections.abc import Callable, Iterable

from infer_bench.core.row import Row
from infer_bench.reporting import phrases
from infer_bench.reporting.cautions import merged
from infer_bench.reporting.document import Entry, Line, Section, Table, listing
from infer_bench.reporting.scope import Scope, with_source


def not_run(scope: Scope) -> Section:
    tables = _reasons(scope, lambda r: [] if r.status.is_timed else [r.reason or ""])
    return Section("Not run", tables, "Cells that were asked for and have no result, and why.")


def unsound(scope: Scope) -> Section:
    tables = _reasons(scope, lambda row: phrases.remarks(row) if row.status.is_timed else [])
    lead = (
        "A fallback cell did not run where, or at the precision, asked for. A wrong one failed the "
        "output check. Both are timed, and neither is ever recommended."
    )
    return Section("Remarks", tables, lead)


def warnings(scope: Scope) -> Section:
    notes = [
        with_source(note, source)
        for result, source in scope.runs
        for note in merged(result.cautions)
    ]
    return listing("Warnings", notes)


def _reasons(scope: Scope, why: Callable[[Row], Iterable[str]]) -> list[Table]:
    """A line for each rival and reason, since most hold for many models and settings."""
    found: dict[tuple[str, str, str, str], dict[str, list[str]]] = {}
    for result, source in scope.runs:
        for row in result.rows:
            for reason in why(row):
                models = found.setdefault((row.rival_name, row.shown_status, reason, source), {})
                models.setdefault(phrases.model_title(row), []).append(phrases.settings(row))
    lines = []
    for (name, status, reason, source), models in found.items():
        badge, where = Entry("", badges=(status,)), _where(models, source)
        lines.append(Line({"cell": name, "status": badge, "why": reason, "where": where}))
    return [Table(lines, ("cell", "status", "why", "where"))] if lines else []


def _where(models: dict[str, list[str]], source: str) -> str:
    places = [
        f"{model} ({'; '.join(settings) if len(settings) <= 2 else f'{len(settings)} cells'})"
        for model, settings in models.items()
    ]
    return ", ".join([*places, f"in {source}"] if source else places)
