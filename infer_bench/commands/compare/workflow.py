"""Two runs, or two engines of one run: match their cells, measure each change, and judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from infer_bench import engines
from infer_bench.analysis.result import Result
from infer_bench.commands.compare import differences, gate, reruns, time_change
from infer_bench.commands.compare.accuracy_change import (
    AccuracyChange,
    accuracy_change,
    same_outputs,
)
from infer_bench.commands.compare.differences import Difference
from infer_bench.commands.compare.gate import Finding, Gate
from infer_bench.commands.compare.reruns import MachineChange, Rerun
from infer_bench.commands.compare.time_change import TimeChange, Timed
from infer_bench.config.request import one_of
from infer_bench.core.cell import Cell
from infer_bench.core.errors import UsageError, unknown_name
from infer_bench.core.row import Row, known

Pair = tuple[Cell, Cell]


@dataclass(frozen=True)
class Change:
    base: Row | None
    new: Row | None
    time: TimeChange | None = None
    accuracy: AccuracyChange | None = None
    findings: tuple[Finding, ...] = ()
    verdict: str | None = None  # None where no gate judges it

    @property
    def row(self) -> Row:
        return known(self.new or self.base)


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    method: str  # `paired`, `separate runs` or `separate machines`
    gate: Gate
    changes: list[Change]
    differences: list[Difference]
    machine: MachineChange | None  # between separate runs
    has_other_data: bool  # some cells were checked on different data

    @property
    def verdict(self) -> str | None:
        judged = gate.worst(change.verdict for change in self.changes)
        return judged or (gate.UNSURE if self.gate.is_set else None)


class _Side:
    def __init__(
        self, result: Result, engine: str | None = None, quantizer: str | None = None
    ) -> None:
        self.run, self.name = result.run, engine or quantizer or str(result.folder)
        self.rows = {row.cell: row for row in result.rows}
        self.cells = [
            cell
            for cell in self.run.plan.cells
            if engine in (None, cell.engine) and quantizer in (None, self.rows[cell].quantizer)
        ]
        self._blocks = cache(self.run.blocks)

    def timed(self, cell: Cell) -> Timed:
        return Timed(cell, self._blocks(cell.group), self.run.header.trim)

    def example(self) -> str:
        return f"{self.cells[0]}, threads {self.cells[0].threads}" if self.cells else "no cells"


def runs(base: Result, new: Result, limits: Gate) -> Comparison:
    sides = _Side(base), _Side(new)
    before, after = (side.run.header.machine for side in sides)
    # CI runners of one kind each have a host name of their own.
    alike = replace(before, host=after.host).identity == after.identity
    if limits.slower is not None and not alike:
        features = " with other CPU features" if before.name == after.name else ""
        raise UsageError(
            f"--fail-slower cannot gate across different hardware: {before.name} against "
            f"{after.name}{features}. Drop it, or sweep both versions in one run and use --base "
            "and --new"
        )
    # Each machine's default is its own number of cores.
    loose = not alike and all(len({cell.threads for cell in side.cells}) == 1 for side in sides)
    method = "separate runs" if alike else "separate machines"
    return _compare(
        *sides, lambda cell: replace(cell, threads=0) if loose else cell, method, limits
    )


def engines_of(result: Result, base: str, new: str, limits: Gate) -> Comparison:
    """Or two quantisers of one run, on each engine, if those are what the names name."""
    quantizers = {row.quantizer for row in result.rows} - {row.engine for row in result.rows}
    if {base.lower(), new.lower()} & quantizers:  # `ort` can be either, so the other name decides
        return quantizers_of(result, base, new, limits)
    sides = _Side(result, _engine(result, base)), _Side(result, _engine(result, new))
    if sides[0].name == sides[1].name:
        raise UsageError(f"--base and --new are both '{sides[0].name}'. Name two engines")
    loose = all(len({cell.device for cell in side.cells}) == 1 for side in sides)

    def key(cell: Cell) -> Cell:
        return replace(cell, engine="", device="" if loose else cell.device)

    return _compare(*sides, key, "paired", limits)


def quantizers_of(result: Result, base: str, new: str, limits: Gate) -> Comparison:
    names = list(dict.fromkeys(row.quantizer for row in result.rows if row.quantizer))
    sides = [_Side(result, quantizer=one_of("quantizer", typed, names)) for typed in (base, new)]
    if sides[0].name == sides[1].name:
        raise UsageError(f"--base and --new are both '{sides[0].name}'. Name two quantisers")
    return _compare(
        sides[0], sides[1], lambda cell: replace(cell, quantizer=None), "paired", limits
    )


def _engine(result: Result, typed: str) -> str:
    names = list(dict.fromkeys(cell.engine for cell in result.run.plan.cells))
    for name in (typed, typed.lower(), engines.ALIASES.get(typed.lower())):
        if name in names:
            return name
    raise unknown_name("engine or label", typed, names)


def _compare(
    base: _Side, new: _Side, key: Callable[[Cell], Cell], method: str, limits: Gate
) -> Comparison:
    unmatched = {key(cell): cell for cell in new.cells}
    partners = {old: unmatched.pop(key(old), None) for old in base.cells}
    pairs = [(old, cell) for old, cell in partners.items() if cell]
    _refuse_the_meaningless(base, new, pairs, limits)
    times, machine = _times(base, new, pairs, method)
    accuracies, looks = _accuracies(base, new, pairs)
    changes = []
    for old, cell in partners.items():
        change = Change(
            base.rows[old], new.rows[cell] if cell else None, times.get(old), accuracies.get(old)
        )
        changes.append(_judged(change, limits, looks) if limits.is_set else change)
    changes += [Change(None, new.rows[cell]) for cell in unmatched.values()]
    found = [*differences.of_runs(base.run, new.run)]
    found += [d for old, cell in pairs for d in differences.of_cells(base.run, old, new.run, cell)]
    listed = sorted(dict.fromkeys(found), key=lambda difference: difference.kind)
    other_data = any(differences.has_other_data(base.run, a, new.run, b) for a, b in pairs)
    return Comparison(base.name, new.name, method, limits, changes, listed, machine, other_data)


def _refuse_the_meaningless(base: _Side, new: _Side, pairs: Sequence[Pair], limits: Gate) -> None:
    if not pairs:
        first = (f"{side.name} has {side.example()}" for side in (base, new))
        raise UsageError(
            f"no cell is in both: {'; '.join(first)}. Sweep both with the same models, engines, "
            "precisions, quantisers, batches and threads"
        )
    if limits.slower is not None and new.run.header.machine.emulated:
        raise UsageError("--fail-slower cannot gate times taken under emulation. Drop it")


def _times(
    base: _Side, new: _Side, pairs: Sequence[Pair], method: str
) -> tuple[dict[Cell, TimeChange | None], MachineChange | None]:
    times: dict[Cell, TimeChange | None] = {}
    closed = []
    for old, cell in pairs:
        before, after = base.rows[old], new.rows[cell]
        if before.max_rate_hi and after.max_rate_hi:
            times[old] = time_change.of_a_server(before, after, method != "paired")
        elif before.samples and after.samples:
            closed.append((old, cell))
    if method == "separate runs" and closed:
        both = [
            Rerun(base.timed(a), new.timed(b), differences.is_control(base.run, a, new.run, b))
            for a, b in closed
        ]
        times.update(zip((old for old, _ in closed), reruns.changes(both), strict=True))
        return times, reruns.machine_change(both)
    measure = time_change.in_one_run if method == "paired" else time_change.across_machines
    return times | {a: measure(base.timed(a), new.timed(b), len(closed)) for a, b in closed}, None


def _accuracies(
    base: _Side, new: _Side, pairs: Sequence[Pair]
) -> tuple[dict[Cell, AccuracyChange], int]:
    """Of the cells checked on the same data, and how many intervals that makes."""
    rows = {
        old: (base.rows[old], new.rows[cell])
        for old, cell in pairs
        if base.rows[old].evaluated
        and new.rows[cell].evaluated
        and not differences.has_other_data(base.run, old, new.run, cell)
    }
    looks = max(sum(not same_outputs(*both) for both in rows.values()), 1)
    return {old: accuracy_change(*both, looks) for old, both in rows.items()}, looks


def _judged(change: Change, limits: Gate, looks: int) -> Change:
    base, new = known(change.base), change.new
    findings = [*gate.of_status(base, new)]
    if base.is_ok and new and new.is_ok:
        if limits.slower is not None:
            findings += gate.of_time(change.time, base, limits.slower)
        findings += gate.of_accuracy(change.accuracy, base, new, limits.accuracy, looks)
    verdict = gate.worst([gate.PASS if base.is_ok else None, *(each.verdict for each in findings)])
    return replace(change, findings=tuple(findings), verdict=verdict)
