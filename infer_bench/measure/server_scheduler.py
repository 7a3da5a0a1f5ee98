"""`--scenario server`: a block without arrivals, then a block for each rate that is tried."""

from collections.abc import Mapping

from infer_bench.analysis import capacity, pairing
from infer_bench.core.records import Turn
from infer_bench.measure.bench import Bench, RateTrial
from infer_bench.measure.block_scheduler import BlockScheduler
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.item_schedule import TurnPlan
from infer_bench.measure.turns import Turns
from infer_bench.workers.worker import Remote


class ServerScheduler(BlockScheduler):
    def _time_pilots(self) -> int:
        """Each rate follows from those before it, so a group's blocks are one search."""
        for group in self._alive():
            done, title = self._run.block_seconds[group], self._title(self._rivals(group))
            if not done:
                self._show_progress(f"timing {title}: capacity")
                self._time_block(0, self._rivals(group), Turns())
            while trials := self._next_trials(group):
                rates = ", ".join(f"{trial.rate:g}" for trial in trials.values())
                left_s = sum(trial.requests / trial.rate for trial in trials.values())
                self._show_progress(f"timing {title}: {rates} requests a second", left_s)
                self._time_block(len(done), list(trials), _Trials(trials))
        return 0

    def _next_trials(self, group: str) -> dict[BuiltCell, RateTrial]:
        limit_ms, blocks, trials = self._turns.p99_limit_ms, self._run.blocks(group), {}
        assert limit_ms
        for built in self._rivals(group):
            turns = [turn for block in blocks for turn in pairing.turns_of(block, built.cell.id)]
            if rate := capacity.next_rate(turns, limit_ms, built.job.lanes):
                # Rivals get the same pattern of arrivals.
                requests = capacity.requests(rate, limit_ms)
                trials[built] = RateTrial(rate, requests, limit_ms, seed=len(blocks))
        return trials


class _Trials(Turns):
    paired = False

    def __init__(self, trials: Mapping[BuiltCell, RateTrial]) -> None:
        super().__init__()
        self._trials = trials

    def rounds(self, calls_s: Mapping[BuiltCell, float], set_up_s: float) -> int:
        return 1  # a queue that is emptied halfway never grows as it would in service

    def seconds(self, built: BuiltCell) -> float:
        return self._trials[built].requests / self._trials[built].rate

    def take(self, built: BuiltCell, bench: Remote[Bench], plan: TurnPlan) -> Turn:
        return bench.send(Bench.trial, self._trials[built]).result(extra_s=2 * self.seconds(built))
