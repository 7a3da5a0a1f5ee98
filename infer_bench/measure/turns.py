"""What the workers of a block are asked to do. A command that wants other turns overrides it."""

from collections.abc import Mapping

from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError
from infer_bench.core.records import Turn
from infer_bench.measure import schedule
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.item_schedule import TurnPlan
from infer_bench.workers.worker import Remote


class Turns:
    paired = True  # with the baseline's, which must then be in each part that memory calls for

    def __init__(self, p99_limit_ms: float | None = None, has_yardstick: bool = False) -> None:
        self.has_yardstick = has_yardstick
        self.p99_limit_ms = p99_limit_ms  # if set, more calls are timed, to judge it by
        self.timer_faults: dict[Cell, str] = {}  # why a cell has no time on the accelerator alone

    def rounds(self, calls_s: Mapping[BuiltCell, float], set_up_s: float) -> int:
        """Given how long a call of each cell took, and how long all took to load and warm up."""
        if any(built.cell.rate for built in calls_s):
            return schedule.PACED_ROUNDS
        turns_s = [schedule.turn_s(call_s, built.cell.device) for built, call_s in calls_s.items()]
        return schedule.rounds_for(turns_s, set_up_s)

    def seconds(self, built: BuiltCell) -> float:
        """For which a turn should make timed calls."""
        return schedule.PACED_TURN_S if built.cell.rate else schedule.timed_s(built.cell.device)

    def take(self, built: BuiltCell, bench: Remote[Bench], plan: TurnPlan) -> Turn:
        return bench.send(Bench.turn, plan.seconds, plan.most_calls).result(plan.seconds)

    def finish(self, built: BuiltCell, bench: Remote[Bench]) -> list[float]:
        """The last that is asked of a worker. Gives its times on the accelerator alone, in ms."""
        try:
            return bench.call(Bench.device_times)
        except InferBenchError as error:  # the times on our own clock hold without it
            self.timer_faults[built.cell] = str(error)
            return []
