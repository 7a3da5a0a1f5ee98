"""The blocks that time cells from a raw item to its answer, and then stage by stage."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from infer_bench.core.records import Pipeline, Turn
from infer_bench.measure.bench import Bench
from infer_bench.measure.block import BlockRunner
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.input_pipeline import Answering, RawBench, Stream
from infer_bench.measure.item_schedule import Pace, TurnPlan
from infer_bench.measure.turns import Round, Turns
from infer_bench.workers.worker import Remote, Worker

_ROUNDS, _STREAM_S = 3, 0.2
# Items differ in size, so a turn should have several. A default sweep spends only seconds on this.
_ITEMS_A_TURN, _SHORTEST_TURN_S, _LONGEST_TURN_S = 10, 0.05, 0.2


@dataclass(frozen=True, eq=False)
class FedCell(BuiltCell):
    """A cell inside the deployed code."""

    answering: Answering
    under_traffic: bool = False  # it has the cell's callers and rate, and a request is a batch

    shares_import: ClassVar[bool] = True

    def attach(self, worker: Worker) -> Remote[Bench]:
        if not self.under_traffic:
            return worker.create(RawBench, self.loadable, self.answering)
        traffic = self.cell.batch, self.cell.concurrency or 1, self.cell.rate
        return worker.create(RawBench, self.loadable, self.answering, *traffic)


@dataclass(frozen=True)
class TimedAnswers:
    turns: list[Turn]
    streams: dict[int, Stream]  # by the number of prefetching threads


def time_block(
    runner: BlockRunner,
    needs_mb: Mapping[BuiltCell, Mapping[str, float]],
    start_share: float,
    threads: list[int],
) -> dict[BuiltCell, TimedAnswers]:
    """Begin `start_share` into the items, and try these numbers of prefetching threads."""
    turns = _AnswerTurns(paired=False, start_share=start_share, threads=threads)
    runner.renew()
    first, shuffler = next(iter(needs_mb)), random.Random(start_share)
    return {
        built: TimedAnswers(process.turns, turns.streams[built])
        for part in runner.time_in_parts(needs_mb, first, turns, shuffler, first_batch=None)
        for built, process in part.processes.items()
    }


def record(built: FedCell, blocks: list[TimedAnswers]) -> Pipeline:
    streams = {n: [block.streams[n] for block in blocks] for n in blocks[0].streams}
    stages_ms = {
        f"{stage}-{threads}" if threads else stage: [each.stages_ms[stage] for each in own]
        for threads, own in streams.items()
        for stage in own[0].stages_ms
    }
    return Pipeline(
        built.cell.id,
        stages_ms,
        throughput={str(n): [each.throughput for each in own] for n, own in streams.items()},
        answers_ns=[[ns for turn in block.turns for ns in turn.samples_ns] for block in blocks],
        fast=built.answering.deployment["fast_preprocessing"],
        data_kind=built.answering.data.kind,
    )


@dataclass(eq=False, kw_only=True)
class _AnswerTurns(Turns):
    start_share: float
    threads: list[int]
    streams: dict[BuiltCell, dict[int, Stream]] = field(default_factory=dict)

    def plan(
        self, paces: Mapping[BuiltCell, Pace], set_up_s: float, first_batch: int | None
    ) -> list[Round]:
        def turn(pace: Pace) -> TurnPlan:
            return TurnPlan(
                min(max(_ITEMS_A_TURN * pace.call_s, _SHORTEST_TURN_S), _LONGEST_TURN_S)
            )

        return [{built: turn(pace) for built, pace in paces.items()}] * _ROUNDS

    def take(self, built: BuiltCell, bench: Remote[Any], plan: TurnPlan) -> Turn:
        return bench.call(RawBench.answer_turn, plan.seconds, self.start_share)

    def finish(self, built: BuiltCell, bench: Remote[Any]) -> list[float]:
        found = {0: bench.call(RawBench.stages, _STREAM_S if self.threads else _SHORTEST_TURN_S)}
        for count in random.Random(self.start_share).sample(self.threads, len(self.threads)):
            found[count] = bench.call(RawBench.prefetched, count, _STREAM_S)
        self.streams[built] = found
        return []
