"""The `compare` command, on stored runs of any command."""

from dataclasses import dataclass
from pathlib import Path

from infer_bench.commands.compare import gap_report, gate, report, workflow
from infer_bench.commands.report import runs
from infer_bench.config.flags import Given
from infer_bench.config.readers import quantity
from infer_bench.core.errors import UsageError
from infer_bench.harness.request import parse
from infer_bench.reporting.document import Section


@dataclass(frozen=True)
class Compared:
    comparison: workflow.Comparison
    split: gap_report.Findings

    def as_json(self) -> str:
        return report.as_json(self.comparison, gap_report.as_plain(self.split))

    def sections(self) -> list[Section]:
        # A gap's cells are a means to its factors, and are listed only for a gate.
        listed = self.comparison.gate.is_set or not self.split.gaps
        cells = report.sections(self.comparison) if listed else ()
        return [*cells, *gap_report.sections(self.split)]


def compare(
    base_run: Path,
    new_run: Path | None,
    sides: tuple[str | None, str | None],
    fail_slower: str | None,
    given: Given,
) -> Compared:
    """`sides` are --base and --new."""
    request = parse(given)
    if any(sides) if new_run else not all(sides):
        raise UsageError(
            "give two runs (compare BASE NEW), or one run and two of its engines or variants "
            "(compare RUN --base ort --new LABEL)"
        )
    slower = None
    if fail_slower is not None:
        wanted = "a percentage with its unit, such as 5%"
        slower = quantity("fail-slower", fail_slower, {"%": 0.01}, wanted, zero=True)
    limits = gate.Gate(slower, request.goal)
    base = runs.read(runs.find(base_run, request.workdir))
    if not new_run:
        found = workflow.within(base, str(sides[0]), str(sides[1]), limits)
        return Compared(found, gap_report.Findings([], []))
    new = runs.read(runs.find(new_run, request.workdir))
    return Compared(workflow.runs(base, new, limits), gap_report.find(base, new))
