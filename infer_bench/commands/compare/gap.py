"""The ratio of a model's times on two machines, as a product of factors.

On one machine a time is a chain of ratios, each between cells that shared their rounds:

    time = scalar probe
         × vector probe ÷ scalar probe
         × model on all threads ÷ model on one
         × what the library's switch does to the model, beyond what it does to the vector probe
         × the rest: model ÷ vector probe, on one thread and without the library

Each link of one machine, divided by the same link of the other, is a factor. The links cancel, so
nothing is counted twice, and a machine's drift shows in the first two alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import across_blocks
from infer_bench.analysis.result import Result
from infer_bench.commands.compare.time_change import difference
from infer_bench.commands.ops.cases.case import VECTOR
from infer_bench.commands.ops.gap_run import RUNTIME, SWITCH
from infer_bench.core.cell import Cell, Status
from infer_bench.core.figures import Estimate
from infer_bench.store.run import Run

CORE, WIDTH, THREADS = "core speed", "vector width", "thread scaling"
LIBRARY, BUILD = "acceleration library", "runtime's build"

Link = Sequence[tuple[Cell, Cell | None]]  # ratios of times, to be multiplied


class CannotSplit(Exception):
    """The gap between two runs cannot be split into factors. The message says why."""


@dataclass(frozen=True)
class Factor:
    name: str
    ratio: Estimate  # above 1, it makes the new machine slower
    measured: bool = True  # False for the remainder


class Side:
    def __init__(self, result: Result, asked: Cell) -> None:
        self.run, self.asked = result.run, asked
        self.rows = {row.cell_id: row for row in result.rows}
        runtime = self.run.plan.runtimes.get(asked.runtime)
        self.details: dict[str, Any] = runtime.details if runtime else {}
        self.switch = self._switch(self._require_timed(asked))
        self.has_library = any("DNN" in build for build in self.details.get("builds", ()))

    @property
    def time_ms(self) -> float:
        """The centre of the blocks' medians, from which the gap's ratio is taken."""
        return across_blocks(self.logs([(self.asked, None)]), trim=self.run.header.trim).value / 1e6

    def model(self, threads: int, switch: str | None) -> Cell:
        key = (self.asked.model_key, self.asked.batch, threads)
        cells = [c for c in self.run.plan.cells if (c.model_key, c.batch, c.threads) == key]
        return self._one(cells, switch)

    def probe(self, name: str, switch: str | None = None) -> Cell:
        cases = self.run.operators.by_model_key
        probes = [c for c in self.run.plan.cells if c.model == name and c.model_key in cases]
        return self._one(probes, switch)

    def logs(self, link: Link) -> list[float]:
        """The link's logarithm in each block that has all its cells."""
        costs = {
            cell: pairing.log_costs(self.run.blocks(cell.group), cell, "latency")
            for cell in {cell for pair in link for cell in pair if cell}
        }
        shared = set.intersection(*map(set, costs.values()))
        if not shared:
            raise CannotSplit(f"{self.run.folder} has no block with all its cells")
        return [
            sum(costs[above][n] - (costs[below][n] if below else 0) for above, below in link)
            for n in sorted(shared)
        ]

    def _one(self, cells: Sequence[Cell], switch: str | None) -> Cell:
        for cell in map(self._require_timed, cells):
            if self._switch(cell) == switch:
                return cell
        raise CannotSplit(f"{self.run.folder} lacks some of the suite's cells")

    def _require_timed(self, cell: Cell) -> Cell:
        row = self.rows[cell.id]
        if not row.is_ok or not row.samples:
            why = "the run stopped early" if row.status == Status.PENDING else row.reason
            raise CannotSplit(f"in {self.run.folder}, {cell} is {row.status} ({why})")
        return cell

    def _switch(self, cell: Cell) -> str | None:
        return self.run.checks[cell.id].costs.settings.get(SWITCH)


@dataclass(frozen=True)
class Gap:
    base: Side
    new: Side
    ratio: Estimate  # new ÷ base
    factors: tuple[Factor, ...]

    @property
    def ranked(self) -> list[Factor]:
        """The factors, by how much each widens the gap, whichever machine is the slower."""
        return sorted(self.factors, key=lambda f: f.ratio.value, reverse=self.ratio.value >= 1)


def explained(run: Run) -> dict[tuple[str, int], Cell]:
    found: dict[tuple[str, int], Cell] = {}
    for cell in run.plan.cells:
        if cell.model_key not in run.operators.by_model_key:
            found.setdefault((cell.model_key, cell.batch), cell)
    return found


def split(base: Side, new: Side) -> Gap:
    sides = base, new
    names = [side.details.get(RUNTIME) for side in sides]
    if names[0] != names[1]:
        raise CannotSplit(f"the runs are of different engines, {names[0]} and {names[1]}")

    def between(before: Link, after: Link) -> Estimate:
        return difference(base.logs(before), new.logs(after), new.run.header.trim).exp()

    ratio = between([(base.asked, None)], [(new.asked, None)])
    before, after = (_links(side, sides) for side in sides)
    factors = [Factor(name, between(before[name], after[name])) for name in before]
    rest = ratio.value / math.prod(factor.ratio.value for factor in factors)
    return Gap(base, new, ratio, (*factors, Factor(BUILD, Estimate(rest), measured=False)))


def _links(side: Side, sides: Sequence[Side]) -> dict[str, Link]:
    has_switch = all(each.switch for each in sides)
    used = [each.switch == "on" and each.has_library for each in sides]
    # A library that only one side uses must show in its own factor alone. So the probes then both
    # go without it, and the threads of both are tried with it.
    probed = ("on" if all(used) else "off") if has_switch else None
    scaled = ("on" if any(used) else "off") if has_switch else None
    scalar, vector = side.probe("scalar"), side.probe(VECTOR, probed)
    many, one = side.model(side.asked.threads, scaled), side.model(1, scaled)
    links: dict[str, Link] = {
        CORE: [(scalar, None)],
        WIDTH: [(vector, scalar)],
        THREADS: [(many, one)],
    }
    if has_switch:
        plain, plain_probe = side.model(1, "off"), side.probe(VECTOR, "off")
        links[LIBRARY] = [(side.asked, many), (one, plain), (plain_probe, vector)]
    return links
