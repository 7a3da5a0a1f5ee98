"""A run's rows and notes, and the files that are stored beside its records."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench.analysis import summary
from infer_bench.analysis.result import Result
from infer_bench.config.objective import parse_goal
from infer_bench.core.errors import StorageError, Unsupported
from infer_bench.reporting import formats, page
from infer_bench.reporting.cautions import cautions
from infer_bench.reporting.findings import worded
from infer_bench.reporting.next_step import report_command
from infer_bench.reporting.progress import Progress
from infer_bench.store.ledger import may_replace
from infer_bench.store.run import Run

PAGE_FILE = "report.html"


@dataclass(frozen=True)
class RunKind:
    extend: Callable[[Result], Result] | None = None  # adds its fields and notes
    sections: tuple[page.MakeSection, ...] = ()  # these follow the page's verdict


SWEEP = RunKind()


def read(run: Run, goal_flags: Mapping[str, Any] | None = None, kind: RunKind = SWEEP) -> Result:
    """Each of `goal_flags` takes the place of the run's own."""
    goal = parse_goal({**run.header.request, **(goal_flags or {})})
    rows = [worded(row) for row in summary.rows(run, goal)]
    result = Result(run.folder, rows, cautions(run, rows), goal, run)
    return kind.extend(result) if kind.extend else result


def store(run: Run, kind: RunKind = SWEEP) -> Result:
    result = read(run, kind=kind)
    for file in formats.write_summaries(run.folder, result.rows, result.notes):
        Progress().say(f"note: the summary was edited, and is kept as {file}")
    store_page([result], run.folder, kind)
    return result


def store_page(found: Sequence[Result], folder: Path, kind: RunKind = SWEEP) -> None:
    file = folder / PAGE_FILE
    try:
        formats.save(page.render(found, kind.sections), file)
    except StorageError as error:
        with contextlib.suppress(OSError):
            if may_replace(file, ""):
                file.unlink()  # a page from before --resume would pass for this one
        again = report_command(str(folder), {})
        Progress().say(f"note: no {PAGE_FILE}: {error}. Then run: {again}")
    except formats.WouldOverwrite:
        again = f"{report_command(str(folder), {})} --out new.html"
        Progress().say(
            f"note: {file} may have been edited, and is left as it was. For these results: {again}"
        )
    except Unsupported:
        pass  # a board lacks the page's libraries, and its runs are read elsewhere
