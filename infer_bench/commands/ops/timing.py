"""The blocks of `ops`, in which the dense products share their rounds with their roof's probes."""

import statistics
from collections.abc import Mapping

from infer_bench.commands.ops.budget import Budget
from infer_bench.commands.ops.stored import operators_of
from infer_bench.commands.sweep.block_scheduler import BlockScheduler
from infer_bench.commands.sweep.context import Context
from infer_bench.core.records import Quota
from infer_bench.measure import schedule
from infer_bench.measure.block import OnFailure
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer
from infer_bench.store.run import Run
from infer_bench.system import machine

_FEWEST_BLOCKS = 2
_OVERRUN = 0.12  # of the budget, which the last pilot block may take besides
_MEMORY_SHARE = 0.75


class CaseScheduler(BlockScheduler):
    def __init__(
        self,
        context: Context,
        run: Run,
        entrants: Mapping[str, BuiltCell],
        on_failure: OnFailure,
        fork_server: ForkServer,
    ) -> None:
        super().__init__(context, run, entrants, on_failure)
        self._fork_server = fork_server

    def time_within(self, budget: Budget) -> None:
        run, fixed = self._run, self._context.request.blocks
        done, blocks = 0, fixed or budget.blocks
        while done < blocks:
            late = (
                done >= _FEWEST_BLOCKS
                and self._pass_s() > budget.left_s + _OVERRUN * budget.seconds
            )
            if late and not fixed:  # the machine has slowed since the cases were admitted
                break
            self._pass(done, blocks)
            done += 1
        blocks = fixed or done + self._more_blocks(budget, done)
        others = {contest: len(seconds) for contest, seconds in run.block_seconds.items()}
        run.append(Quota(others | dict.fromkeys(self._contests, blocks)))
        for index in range(done, blocks):
            self._pass(index, blocks)

    def _more_blocks(self, budget: Budget, done: int) -> int:
        """Fixed once, as in a sweep. Only a budget that the user gave is spent to its end."""
        pass_s, left_s = self._pass_s(), budget.left_s
        if not self._context.request.budget_s:
            left_s = min(left_s, schedule.usual_budget_s(0) - done * pass_s)
        wanted = max(map(self._blocks_wanted, self.alive()), default=0)
        return max(min(wanted - done, int(left_s / (pass_s or 1))), 0)

    def _pass_s(self) -> float:
        return sum(statistics.fmean(self._run.block_seconds[key]) for key in self.alive())

    def _pass(self, index: int, blocks: int) -> None:
        self._fork_server.renew()
        for contests in self._groups():
            if entrants := [each for key in contests for each in self.rivals(key).values()]:
                cell = entrants[0].cell
                what = "GEMMs" if len(contests) > 1 else f"{cell.model} {cell.shape or ''}".strip()
                self._context.progress.step(
                    f"timing {what}: block {index + 1} of {blocks}",
                    self._seconds_left(dict.fromkeys(self._contests, blocks)),
                )
                self.block(index, entrants)

    def _groups(self) -> list[list[str]]:
        """A CPU's speed drifts, so its products meet the same drift as the probes of their roof.

        A GPU's processes hold too much of its memory for so many to wait together.
        """
        together: dict[object, list[str]] = {}
        for contest in self.alive():
            cells = [entrant.cell for entrant in self.rivals(contest).values()]
            case = operators_of(self._run).by_model_key.get(cells[0].model_key)
            shares = case and case.kind == "gemm" and all(cell.device == "cpu" for cell in cells)
            together.setdefault(cells[0].threads if shares else contest, []).append(contest)
        return [part for contests in together.values() for part in self._fitting(contests)]

    def _fitting(self, contests: list[str]) -> list[list[str]]:
        """In parts that fit in memory, so that no contest's rivals are parted."""
        parts: list[list[str]] = [[]]
        room_mb = left_mb = _MEMORY_SHARE * machine.free_memory_mb()
        for contest in contests:
            checks = (self._run.checks[key] for key in self.rivals(contest))
            needed_mb = sum(check.costs.peak_rss_mb or 0 for check in checks)
            if parts[-1] and needed_mb > left_mb:
                parts.append([])
                left_mb = room_mb
            parts[-1].append(contest)
            left_mb -= needed_mb
        return parts
