"""The search of `tune`: race, drop the clear losers, try the leaders' neighbours, race again.

Its times choose and are then thrown away. Outputs are checked only for cells near the lead.
"""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from infer_bench.analysis import constraints, pairing
from infer_bench.analysis.summary import checked_row
from infer_bench.commands.tune.search import Point, Standings
from infer_bench.commands.tune.space import Candidates
from infer_bench.core.cell import Status
from infer_bench.core.row import Row
from infer_bench.harness.stages import Stages
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.turns import Turns
from infer_bench.reporting.findings import reasons, worded

_MOST_PLAYOFFS = 12
_HEADROOM = 0.75  # of a limit on time, for the finalist that is kept in reserve
_RUNTIME_MB, _COPIES = 600, 4  # a guess at memory, before any check has measured it


def check_one(stages: Stages, built: BuiltCell) -> Row | None:
    """The cell's row before any timing, or None if its check failed."""
    cell, run = built.cell, stages.run
    if not stages.check([built]):
        return None
    return worded(checked_row(cell, run.models[cell.model_key], run.checks[cell.id]))


class Search:
    def __init__(self, stages: Stages, candidates: Candidates) -> None:
        self._stages, self._run, self._candidates = stages, stages.run, candidates
        self._goal, self._spaces = stages.context.request.goal, candidates.spaces
        self._standings, self._shuffler = Standings(), random.Random(0)
        self._runner = stages.block_runner()
        self._built: dict[Point, BuiltCell] = {}
        self._times_ms: dict[Point, list[float]] = defaultdict(list)
        self._tried: set[Point] = set()
        self._rows: dict[Point, Row | None] = {}  # the points that have been checked
        self.cut_short = False

    @property
    def timed(self) -> int:
        return len(self._standings.scores)

    def run(self, budget_s: float) -> None:
        """The budget starts once the first cells are built, and the first race is always run."""
        usual = [space.usual for space in self._spaces]
        self._build(first := [*usual, *(s.far_end(self._goal.objective) for s in self._spaces)])
        deadline = time.monotonic() + budget_s
        with self._runner:
            self._race(first)
            while new := self._worth_trying():
                if time.monotonic() > deadline:
                    self.cut_short = True
                    return
                self._race([*self._standings.worth_tuning(self._in_the_running()), *new])
            for blocks in range(1, _MOST_PLAYOFFS + 1):
                close = self._standings.too_close_to_call(self._in_the_running(), blocks)
                if len(close) < 2 or time.monotonic() > deadline:
                    return
                self._race(close)

    def best(self, among: Iterable[Point] | None = None, headroom: float = 1) -> Point | None:
        """The leading point that passes its own check."""
        allowed = set(self._standings.scores if among is None else among)
        while running := [p for p in self._in_the_running(headroom) if p in allowed]:
            if (leader := running[0]) in self._rows:
                return leader
            self._check(leader)
        return None

    def reserve(self) -> Point | None:
        """A spare finalist, in case the winner misses a limit on time when measured afresh."""
        return self.best(headroom=_HEADROOM)

    def nearest(self) -> list[Point]:
        """Each checked family's quickest point, which is shown when nothing qualifies."""
        checked = [point for point, row in self._rows.items() if row and point in self._times_ms]
        families = {point.family for point in checked}
        timed = sorted((p for p in self._times_ms if p.family in families), key=self._p50_ms)
        return list({point.family: point for point in reversed(timed)}.values())

    def faults(self) -> dict[Point, str]:
        found = {point: self._fault(point) for point in self._rows}
        return {point: fault for point, fault in found.items() if fault}

    def _check(self, point: Point) -> None:
        """`point` is in the running, so it is built and has not failed."""
        self._rows[point] = check_one(self._stages, self._built[point])

    def _worth_trying(self) -> list[Point]:
        while True:
            # If every call is too slow for the limits, the quickest may still be tuned under them.
            running = self._in_the_running() or self._in_the_running(headroom=np.inf)
            leaders, known = self._standings.worth_tuning(running), {p.family for p in self._rows}
            unchecked = [point for point in leaders if point.family not in known]
            if not unchecked:
                near = (n for p in leaders for n in self._spaces[p.family].neighbours(p))
                return [point for point in dict.fromkeys(near) if point not in self._tried]
            self._check(unchecked[0])

    def _in_the_running(self, headroom: float = 1) -> list[Point]:
        """The best comes first. Poor outputs rule out a family, and other faults one point."""
        faulty = self.faults()
        families = {point.family for point in faulty if self._fault(point, outputs_only=True)}
        out = [p for p in self._times_ms if p in faulty or p.family in families]
        return [
            point
            for point in self._standings.ranked([p for p in self._times_ms if p not in out])
            if self._can_run(point) and self._quick_enough(point, headroom)
        ]

    def _fault(self, point: Point, outputs_only: bool = False) -> str | None:
        row = self._rows[point]
        if not row:
            failure = self._run.failures[self._candidates.planned(point).cell.id]
            return None if outputs_only else failure.reason
        if row.status != Status.OK:
            return f"{row.status}: {row.reason}"
        judge = constraints.accuracy_violations if outputs_only else constraints.violations
        return reasons(row, judge(row, self._goal)) or None

    def _quick_enough(self, point: Point, headroom: float) -> bool:
        limits = {50: self._goal.max_p50_ms, 99: self._goal.max_p99_ms}
        return all(
            np.percentile(self._times_ms[point], percent) <= limit * headroom
            for percent, limit in limits.items()
            if limit is not None
        )

    def _p50_ms(self, point: Point) -> float:
        return statistics.median(self._times_ms[point])

    def _build(self, points: Iterable[Point]) -> None:
        for point in (point for point in points if point not in self._built):
            for built in self._stages.build([self._candidates.planned(point)]):
                self._built[point] = built
        self._stages.context.helper.dismiss()

    def _can_run(self, point: Point) -> bool:
        return point in self._built and self._built[point].cell.id not in self._run.failures

    def _race(self, points: Sequence[Point]) -> None:
        """The first point is in each part that memory calls for, which links them."""
        self._tried.update(points)
        self._build(points)
        racing = {self._built[point]: point for point in points if self._can_run(point)}
        if not racing:
            return
        self._stages.context.progress.step(f"timing {len(racing)} settings, {self.timed} so far")
        guessed_mb = {built: _RUNTIME_MB + _COPIES * built.artifact.size_mb for built in racing}
        needs_mb = {
            built: self._runner.gpus.needs_mb(built.cell.device, host_mb, {})
            for built, host_mb in guessed_mb.items()
        }
        self._runner.renew()
        for part in self._runner.time_in_parts(
            needs_mb, next(iter(racing)), Turns(), self._shuffler
        ):
            costs = {}
            for built, process in part.processes.items():
                point, objective = racing[built], self._goal.objective
                costs[point] = [
                    pairing.log_cost([t], point.batch, objective) for t in process.turns
                ]
                self._times_ms[point] += [ns / 1e6 for t in process.turns for ns in t.samples_ns]
            self._standings.add(costs)
