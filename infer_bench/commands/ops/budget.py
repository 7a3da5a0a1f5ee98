"""The time and room that `ops` has, and what a case will take, going by the cases before."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infer_bench.commands.ops.planning import PlannedCase
from infer_bench.core.cell import Cell
from infer_bench.core.errors import Skipped
from infer_bench.core.precision import Precision
from infer_bench.core.records import Costs
from infer_bench.measure import schedule
from infer_bench.reporting.text import megabytes

_CALLS_A_BLOCK = 6  # besides the first call: the warm-up, and two turns
_DEVICE_CALLS = 10  # for an accelerator's twenty extra calls, which copy nothing back
_PROCESS_S = 0.12  # a process's start, and the least that its warm-up and turns take
_USUAL_SHARE = 0.7  # of the best speed seen so far
_SLOW_FLOPS = 1e9  # the operations a second that are assumed where the probes failed
_VALUES_A_SECOND = 2e8  # through a file and into an engine's own layout


@dataclass(frozen=True)
class Budget:
    seconds: float
    deadline: float  # by `time.monotonic`
    blocks: int  # each case must have time for this many

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()


@dataclass(frozen=True)
class _Pace:
    start_s: float = _PROCESS_S
    flops_a_second: float = 0.0


class CostForecast:
    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self._paces: dict[tuple[str, str, int], _Pace] = {}

    def knows(self, cell: Cell) -> bool:
        return pace_key(cell) in self._paces

    def learn(self, planned: PlannedCase, costs: Costs, call_s: float) -> float:
        """Learn from a cell's check, and return the seconds that a block of it will take."""
        start_s, key = _PROCESS_S + costs.load_s + costs.first_call_ms / 1e3, pace_key(planned.cell)
        best = self._paces.get(key, _Pace(start_s))
        speed = max(best.flops_a_second, planned.case.flops / call_s)
        self._paces[key] = _Pace(min(best.start_s, start_s), speed)
        return start_s + _calls_s(planned.cell, call_s)

    def seconds(self, cases: Sequence[PlannedCase]) -> float:
        block_s = sum(
            self._pace(each.cell).start_s
            + each.case.values / _VALUES_A_SECOND
            + _calls_s(each.cell, self.call_s(each))
            for each in cases
        )
        return (self._blocks + 1) * block_s  # the check is about as long as a block

    def call_s(self, planned: PlannedCase) -> float:
        speed = _USUAL_SHARE * self._pace(planned.cell).flops_a_second
        return planned.case.flops / (speed or _SLOW_FLOPS)

    def _pace(self, cell: Cell) -> _Pace:
        """FP32's pace stands in until the cell's own is known."""
        keys = (pace_key(cell), pace_key(replace(cell, precision=Precision.FP32)))
        return next((self._paces[key] for key in keys if key in self._paces), _Pace())


def check_room(what: str, needed_mb: float, free_mb: float, fix: str) -> None:
    if needed_mb > free_mb:
        raise Skipped(
            f"skipped for {what}: it needs about {megabytes(needed_mb)}, and "
            f"{megabytes(free_mb)} is free. {fix}"
        )


def pace_key(cell: Cell) -> tuple[str, str, int]:
    return cell.runtime, cell.precision, cell.threads


def _calls_s(cell: Cell, call_s: float) -> float:
    if cell.device == "cpu":
        return _CALLS_A_BLOCK * call_s
    turns_s = (schedule.FEWEST_ROUNDS + 1) * schedule.turn_s(0, cell.device)
    return turns_s + (_CALLS_A_BLOCK + _DEVICE_CALLS) * call_s
