"""Runs of all commands together: for the terminal, and in each form that can be saved."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from infer_bench.analysis import summary
from infer_bench.analysis.result import Result
from infer_bench.commands.explain import report as explain_report
from infer_bench.commands.ops import gap_run
from infer_bench.commands.ops import report as ops_report
from infer_bench.commands.ops.report import OPS
from infer_bench.commands.report import changes
from infer_bench.core.errors import StorageError, UsageError, unknown_name
from infer_bench.harness.results import PAGE_FILE
from infer_bench.reporting import formats, outcome
from infer_bench.reporting.document import Section
from infer_bench.reporting.formats import Format
from infer_bench.reporting.progress import Progress

HTML = formats.html((changes.section, explain_report.page_section, *OPS.sections))
_FORMATS = {"html": HTML, "markdown": formats.MARKDOWN, "csv": formats.CSV, "json": formats.JSON}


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
    if name is not None:
        for known, form in _FORMATS.items():
            if name.lower() == known or f".{name.lower()}" in form.suffixes:
                return form
        raise unknown_name("format", name, _FORMATS)
    if not file:
        return None
    for form in _FORMATS.values():
        if file.suffix.lower() in form.suffixes:
            return form
    raise UsageError(f"--out {file}: end it in .html, .md, .csv or .json, or add --format")


def save_page(results: Sequence[Result], workdir: Path) -> Path:
    """Save it in the run if possible. A run's page shows that run alone, by its own objective."""
    first = results[0]
    if len(results) == 1 and first.goal == summary.goal_of(first.run):
        own = first.folder / PAGE_FILE
        try:
            with contextlib.suppress(StorageError):
                formats.save(results, HTML, own)
                return own
        except formats.WouldOverwrite:
            Progress().say(f"note: {own} may have been edited, and is left as it was")
    formats.save(results, HTML, workdir / PAGE_FILE)
    return workdir / PAGE_FILE
