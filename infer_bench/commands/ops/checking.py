"""Builds and checks cases, cheapest first, for as long as their timing will fit in the budget."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence

from infer_bench.analysis.status import status_of
from infer_bench.commands.ops.bench import Examined
from infer_bench.commands.ops.budget import Budget, Forecast, pace_key
from infer_bench.commands.ops.building import CaseBuilder, model_record
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.cases.suites import MACHINE
from infer_bench.commands.ops.planning import PlannedCase
from infer_bench.commands.ops.rates import NEEDS_BUDGET, SKIPPED
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.steps import Steps
from infer_bench.core.cell import Cell
from infer_bench.core.errors import Unsupported
from infer_bench.core.evidence import Evidence
from infer_bench.core.precision import Precision
from infer_bench.core.records import Check, Costs
from infer_bench.core.status import Status
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer, ParentLost
from infer_bench.reporting.text import megabytes
from infer_bench.store.run import Run
from infer_bench.system import machine
from infer_bench.workers.worker import Worker

_SHORT_CALL_S, _LONGEST_PROBE_S = 0.1, 3.0
_COPIES_IN_MEMORY, _COPIES_ON_DISK = 8, 5
Group = list[PlannedCase]  # the rivals on one device at one precision


class BudgetScheduler:
    def __init__(
        self,
        context: Context,
        run: Run,
        workshop: CaseBuilder,
        fork_server: ForkServer,
        budget: Budget,
    ) -> None:
        self._context, self._run, self._steps = context, run, Steps(context, run)
        self._workshop, self._fork_server, self._budget = workshop, fork_server, budget
        self._forecast = Forecast(budget.blocks)
        self._emulated: dict[tuple[str, str, int], str] = {}
        self._probes: list[Group] = []  # those not yet taken
        self._entrants: dict[str, BuiltCell] = {}
        self._promised_s = 0.0  # for timing those that are in
        self._refused_s = 0.0

    def admit(self, planned: Sequence[PlannedCase]) -> dict[str, BuiltCell]:
        """The machine's probes go first, and show what the cases will cost."""
        groups = self._runnable(planned)
        probes = [group for group in groups if group[0].listed.suite == MACHINE]
        self._probes = sorted(probes, key=lambda group: group[0].case.flops)
        for precision in ("fp32", *self._context.request.precisions):
            self._probe(precision)
        begun: set[str] = set()
        last: Group = []
        for group in self._in_order([g for g in groups if g[0].listed.suite != MACHINE]):
            # However slow the machine or small the budget, each suite shows something.
            listed = group[0].listed
            last += self._consider(group, owed=listed.by_hand or listed.suite not in begun)
            begun.add(listed.suite)
        for each in last:
            with self._steps.isolate_failures(each.cell):
                self._check_time(self._forecast.seconds([each]))
                self._take([each], always=False)
        for each in (each for group in self._probes for each in group):
            self._steps.fail(each.cell, Unsupported(f"{SKIPPED}: no case ran at this precision"))
        return {
            p.cell.id: self._entrants[p.cell.id] for p in planned if p.cell.id in self._entrants
        }

    def _consider(self, rivals: Group, owed: bool) -> Group:
        """Gives back those that emulate their precision so slowly that they should come last."""
        always = owed and max(map(self._forecast.call_s, rivals)) < _SHORT_CALL_S
        with self._steps.isolate_failures(*(each.cell for each in rivals)):
            self._check_room(rivals[0])
            if not always:
                self._check_time(self._forecast.seconds([r for r in rivals if not self._crawls(r)]))
            self._probe(rivals[0].cell.precision)
            slow = [each for each in rivals if self._crawls(each)]
            self._take([each for each in rivals if each not in slow], always)
            return slow
        return []

    def _crawls(self, planned: PlannedCase) -> bool:
        return (
            pace_key(planned.cell) in self._emulated
            and self._forecast.call_s(planned) > _SHORT_CALL_S
        )

    def _runnable(self, planned: Sequence[PlannedCase]) -> list[Group]:
        groups: dict[tuple[str, str, str], Group] = {}
        for each in planned:
            cell, probe = each.cell, each.engine_target.probe
            if cell.model_key not in self._run.models:
                self._run.append(model_record(cell, each.case))
            if probe.runtime:
                groups.setdefault((cell.group, cell.device, cell.precision), []).append(each)
            else:
                self._steps.fail(cell, Unsupported(probe.reason))
        return list(groups.values())

    def _in_order(self, groups: list[Group]) -> list[Group]:
        """Cheapest first in each suite, and the suites with equal shares of the time."""
        spent_s: dict[str, float] = defaultdict(float)
        turns = []
        by_cost = sorted(groups, key=self._forecast.seconds)
        for group in sorted(
            by_cost, key=lambda g: (g[0].listed.spare, g[0].cell.precision != Precision.FP32)
        ):
            spent_s[group[0].listed.suite] += self._forecast.seconds(group)
            turns.append((spent_s[group[0].listed.suite], group))
        return [group for _, group in sorted(turns, key=lambda turn: turn[0])]

    def _probe(self, precision: str) -> None:
        """Take those probes of `precision` that still wait."""
        due = [group for group in self._probes if group[0].cell.precision == precision]
        self._probes = [group for group in self._probes if group not in due]
        for group in due:
            with self._steps.isolate_failures(*(each.cell for each in group)):
                self._check_room(group[0])
                self._take([each for each in group if self._is_worth_probing(each)], always=True)

    def _is_worth_probing(self, probe: PlannedCase) -> bool:
        """An emulated precision has no roof, and a slow machine is filled by a small product."""
        key = pace_key(probe.cell)
        if probe.case.variant != PEAK or not self._forecast.knows(probe.cell):
            return True
        reason = self._emulated.get(key)
        if not reason and self._forecast.call_s(probe) > _LONGEST_PROBE_S:
            reason = f"{SKIPPED}: on a machine so slow, the smaller probe gives the roof"
        if reason:
            self._steps.fail(probe.cell, Unsupported(reason))
        return not reason

    def _take(self, rivals: Group, always: bool) -> None:
        built: list[tuple[PlannedCase, BuiltCell]] = []
        for each in rivals:
            cell = each.cell
            if not built:
                self._context.progress.step(f"checking {cell.model} {cell.shape} {cell.precision}")
            with self._steps.isolate_failures(cell):
                built.append((each, self._workshop.entrant(each)))
        self._fork_server.expect(entrant for _, entrant in built)
        for each, entrant in built:
            with self._steps.isolate_failures(each.cell):
                timing_s = self._budget.blocks * self._examine(each, entrant)
                if each.case.variant == PEAK:
                    self._check_native(each.cell)
                if not always:  # it may have proved far slower than foreseen
                    self._check_time(timing_s)
                self._promised_s += timing_s
                self._entrants[each.cell.id] = entrant

    def _check_native(self, cell: Cell) -> None:
        run = self._run
        status, why = status_of(cell, run.models[cell.model_key], run.checks[cell.id])
        if status == Status.FALLBACK:
            reason = self._emulated[pace_key(cell)] = f"no peak at this precision: {why}"
            raise Unsupported(reason)

    def _examine(self, planned: PlannedCase, entrant: BuiltCell) -> float:
        """Stores its check, and gives the seconds that a block of it will take."""
        built, limit_s = entrant.built, entrant.timeout_s
        with self._start(entrant) as worker:
            entrant.attach(worker)
            worker.receive(None, limit_s)
            costs: Costs = worker.call("cold_start", Costs, limit_s)
            seen: Examined = worker.call("examine", Examined, limit_s)
            evidence = worker.call("evidence", Evidence, limit_s)
        made = (built.recipe, built.artifact.hash, built.build_s, built.artifact.size_mb)
        self._run.append(Check(entrant.cell.id, *made, costs, evidence, seen.drift))
        return self._forecast.learn(planned, costs, seen.call_s)

    def _start(self, entrant: BuiltCell) -> Worker:
        try:
            return self._fork_server.start(entrant)
        except ParentLost:
            self._fork_server.renew()
            return self._fork_server.start(entrant)

    def _check_time(self, cost_s: float) -> None:
        over_s = cost_s + self._promised_s - self._budget.left_s
        if over_s > 0:
            # A larger budget would go to the cheaper cases that were refused, first.
            enough_s = 1.3 * (self._budget.seconds + over_s + self._refused_s)
            self._refused_s += cost_s
            rounded = round(enough_s, 1 - int(math.log10(enough_s)))
            raise Unsupported(f"{NEEDS_BUDGET}{rounded:.0f}")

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
