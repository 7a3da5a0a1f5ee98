"""The blocks of a run: first the pilots, then as many as those show to be needed."""

import random
import statistics
import time
from collections.abc import Callable, Mapping

from infer_bench import machine
from infer_bench.analysis import pairing, verdict
from infer_bench.measure import schedule
from infer_bench.measure.block import OnFailure, time_together
from infer_bench.measure.entrant import Entrant
from infer_bench.measure.nursery import Nursery, ParentLost
from infer_bench.spec import contests
from infer_bench.store.records import Block, Quota
from infer_bench.store.run import Run
from infer_bench.workflows.context import Context


class Timer:
    def __init__(
        self, context: Context, run: Run, entrants: Mapping[str, Entrant], on_failure: OnFailure
    ) -> None:
        self._context, self._run, self._on_failure = context, run, on_failure
        by_contest = contests(entrant.cell for entrant in entrants.values())
        self._contests = {key: [entrants[c.id] for c in cells] for key, cells in by_contest.items()}

    def time_all(self) -> None:
        run, fixed = self._run, self._context.request.blocks
        if run.quota is None and not fixed:
            self._run_blocks(lambda _: schedule.PILOT_BLOCKS, lambda _: schedule.FEWEST_BLOCKS)
        if run.quota is None:
            # Fixed now, once: stopping as soon as an interval looks narrow would make it lie.
            run.append(Quota(dict.fromkeys(self._contests, fixed) if fixed else self._quota()))
        quota = run.quota or {}
        self._run_blocks(quota.__getitem__, quota.__getitem__)

    def _run_blocks(self, until: Callable[[str], int], expected: Callable[[str], int]) -> None:
        """Contests take turns too, which spreads each one's blocks over the whole run."""
        done = self._run.block_seconds
        for index in range(max(map(until, self._alive()), default=0)):
            with Nursery() as nursery:
                for contest in self._alive():
                    if len(done[contest]) == index < until(contest):
                        cell = self._contests[contest][0].cell
                        self._context.progress.step(
                            f"timing {cell.model}, batch {cell.batch}: "
                            f"block {index + 1} of {expected(contest)}",
                            self._seconds_left(expected),
                        )
                        try:
                            block = self._block(contest, index, nursery)
                        except ParentLost:
                            block = self._block(contest, index, nursery)
                        self._run.append(block)

    def _block(self, contest: str, index: int, nursery: Nursery) -> Block:
        start, run, cores = time.monotonic(), self._run, self._context.machine.usable_cores
        rivals = self._rivals(contest)
        needs = {key: run.checks[key].costs.peak_rss_mb or 0 for key in rivals}
        shuffler = random.Random(f"{run.header.started} {contest} {index}")
        parts = []
        for keys in schedule.split_by_memory(
            needs, self._baseline(contest), machine.free_memory_mb()
        ):
            together = [rivals[key] for key in keys if key not in run.failures]
            parts.append(time_together(together, nursery, shuffler, cores, self._on_failure))
        return Block(contest, index, parts, time.monotonic() - start)

    def _quota(self) -> dict[str, int]:
        wanted = {}
        for contest in self._alive():
            blocks, baseline = self._run.blocks(contest), self._baseline(contest)
            others = [key for key in self._rivals(contest) if key != baseline]
            ratios = [pairing.log_ratios(blocks, baseline, key) for key in others]
            wanted[contest] = schedule.blocks_wanted(
                ratios or [pairing.log_medians(blocks, baseline)]
            )
        block_s = {key: statistics.fmean(self._run.block_seconds[key]) for key in wanted}
        usual_s = schedule.usual_budget_s(len(self._run.plan.cells))
        return schedule.share_budget(wanted, block_s, self._context.request.budget_s or usual_s)

    def _alive(self) -> list[str]:
        return [contest for contest in self._contests if self._rivals(contest)]

    def _rivals(self, contest: str) -> dict[str, Entrant]:
        entrants = {entrant.cell.id: entrant for entrant in self._contests[contest]}
        return {key: each for key, each in entrants.items() if key not in self._run.failures}

    def _baseline(self, contest: str) -> str:
        run, rivals = self._run, self._rivals(contest)
        for key, entrant in rivals.items():
            model = run.models[entrant.cell.subject]
            if verdict.status_of(entrant.cell, model, run.checks[key])[0] == "ok":
                return key
        return next(iter(rivals))

    def _seconds_left(self, expected: Callable[[str], int]) -> float | None:
        done = {contest: self._run.block_seconds[contest] for contest in self._alive()}
        every = [seconds for each in done.values() for seconds in each]
        if not every:
            return None
        usual = [statistics.fmean(every)]
        return sum((expected(k) - len(s)) * statistics.fmean(s or usual) for k, s in done.items())
