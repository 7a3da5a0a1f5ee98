"""The cell that `--cell` names."""

from collections.abc import Sequence

from infer_bench.analysis.result import Result
from infer_bench.core.errors import UsageError
from infer_bench.core.row import Row
from infer_bench.reporting.phrases import cell_name, model_title

_MOST_LISTED = 30


def named_cell(results: Sequence[Result], typed: str) -> tuple[Result, Row]:
    """`typed` is a cell's id, or its name as a table shows it."""
    cells = [(result, row) for result in results if result.has_verdict for row in result.rows]
    wanted = _words(typed)
    found = [(r, row) for r, row in cells if wanted in map(_words, (row.cell_id, row.rival_name))]
    if not found:
        raise UsageError(f"--cell {typed} names no cell here. {_choices(cells)}")
    if len({row.cell_id for _, row in found}) > 1:
        raise UsageError(f"--cell {typed} names {len(found)} cells. {_choices(found)}")
    if len(found) > 1:
        raise UsageError(f"--cell {typed} is in {len(found)} of these runs. Give one run")
    ((result, row),) = found
    if not row.status.is_correct:
        raise UsageError(
            f"--cell {typed}: {cell_name(row)} cannot ship, since it is {row.status}: {row.reason}"
        )
    return result, row


def _words(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _choices(cells: Sequence[tuple[Result, Row]]) -> str:
    rows = [row for _, row in cells if row.status.is_correct]
    if not rows:
        return "None can ship"
    lines = [f"  {row.cell_id}  {model_title(row)}, {cell_name(row)}" for row in rows]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = ["  and more: see cell_id in the run's summary.csv"]
    return "\n".join(["Give one of these ids:", *lines])
