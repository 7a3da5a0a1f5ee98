"""The runs of a report, and the ways in which its sections group their cells."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from infer_bench.analysis.result import Result
from infer_bench.core.cell import Status
from infer_bench.core.grouping import grouped
from infer_bench.core.precision import DASHES, MARKERS
from infer_bench.core.row import Row
from infer_bench.reporting.document import Caption
from infer_bench.reporting.phrases import model_title, settings
from infer_bench.reporting.sharing import shortener_for

COLOURS = 8  # in page.css
# Those that no precision or quantiser has. page.js has a glyph for each marker.
_VARIANT_MARKERS = ("cross", "pentagon", "triangle-right", "triangle-left", "hourglass", "hexagon")
_VARIANT_DASHES = ("1px,3px", "9px,2px", "9px,2px,2px,2px,2px,2px", "4px,8px", "20px,3px")


@dataclass(frozen=True)
class Group:
    result: Result
    source: str  # names the run, if the report has several
    rows: list[Row]

    def caption(self, topic: str = "", view: str | None = None) -> Caption:
        first = self.rows[0]
        title = model_title(first, marks_untrained=False)
        return Caption(
            first.model,
            f"{title}: {topic}" if topic else title,
            settings(first) if view is None else view,
            self.source,
            any(row.untrained for row in self.rows),
            any(row.chosen for row in self.rows),
        )

    def choice(self, row: Row) -> str:
        """The verdict's word for the cell, if it names it."""
        return row.verdict if self.result.has_verdict else ""


class Scope:
    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results
        self.rows = [row for result in results for row in result.rows]
        self.models = list(dict.fromkeys(row.model for row in self.rows))
        self.machines = list(dict.fromkeys(result.run.header.machine.name for result in results))
        self.runs = list(zip(results, self._sources(), strict=True))
        runtimes = dict.fromkeys((row.engine, row.device) for row in self.rows)
        self._colours = {runtime: n % COLOURS for n, runtime in enumerate(runtimes)}
        self._variants = list(dict.fromkeys(filter(None, (r.model_variant for r in self.rows))))

    def colour(self, row: Row) -> str:
        """An engine keeps its colour down the page. A cell that is not `ok` has none."""
        if not row.is_ok:
            return "var(--wrong)" if row.status == Status.WRONG else "var(--unsound)"
        return f"var(--series-{self._colours[row.engine, row.device]})"

    def marker_and_dash(self, row: Row) -> tuple[str, str]:
        """These tell apart the cells of one engine: by file, else by quantiser or precision."""
        if row.model_variant:
            n = self._variants.index(row.model_variant)
            markers, dashes = _VARIANT_MARKERS, _VARIANT_DASHES
            return markers[n % len(markers)], dashes[n % len(dashes)]
        if vendor := row.cell.quantizer:
            return MARKERS[vendor], DASHES[vendor]
        return row.precision.traits.marker, row.precision.traits.dash

    def rival_groups(self, keep: Callable[[Row], object]) -> list[Group]:
        return self.groups(lambda row: row.cell.group, keep)

    def groups(self, key: Callable[[Row], Hashable], keep: Callable[[Row], object]) -> list[Group]:
        """The cells that `keep` accepts, split by run and by `key`."""
        return [
            Group(result, source, rows)
            for result, source in self.runs
            for rows in grouped(filter(keep, result.rows), key)
        ]

    def _sources(self) -> list[str]:
        if len(self.results) == 1:
            return [""]
        names = [run_name(result) for result in self.results]
        counts, sources, shortener = Counter(names), [], shortener_for(self.results)
        for result, name in zip(self.results, names, strict=True):
            machine = f", on {result.run.header.machine.name}" if len(self.machines) > 1 else ""
            own = name if counts[name] == 1 else shortener.text(str(result.folder))
            sources.append(f"{own}{machine}")
        return sources


def run_name(result: Result) -> str:
    return result.folder.resolve().name


def with_source(text: str, source: str) -> str:
    return f"{text} ({source})" if source else text
