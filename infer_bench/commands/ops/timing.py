"""The blocks of `ops`, in which the dense products share their rounds with their roof's probes."""

import statistics
from dataclasses import dataclass

from infer_bench.commands.ops.budget import Budget
from infer_bench.measure import schedule
from infer_bench.measure.block_scheduler import BlockScheduler
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.system import machine

_FEWEST_BLOCKS = 2
_OVERRUN = 0.12  # the share of the budget by which the last pilot block may exceed it
_MEMORY_SHARE = 0.75


@dataclass
class CaseScheduler(BlockScheduler):
    budget: Budget

    def _expected_with_pilot(self, index: int) -> int:
        budget, fixed = self.budget, self._request.blocks
        if fixed:
            return fixed if index < fixed else 0
        if index >= _FEWEST_BLOCKS and self._pass_s() > budget.left_s + _OVERRUN * budget.seconds:
            return 0  # the machine has slowed since the cases were admitted
        return budget.blocks if index < budget.blocks else 0

    def _quota(self, pilots: int) -> dict[str, int]:
        blocks = self._request.blocks or pilots + self._more_blocks(pilots)
        return super()._quota(pilots) | dict.fromkeys(self._groups, blocks)

    def _more_blocks(self, done: int) -> int:
        """Only a budget that the user gave is spent to its end."""
        pass_s, left_s = self._pass_s(), self.budget.left_s
        if not self._request.budget_s:
            left_s = min(left_s, schedule.usual_budget_s(0) - done * pass_s)
        wanted = max(map(self._blocks_wanted, self._alive()), default=0)
        return max(min(wanted - done, int(left_s / (pass_s or 1))), 0)

    def _pass_s(self) -> float:
        return sum(statistics.fmean(self._run.block_seconds[group]) for group in self._alive())

    def _title(self, cells: list[BuiltCell]) -> str:
        first = cells[0].cell
        if any(built.cell.group != first.group for built in cells):
            return "GEMMs"
        return f"{first.model} {first.shape or ''}".strip()

    def _sharing_rounds(self, groups: list[str]) -> list[list[str]]:
        """A CPU's speed drifts, so its products meet the same drift as the probes of their roof.

        A GPU's processes hold too much of its memory for so many to wait together.
        """
        together: dict[object, list[str]] = {}
        for group in groups:
            cells = [built.cell for built in self._rivals(group)]
            case = self._run.operators.by_model_key.get(cells[0].model_key)
            shares = case and case.kind == "gemm" and all(cell.device == "cpu" for cell in cells)
            together.setdefault(cells[0].threads if shares else group, []).append(group)
        return [part for each in together.values() for part in self._fitting(each)]

    def _fitting(self, groups: list[str]) -> list[list[str]]:
        """Split the groups into parts that fit in memory. A group's rivals stay together."""
        parts: list[list[str]] = [[]]
        room_mb = left_mb = _MEMORY_SHARE * machine.free_memory_mb()
        for group in groups:
            checks = (self._run.checks[built.cell.id] for built in self._rivals(group))
            needed_mb = sum(check.costs.peak_rss_mb or 0 for check in checks)
            if parts[-1] and needed_mb > left_mb:
                parts.append([])
                left_mb = room_mb
            parts[-1].append(group)
            left_mb -= needed_mb
        return parts
