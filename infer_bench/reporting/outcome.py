"""Sweeps for the terminal: the answer first, then the tables, then what to bear in mind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from infer_bench.analysis.result import Result
from infer_bench.config.objective import Goal
from infer_bench.core.grouping import grouped
from infer_bench.reporting import decision, rivals
from infer_bench.reporting.cautions import merged
from infer_bench.reporting.document import Section, listing, prose
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import hardware, input_pipeline, rescue, soak


def sections(results: Sequence[Result]) -> Iterator[Section]:
    notes = merged(caution for result in results for caution in result.cautions)
    if not notes and not any(result.rows for result in results):
        yield prose(decision.NO_PLAN)
    yield from _verdicts(results)
    for_latency = all(result.goal.objective == "latency" for result in results)
    yield from rivals.sections([result.rows for result in results], for_latency)
    yield from (each for r in results for each in hardware.terminal_sections(r.rows))
    yield from (each for r in results for each in soak.terminal_tables(r))
    yield from (each for r in results for each in input_pipeline.terminal_tables(r.rows))
    yield listing("Notes", notes)
    yield rescue.section(Scope(results))


def _verdicts(results: Sequence[Result]) -> Iterator[Section]:
    """Runs with one goal on one kind of machine, such as shards, come together."""

    def setting(result: Result) -> tuple[Goal, str]:
        return result.goal, result.run.header.machine.name

    for together in grouped(decision.statements(results), lambda each: setting(each[0])):
        goal, machine = setting(together[0][0])
        limits = ", within your limits" if goal.has_limits else ""
        parts = [
            replace(said, details=[*said.details, f"From {result.folder}."])
            if len(results) > 1
            else said
            for result, said in together
        ]
        yield Section(f"For {goal.objective}{limits}, on {machine}", parts)
