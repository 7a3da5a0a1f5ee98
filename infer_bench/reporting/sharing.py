"""Runs and sections as others may see them. The terminal alone shows paths in full."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from infer_bench.analysis.result import Result
from infer_bench.core.row import Row
from infer_bench.reporting.document import Section
from infer_bench.system.privacy import PathShortener, flag_values


def shortener_for(results: Sequence[Result]) -> PathShortener:
    return PathShortener(text for result in results for text in _typed(result))


def shared_results(results: Sequence[Result], shortener: PathShortener) -> list[Result]:
    """Paths are shortened before any section is made, since a chart wraps a long name."""

    def shared(row: Row) -> Row:
        texts: dict[str, Any] = {k: v for k, v in vars(row).items() if type(v) is str}
        return replace(row, **shortener.within(texts))

    return [
        replace(each, rows=[*map(shared, each.rows)], cautions=shortener.within(each.cautions))
        for each in results
    ]


def shared_sections(sections: Iterable[Section]) -> list[Section]:
    """The sections with short paths, where their runs are not at hand."""
    listed = list(sections)
    return PathShortener().with_paths_in(listed).within(listed)


def _typed(result: Result) -> Iterator[str]:
    yield str(result.folder)
    yield from flag_values(result.run.header.request)
    for cell in result.run.plan.cells:  # those of a bundle are in no flag
        yield from filter(None, (cell.model, cell.weights))
