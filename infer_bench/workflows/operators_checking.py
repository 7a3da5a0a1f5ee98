"""Builds and checks cases, cheapest first, for as long as their timing will fit in the budget."""

import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass

from infer_bench import machine
from infer_bench.analysis import verdict
from infer_bench.analysis.operators import SKIPPED
from infer_bench.engines.base import Evidence
from infer_bench.errors import Unsupported
from infer_bench.measure.bench import Costs
from infer_bench.measure.entrant import Entrant
from infer_bench.measure.nursery import Nursery, ParentLost
from infer_bench.measure.worker import Worker
from infer_bench.ops.bench import Examined
from infer_bench.ops.suites import MACHINE
from infer_bench.report.text import megabytes
from infer_bench.spec import Cell
from infer_bench.store.records import Check
from infer_bench.store.run import Run
from infer_bench.workflows.context import Context
from infer_bench.workflows.operators_building import Workshop, model_record
from infer_bench.workflows.operators_planning import PlannedCase
from infer_bench.workflows.sweep import Steps

_CALLS_A_BLOCK = 6  # after the first: warming up, and two turns
_PROCESS_S = 0.12  # to start one, and the least that its warm-up and turns take
_USUAL_SHARE = 0.7  # of the best speed seen so far
_VALUES_A_SECOND = 2e8  # through a file and into an engine's own layout
_COPIES_IN_MEMORY, _COPIES_ON_DISK = 8, 5


@dataclass(frozen=True)
class Budget:
    seconds: float
    started: float
    blocks: int

    @property
    def left_s(self) -> float:
        return self.seconds - (time.monotonic() - self.started)


@dataclass(frozen=True)
class _Pace:
    start_s: float = math.inf
    flops_a_second: float = 0.0


class Admission:
    def __init__(
        self, context: Context, run: Run, workshop: Workshop, nursery: Nursery, budget: Budget
    ) -> None:
        self._context, self._run, self._steps = context, run, Steps(context, run)
        self._workshop, self._nursery, self._budget = workshop, nursery, budget
        self._paces: dict[tuple[str, str, int], _Pace] = {}
        self._entrants: dict[str, Entrant] = {}
        self._promised_s = 0.0  # for timing those that are in
        self._refused_s = 0.0

    def admit(self, planned: Sequence[PlannedCase]) -> dict[str, Entrant]:
        """The machine's probes always run, and show what the other cases will cost."""
        groups: dict[tuple[str, str, str], list[PlannedCase]] = {}
        for each in planned:
            cell, probe = each.cell, each.contender.probe
            if cell.subject not in self._run.models:
                self._run.append(model_record(cell, each.case))
            if probe.runtime:
                groups.setdefault((cell.contest, cell.device, cell.precision), []).append(each)
            else:
                self._steps.fail(cell, Unsupported(probe.reason))
        probes = [group for group in groups.values() if group[0].listed.suite == MACHINE]
        for group in sorted(probes, key=lambda group: group[0].case.flops):
            if worth_it := [each for each in group if self._is_worth_probing(each, planned)]:
                self._take(worth_it, always=True)
        others = [group for group in groups.values() if group[0].listed.suite != MACHINE]
        for group in sorted(others, key=lambda g: (g[0].listed.spare, self._foreseen_s(g))):
            self._take(group, always=False)
        return {
            p.cell.id: self._entrants[p.cell.id] for p in planned if p.cell.id in self._entrants
        }

    def _is_worth_probing(self, probe: PlannedCase, planned: Sequence[PlannedCase]) -> bool:
        """An emulated precision has no roof, and a large product in it can take minutes."""
        run = self._run
        for other in planned:
            cell, alike = other.cell, other.case.variant == probe.case.variant
            if alike and _pace_key(cell) == _pace_key(probe.cell) and cell.id in run.checks:
                status, why = verdict.status_of(cell, run.models[cell.subject], run.checks[cell.id])
                if status == "fallback":
                    self._steps.fail(probe.cell, Unsupported(f"at a smaller size, {why}"))
                    return False
        return True

    def _take(self, rivals: Sequence[PlannedCase], always: bool) -> None:
        cells = [each.cell for each in rivals]
        self._context.progress.step(
            f"checking {cells[0].model} {cells[0].shape} at {cells[0].precision}"
        )
        with self._steps.costing_only(*cells):
            self._check_room(rivals[0])
            if not always:
                self._check_time(self._foreseen_s(rivals))
            built = []
            for each in rivals:
                with self._steps.costing_only(each.cell):
                    built.append((each, self._workshop.entrant(each)))
            self._nursery.expect(entrant for _, entrant in built)
            for each, entrant in built:
                with self._steps.costing_only(each.cell):
                    timing_s = self._budget.blocks * self._examine(each, entrant)
                    if not always:  # it may have proved far slower than foreseen
                        self._check_time(timing_s)
                    self._promised_s += timing_s
                    self._entrants[each.cell.id] = entrant

    def _examine(self, planned: PlannedCase, entrant: Entrant) -> float:
        """Stores its check, and gives the seconds that a block of it will take."""
        built, limit_s = entrant.built, entrant.timeout_s
        with self._start(entrant) as worker:
            entrant.seat(worker)
            worker.receive(None, limit_s)
            costs: Costs = worker.call("cold_start", Costs, limit_s)
            seen: Examined = worker.call("examine", Examined, limit_s)
            evidence = worker.call("evidence", Evidence, limit_s)
        made = (built.recipe, built.artifact.hash, built.build_s, built.artifact.size_mb)
        self._run.append(Check(entrant.cell.id, *made, costs, evidence, seen.drift))
        start_s = _PROCESS_S + costs.load_s + costs.first_call_ms / 1e3
        pace = self._paces.get(_pace_key(entrant.cell), _Pace())
        self._paces[_pace_key(entrant.cell)] = _Pace(
            min(pace.start_s, start_s), max(pace.flops_a_second, planned.case.flops / seen.call_s)
        )
        return start_s + _CALLS_A_BLOCK * seen.call_s

    def _start(self, entrant: Entrant) -> Worker:
        try:
            return self._nursery.start(entrant)
        except ParentLost:
            self._nursery.renew()
            return self._nursery.start(entrant)

    def _foreseen_s(self, rivals: Sequence[PlannedCase]) -> float:
        total_s = 0.0
        for each in rivals:
            pace = self._paces.get(_pace_key(each.cell), _Pace(_PROCESS_S, 1e9))
            call_s = each.case.flops / (_USUAL_SHARE * pace.flops_a_second)
            block_s = pace.start_s + each.case.values / _VALUES_A_SECOND + call_s * _CALLS_A_BLOCK
            total_s += (self._budget.blocks + 1) * block_s  # the check is about as long as a block
        return total_s

    def _check_time(self, cost_s: float) -> None:
        over_s = cost_s + self._promised_s - self._budget.left_s
        if over_s > 0:
            # A larger budget would go to the cheaper cases that were refused, first.
            enough_s = 1.3 * (self._budget.seconds + over_s + self._refused_s)
            self._refused_s += cost_s
            rounded = round(enough_s, 1 - int(math.log10(enough_s)))
            raise Unsupported(f"{SKIPPED} for time: it needs about --budget {rounded:.0f}")

    def _check_room(self, planned: PlannedCase) -> None:
        size_mb = 4 * planned.case.values / 1e6
        rooms = {"memory": (2 * size_mb, machine.free_memory_mb())}
        if planned.case.flops:
            disk_mb = shutil.disk_usage(self._workshop.scratch).free / 1e6
            rooms["memory"] = (_COPIES_IN_MEMORY * size_mb, machine.free_memory_mb())
            rooms["disk space in --workdir"] = (_COPIES_ON_DISK * size_mb, disk_mb)
        for what, (needed_mb, free_mb) in rooms.items():
            if needed_mb > free_mb:
                raise Unsupported(
                    f"{SKIPPED} for {what}: it needs about {megabytes(needed_mb)}, and "
                    f"{megabytes(free_mb)} is free. Give a smaller --size or --batch"
                )


def _pace_key(cell: Cell) -> tuple[str, str, int]:
    return cell.runtime, cell.precision, cell.threads
