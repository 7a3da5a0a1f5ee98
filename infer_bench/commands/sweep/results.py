"""A stored run's rows and notes."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from infer_bench.analysis import summary
from infer_bench.analysis.cautions import cautions
from infer_bench.analysis.result import Result
from infer_bench.commands.ops import rates
from infer_bench.config.objective import parse_goal
from infer_bench.core.errors import InferBenchError, StorageError, UsageError, one_line
from infer_bench.reporting import formats, summary_files
from infer_bench.store.run import Run

PAGE_FILE = "report.html"


def find_run(path: Path, workdir: Path) -> Run:
    """By its folder, a file in that, or its name in runs/."""
    if not path.exists() and (workdir / "runs" / path).is_dir():
        path = workdir / "runs" / path
    return Run(path.parent if path.is_file() else path)


def read(run: Run, goal_flags: Mapping[str, Any] | None = None) -> Result:
    """Each of `goal_flags` takes the place of the run's own."""
    try:
        goal = parse_goal({**run.header.request, **(goal_flags or {})})
        rows = rates.with_rates(run, summary.rows(run, goal))
        notes = [*rates.warnings(rows), *cautions(run, rows)]
        return Result(run.folder, rows, notes, goal, run)
    except (ArithmeticError, AttributeError, LookupError, ValueError) as error:
        raise UsageError(
            f"{run.folder}: its records do not fit together ({one_line(repr(error), 100)}). "
            "Copy the run again"
        ) from error


def read_all(paths: Sequence[Path], workdir: Path, goal_flags: Mapping[str, Any]) -> list[Result]:
    """A run that is named twice counts once."""
    runs = (find_run(path, workdir) for path in paths)
    return [read(run, goal_flags) for run in {run.folder.resolve(): run for run in runs}.values()]


def all_succeeded(results: Sequence[Result]) -> bool:
    """Something ran, and no run missed its limits."""
    within_limits = all(result.succeeded for result in results if result.goal.has_limits)
    return within_limits and any(result.succeeded for result in results)


def save_page(results: Sequence[Result], workdir: Path) -> Path:
    """In the run if it can be. A run's page shows that run alone, by its own goal."""
    first, html = results[0], formats.FORMATS["html"]
    if len(results) == 1 and first.goal == summary.goal_of(first.run):
        with contextlib.suppress(StorageError, UsageError):
            formats.save(results, html, first.folder / PAGE_FILE)
            return first.folder / PAGE_FILE
    formats.save(results, html, workdir / PAGE_FILE)
    return workdir / PAGE_FILE


def store(run: Run) -> Result:
    result = read(run)
    summary_files.write(run.folder, result.rows, result.notes)
    # A board lacks the page's libraries, and a disk may lack the room. `report` says which.
    with contextlib.suppress(InferBenchError):
        formats.save([result], formats.FORMATS["html"], run.folder / PAGE_FILE)
    return result
