"""Runs of all commands together: for the terminal, and in each form that can be saved."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from infer_bench.analysis import summary
from infer_bench.analysis.result import Result
from infer_bench.commands.explain import report as explain_report
from infer_bench.commands.ops import gap_run
from infer_bench.commands.ops import report as ops_report
from infer_bench.commands.ops.report import OPS
from infer_bench.commands.report import changes
from infer_bench.core.errors import StorageError, UsageError, unknown_name
from infer_bench.core.row import known
from infer_bench.harness.results import PAGE_FILE
from infer_bench.reporting import formats, markdown, outcome, page
from infer_bench.reporting.document import Section
from infer_bench.reporting.progress import Progress

Format = Callable[[Sequence[Result]], str]
HTML = partial(page.render, more=(changes.section, explain_report.page_section, *OPS.sections))
_FORMATS: dict[str, Format] = {
    "html": HTML,
    "markdown": markdown.render,
    "csv": formats.render_csv,
    "json": formats.render_json,
}
_OTHER_NAMES = {"htm": "html", "md": "markdown"}


def sections(results: Sequence[Result]) -> Iterator[Section]:
    """Runs of `ops` come last, as that command prints them."""
    if sweeps := [result for result in results if not result.run.operators.cases]:
        yield from outcome.sections(sweeps)
    for result in (result for result in results if result.run.operators.cases):
        if gap_run.is_collected(result.run):
            yield from gap_run.sections(result)
        else:
            yield from ops_report.sections(result)


def format_of(name: str | None, file: Path | None) -> Format | None:
    if name is None and not file:
        return None
    word = (known(file).suffix[1:] if name is None else name).lower()
    if form := _FORMATS.get(_OTHER_NAMES.get(word, word)):
        return form
    if name is not None:
        raise unknown_name("format", name, _FORMATS)
    raise UsageError(f"--out {file}: end it in .html, .md, .csv or .json, or add --format")


def save_page(results: Sequence[Result], workdir: Path) -> Path:
    """Save it in the run if possible. A run's page shows that run alone, by its own objective."""
    first, text = results[0], HTML(results)
    if len(results) == 1 and first.goal == summary.goal_of(first.run):
        own = first.folder / PAGE_FILE
        try:
            with contextlib.suppress(StorageError):
                formats.save(text, own)
                return own
        except formats.WouldOverwrite:
            Progress().say(f"note: {own} may have been edited, and is left as it was")
    formats.save(text, workdir / PAGE_FILE)
    return workdir / PAGE_FILE
