"""The runs of a report, and the ways in which its sections group their cells."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting.document import Caption
from infer_bench.reporting.phrases import GROUP_AXES, model_title, settings

if TYPE_CHECKING:
    from infer_bench.analysis.result import Result

_COLOURS = 8  # in page.css


@dataclass(frozen=True)
class Group:
    """Cells of one model in one run."""

    result: "Result"
    source: str  # names the run, if the report has several
    rows: list[Row]

    def caption(self, subject: str = "", view: str | None = None) -> Caption:
        first = self.rows[0]
        return Caption(
            first.model,
            model_title(first | {"untrained": False}) + f": {subject}" * bool(subject),
            settings(first) if view is None else view,
            self.source,
            any(row.untrained for row in self.rows),
            any(row.chosen for row in self.rows),
        )


class Scope:
    def __init__(self, results: Sequence["Result"]) -> None:
        self.results = results
        self.rows = [row for result in results for row in result.rows]
        self.models = list(dict.fromkeys(row.model for row in self.rows))
        self.machines = list(dict.fromkeys(result.run.header.machine.name for result in results))
        self.runs = list(zip(results, self._sources(), strict=True))
        runtimes = dict.fromkeys((row.engine, row.device) for row in self.rows)
        self._colours = {runtime: n % _COLOURS for n, runtime in enumerate(runtimes)}

    def colour(self, row: Row) -> str:
        """An engine keeps its colour down the page. A cell that is not `ok` has none."""
        if row.status != Status.OK:
            return "var(--wrong)" if row.status == Status.WRONG else "var(--unsound)"
        return f"var(--series-{self._colours[row.engine, row.device]})"

    def rival_groups(self, keep: Callable[[Row], object]) -> list[Group]:
        return self.groups(GROUP_AXES, keep)

    def groups(self, axes: Sequence[str], keep: Callable[[Row], object]) -> list[Group]:
        """The cells that `keep` accepts, split by run and by `axes`."""
        return [
            Group(result, source, rows)
            for result, source in self.runs
            for rows in split(filter(keep, result.rows), axes)
        ]

    def _sources(self) -> list[str]:
        if len(self.results) == 1:
            return [""]
        names = [run_name(result) for result in self.results]
        counts, sources = Counter(names), []
        for result, name in zip(self.results, names, strict=True):
            machine = f", on {result.run.header.machine.name}" * (len(self.machines) > 1)
            sources.append(f"{name if counts[name] == 1 else result.folder}{machine}")
        return sources


def run_name(result: "Result") -> str:
    return result.folder.resolve().name


def split(rows: Iterable[Row], axes: Sequence[str]) -> list[list[Row]]:
    groups: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[axis] for axis in axes), []).append(row)
    return list(groups.values())
