"""Sweeps for the terminal: the answer first, then the tables, then what to bear in mind."""

from collections.abc import Iterator, Sequence

from infer_bench.analysis.result import Result
from infer_bench.reporting import decision, phrases, rivals
from infer_bench.reporting.document import Section, listing, prose
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import hardware, input_pipeline, rescue, soak


def sections(results: Sequence[Result]) -> Iterator[Section]:
    notes = phrases.merged(caution for result in results for caution in result.cautions)
    if not notes and not any(result.rows for result in results):
        yield prose(decision.NO_PLAN)
    for result in results:
        title = f"For {result.goal.objective}"
        if result.goal.has_limits:
            title += ", within your limits"
        if len(results) > 1:
            title += f" ({result.folder})"
        yield Section(title, [decision.statement(choice) for choice in result.choices])
    yield from rivals.sections([result.rows for result in results])
    yield from (section for result in results for section in hardware.listings(result.rows))
    yield from (section for result in results for section in soak.tables(result))
    yield from (section for result in results for section in input_pipeline.tables(result.rows))
    yield listing("Notes", notes)
    yield rescue.section(Scope(results))
