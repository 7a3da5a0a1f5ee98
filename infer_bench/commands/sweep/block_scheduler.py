"""The blocks of a run: first the pilots, then as many as those show to be needed."""

import itertools
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from infer_bench.analysis import pairing, status
from infer_bench.commands.sweep.context import Context
from infer_bench.core.cell import device_index, device_kind, rival_groups
from infer_bench.core.records import Block, Part, Quota
from infer_bench.core.status import Status
from infer_bench.measure import schedule
from infer_bench.measure.block import OnFailure, time_together
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer, ParentLost
from infer_bench.measure.system_load import LoadMonitor
from infer_bench.store.run import Run
from infer_bench.system import machine
from infer_bench.system.gpus import CudaDevice


class BlockScheduler:
    def __init__(
        self, context: Context, run: Run, entrants: Mapping[str, BuiltCell], on_failure: OnFailure
    ) -> None:
        self._context, self._run, self._on_failure = context, run, on_failure
        by_contest = rival_groups(entrant.cell for entrant in entrants.values())
        self._contests = {key: [entrants[c.id] for c in cells] for key, cells in by_contest.items()}
        self._gpus = _gpu_uuids(context, {entrant.cell.device for entrant in entrants.values()})
        self._fork_server = ForkServer()
        self._budget_s = context.request.budget_s or schedule.usual_budget_s(len(run.plan.cells))

    def __enter__(self) -> "BlockScheduler":
        return self

    def __exit__(self, *exception: object) -> None:
        self._fork_server.close()

    def time_all(self) -> None:
        run, fixed = self._run, self._context.request.blocks
        with self:
            if run.quota is None and not fixed:
                self._pilots()
            if run.quota is None:
                # Fixed now, once: stopping as soon as an interval looks narrow would make it lie.
                run.append(Quota(dict.fromkeys(self._contests, fixed) if fixed else self._quota()))
            quota = run.quota or {}
            for index in range(max(quota.values(), default=0)):
                self._each_contest(index, quota)

    def time_as_one(self, fewest: int, most: int, budget_s: float) -> None:
        """All contests in the same rounds, so that any two cells pair closely.

        The time alone says when to stop, never the results.
        """
        run, deadline = self._run, time.monotonic() + budget_s
        with self:
            for index in range(most) if run.quota is None else ():
                if index >= fewest and time.monotonic() > deadline:
                    break
                if due := [key for key in self.alive() if len(run.block_seconds[key]) == index]:
                    self._context.progress.step(f"timing afresh: block {index + 1}")
                    self._fork_server.renew()
                    self.block(index, [e for key in due for e in self.rivals(key).values()])
        self.finish()

    def finish(self) -> None:
        """The blocks so far are all that there will be."""
        if self._run.quota is None:
            self._run.append(Quota({k: len(each) for k, each in self._run.block_seconds.items()}))

    def block(self, index: int, entrants: Sequence[BuiltCell]) -> None:
        """Time these together, and store a block for each of their contests."""
        start, watch, request = time.monotonic(), LoadMonitor(self._gpus), self._context.request
        if not request.traffic.server:
            entrants = [replace(each, p99_limit_ms=request.goal.max_p99_ms) for each in entrants]
        try:
            parts = self._parts(index, entrants, watch)
        except ParentLost:
            parts = self._parts(index, entrants, watch)
        groups = rival_groups(entrant.cell for entrant in entrants)
        wall_s = (time.monotonic() - start) / len(groups)
        for (contest, cells), seen in itertools.zip_longest(groups.items(), [watch.seen]):
            own = [{c.id: part[c.id] for c in cells if c.id in part} for part in parts]
            self._run.append(Block(contest, index, own, wall_s, seen))

    def alive(self) -> list[str]:
        return [contest for contest in self._contests if self.rivals(contest)]

    def rivals(self, contest: str) -> dict[str, BuiltCell]:
        entrants = {entrant.cell.id: entrant for entrant in self._contests[contest]}
        return {key: each for key, each in entrants.items() if key not in self._run.failures}

    def _pilots(self) -> None:
        done = self._run.block_seconds
        for index in range(schedule.MOST_PILOT_BLOCKS):
            begun = any(len(done[contest]) > index for contest in self.alive())
            spent_s = sum(map(sum, done.values()))
            if not begun and not schedule.affords_a_pilot(index, spent_s, self._budget_s):
                return
            expected = dict.fromkeys(self._contests, max(index + 1, schedule.FEWEST_BLOCKS))
            self._each_contest(index, expected)

    def _each_contest(self, index: int, expected: Mapping[str, int]) -> None:
        """Contests take turns too, which spreads each one's blocks over the whole run."""
        self._fork_server.renew()
        for contest in self.alive():
            if len(self._run.block_seconds[contest]) == index < expected[contest]:
                rivals = list(self.rivals(contest).values())
                self._context.progress.step(
                    f"timing {rivals[0].cell.model}, batch {rivals[0].cell.batch}: "
                    f"block {index + 1} of {expected[contest]}",
                    self._seconds_left(expected),
                )
                self.block(index, rivals)

    def _parts(self, index: int, entrants: Sequence[BuiltCell], watch: LoadMonitor) -> list[Part]:
        run, cores = self._run, self._context.machine.usable_cores
        rivals = {entrant.cell.id: entrant for entrant in entrants}
        needs = {key: run.checks[key].costs.peak_rss_mb or 0 for key in rivals}
        shuffler = random.Random(f"{run.header.started} {entrants[0].cell.group} {index}")
        groups = schedule.split_by_memory(needs, self._baseline(rivals), machine.free_memory_mb())
        if any(entrant.trial for entrant in entrants):  # nothing is paired, so none need repeat
            groups = [groups[0], *(keys[1:] for keys in groups[1:])]
        parts = []
        for keys in groups:
            together = [rivals[key] for key in keys if key not in run.failures]
            arguments = (self._fork_server, shuffler, cores, self._on_failure, watch)
            parts.append(time_together(together, *arguments))
        return parts

    def _quota(self) -> dict[str, int]:
        wanted = {contest: self._blocks_wanted(contest) for contest in self.alive()}
        done = {contest: self._run.block_seconds[contest] for contest in wanted}
        # The first block alone may pay for imports that the others share.
        block_s = {key: statistics.fmean(seconds[1:]) for key, seconds in done.items()}
        imports_s = sum(seconds[0] - block_s[key] for key, seconds in done.items())
        fewest = max([schedule.FEWEST_BLOCKS, *map(len, done.values())])
        return schedule.share_budget(wanted, block_s, self._budget_s - imports_s, fewest)

    def _blocks_wanted(self, contest: str) -> int:
        blocks, rivals = self._run.blocks(contest), self.rivals(contest)
        baseline = self._baseline(rivals)
        ratios = [pairing.log_ratios(blocks, baseline, key) for key in rivals if key != baseline]
        wanted = schedule.blocks_wanted(ratios or [pairing.log_medians(blocks, baseline)])
        limit_ns = 1e6 * (self._context.request.goal.max_p99_ms or 0)
        calls = (
            [ns for turn in pairing.turns_of(blocks[-1], key) for ns in turn.samples_ns]
            for key in rivals
        )
        hopeful = [each for each in calls if each and statistics.median(each) <= limit_ns]
        return max([wanted, *(schedule.blocks_for_the_tail(len(each)) for each in hopeful)])

    def _baseline(self, rivals: Mapping[str, BuiltCell]) -> str:
        run = self._run
        for key, entrant in rivals.items():
            model = run.models[entrant.cell.model_key]
            if status.status_of(entrant.cell, model, run.checks[key])[0] == Status.OK:
                return key
        return next(iter(rivals))

    def _seconds_left(self, expected: Mapping[str, int]) -> float | None:
        done = {contest: self._run.block_seconds[contest] for contest in self.alive()}
        every = [seconds for each in done.values() for seconds in each]
        if not every:
            return None
        usual = [statistics.fmean(every)]
        return sum((expected[k] - len(s)) * statistics.fmean(s or usual) for k, s in done.items())


def _gpu_uuids(context: Context, devices: set[str]) -> list[str]:
    indices = [device_index(device) for device in devices if device_kind(device) == "cuda"]
    found = [context.task("system.gpus:cuda_device", CudaDevice | None, index=n) for n in indices]
    context.dismiss_helper()
    return [gpu.uuid for gpu in found if gpu]
