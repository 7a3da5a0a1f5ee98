"""Compare two runs, or two sides of one: match their cells, measure each change, and judge it."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from infer_bench.analysis.result import Result
from infer_bench.commands.compare import differences, gate, reruns, selection, time_change
from infer_bench.commands.compare.accuracy_change import (
    AccuracyChange,
    accuracy_change,
    same_outputs,
)
from infer_bench.commands.compare.differences import Difference
from infer_bench.commands.compare.gate import Finding, Gate
from infer_bench.commands.compare.paired_answers import Checked, PairedAnswers
from infer_bench.commands.compare.reruns import MachineChange, Rerun
from infer_bench.commands.compare.selection import Selection
from infer_bench.commands.compare.shared_items import SharedItems, shared_items
from infer_bench.commands.compare.time_change import TimeChange, Timed
from infer_bench.core.cell import Cell, Status
from infer_bench.core.errors import UsageError
from infer_bench.core.grouping import grouped
from infer_bench.core.records import ModelRecord
from infer_bench.core.row import Row, known

Pair = tuple[Cell, Cell]


class NoSharedCell(UsageError):
    """The two sides have no cell in common."""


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

    @property
    def name(self) -> str:
        """The cell's name, with the base's precision too where one engine runs two."""
        base, row = self.base, self.row
        if base and base.engine == row.engine and base.precision != row.precision:
            return f"{base.rival_name} -> {row.cell.precision_name}"
        return row.rival_name


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    method: str  # `paired`, `separate runs` or `separate machines`
    gate: Gate
    changes: list[Change]
    differences: list[Difference]
    machine: MachineChange | None  # between separate runs
    has_other_data: bool  # some cells' data differs, and cannot be paired

    @property
    def verdict(self) -> str | None:
        judged = gate.worst(change.verdict for change in self.changes)
        return judged or (gate.UNSURE if self.gate.is_set else None)


class _Side:
    def __init__(self, result: Result, chosen: Selection | None = None) -> None:
        chosen = chosen or Selection(str(result.folder))
        self.run, self.name = result.run, chosen.name
        self.rows = {row.cell: row for row in result.rows}
        self.cells = [cell for cell in self.run.plan.cells if chosen.holds(self.rows[cell])]
        self._blocks = cache(self.run.blocks)

    def timed(self, cell: Cell) -> Timed:
        clocks = [c for each in self.run.system_loads for c in each.gpu_clocks_mhz.get(cell.id, ())]
        clock = statistics.median(clocks) if clocks else None
        return Timed(self.rows[cell], self._blocks(cell.group), self.run.header.trim, clock)

    def checked(self, cell: Cell) -> Checked:
        return Checked(self.rows[cell], self.run.models[cell.model_key], self.run.checks[cell.id])

    def only_model(self) -> ModelRecord | None:
        keys = {cell.model_key for cell in self.cells}
        return self.run.models.get(keys.pop()) if len(keys) == 1 else None

    def keep_one_for_each(self, key: Callable[[Cell], Cell]) -> None:
        """Among cells that differ only in precision, keep the one that runs the file as it is."""

        def distance(cell: Cell) -> tuple[bool, bool]:
            model = self.run.models.get(cell.model_key)
            stored = model.manifest.own_precision if model else None
            return cell.precision != stored, cell.quantizer is not None

        self.cells = [min(alike, key=distance) for alike in grouped(self.cells, key)]

    def example(self) -> str:
        return f"{self.cells[0]}, threads {self.cells[0].threads}" if self.cells else "no cells"


def runs(base: Result, new: Result, limits: Gate) -> Comparison:
    _require_finished(limits, base, new)
    sides = _Side(base), _Side(new)
    before, after = (side.run.header.machine for side in sides)
    alike = before.is_like(after)
    if limits.slower is not None and not alike:
        features = " with other CPU features" if before.name == after.name else ""
        raise UsageError(
            f"--fail-slower cannot gate across different hardware: {before.name} against "
            f"{after.name}{features}. Drop it, or sweep both versions in one run and use --base "
            "and --new"
        )
    # Each machine's default is its own number of cores, and so may each release's be.
    by_default = all("threads" not in side.run.header.request for side in sides)
    one_each = all(len({cell.threads for cell in side.cells}) == 1 for side in sides)
    loose = one_each and (by_default or not alike)
    method = "separate runs" if alike else "separate machines"
    files = _two_files(*sides)

    def key(cell: Cell) -> Cell:
        if files:
            cell = replace(cell, model="", weights=None, shape=None)
        if files and files[0].manifest.own_precision != files[1].manifest.own_precision:
            cell = selection.at_any_precision(cell)
        return replace(cell, threads=0) if loose else cell

    for side in sides:
        side.keep_one_for_each(key)
    return _compare(*sides, key, method, limits)


def within(result: Result, base: str, new: str, limits: Gate) -> Comparison:
    """Compare two engines, quantisers, precisions or variants of one run."""
    _require_finished(limits, result)
    chosen = selection.select(result.rows, base, new)
    sides = _Side(result, chosen[0]), _Side(result, chosen[1])
    loose = all(len({cell.device for cell in side.cells}) == 1 for side in sides)

    def key(cell: Cell) -> Cell:
        return selection.match_key(cell, *chosen, any_device=loose)

    for side in sides:
        side.keep_one_for_each(key)
    # Not every engine reads every file, so a variant that lacks a partner has not gone missing.
    both = set.intersection(*({key(cell) for cell in side.cells} for side in sides))
    if both:
        for side in sides:
            side.cells = [
                cell
                for cell in side.cells
                if key(cell) in both or not (cell.model_variant or chosen[0].variant)
            ]
    return _compare(*sides, key, "paired", limits)


def _two_files(base: _Side, new: _Side) -> tuple[ModelRecord, ModelRecord] | None:
    """Each run's one model, if they are named apart and were evaluated on the same items."""
    before, after = base.only_model(), new.only_model()
    if before and after and before.subject != after.subject and shared_items(before, after):
        return before, after
    return None


def _compare(
    base: _Side, new: _Side, key: Callable[[Cell], Cell], method: str, limits: Gate
) -> Comparison:
    unmatched = {key(cell): cell for cell in new.cells}
    partners = {old: unmatched.pop(key(old), None) for old in base.cells}
    pairs = [(old, cell) for old, cell in partners.items() if cell]
    _require_comparable(base, new, pairs, limits)
    times, machine = _times(base, new, pairs, method)
    accuracies, comparisons = _accuracies(base, new, pairs)
    changes = []
    for old, cell in partners.items():
        change = Change(
            base.rows[old], new.rows[cell] if cell else None, times.get(old), accuracies.get(old)
        )
        changes.append(_judged(change, limits, comparisons) if limits.is_set else change)
    changes += [Change(None, new.rows[cell]) for cell in unmatched.values()]
    found = [*differences.of_runs(base.run, new.run)]
    found += [d for old, cell in pairs for d in differences.of_cells(base.run, old, new.run, cell)]
    found += [d for old, cell in pairs for d in differences.of_rows(base.rows[old], new.rows[cell])]
    listed = sorted(dict.fromkeys(found), key=lambda difference: difference.kind)
    other_data = any(
        old not in accuracies and differences.has_other_data(base.run, old, new.run, cell)
        for old, cell in pairs
        if base.rows[old].evaluated and new.rows[cell].evaluated
    )
    return Comparison(base.name, new.name, method, limits, changes, listed, machine, other_data)


def _require_finished(limits: Gate, *results: Result) -> None:
    """Raise, since a CI job may let a verdict of "cannot tell" through."""
    for result in results if limits.is_set else ():
        if not result.rows or any(row.status == Status.PENDING for row in result.rows):
            command = result.run.header.command
            raise UsageError(
                f"{result.folder} is unfinished, so no limit can be judged on it. "
                f"To finish it, repeat its `{command}` with --resume"
            )


def _require_comparable(base: _Side, new: _Side, pairs: Sequence[Pair], limits: Gate) -> None:
    if not pairs:
        first = (f"{side.name} has {side.example()}" for side in (base, new))
        raise NoSharedCell(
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
    if method == "paired":
        paired = {
            a: time_change.in_one_run(base.timed(a), new.timed(b), len(closed)) for a, b in closed
        }
        return times | paired, None
    both = [
        Rerun(base.timed(a), new.timed(b), differences.is_control(base.run, a, new.run, b))
        for a, b in closed
    ]
    if method == "separate runs" and both:
        found = reruns.changes(both)
        machine = reruns.machine_change(both, found)
    else:
        found, machine = [time_change.as_measured(r.base, r.new, len(both)) for r in both], None
    times.update(zip((old for old, _ in closed), found, strict=True))
    for old, cell in pairs:
        if (measured := times.get(old)) and (why := _timed_on_other_items(base, old, new, cell)):
            times[old] = measured.in_doubt(why)
    return times, machine


def _timed_on_other_items(base: _Side, old: Cell, new: _Side, cell: Cell) -> str | None:
    """The reason for doubt, if a difference in the items could explain the change in time."""
    before, after = base.rows[old], new.rows[cell]
    if before.serves_raw_items != after.serves_raw_items:
        return "only one of the two served raw items; give --pipeline to both or to neither"
    if before.first_batch_only != after.first_batch_only:
        if before.time_may_vary or after.time_may_vary:
            which = "the base" if before.first_batch_only else "the new run"
            return (
                f"its time may depend on the item, and {which} timed only the first; sweep it again"
            )
    elif before.slowest_item_ms or after.slowest_item_ms:
        items = shared_items(base.run.models[old.model_key], new.run.models[cell.model_key])
        if not items or not items.counts.shared == items.counts.base == items.counts.new:
            return (
                "its time depends on the item, and the items differ; sweep both on the same --data"
            )
    return None


def _accuracies(
    base: _Side, new: _Side, pairs: Sequence[Pair]
) -> tuple[dict[Cell, AccuracyChange], int]:
    """The changes of the cells checked on the same items, and the number of intervals in them."""

    @cache
    def items_of(before: str, after: str) -> SharedItems | None:
        return shared_items(base.run.models[before], new.run.models[after])

    paired: dict[Cell, PairedAnswers] = {}
    counted: dict[Cell, tuple[Row, Row]] = {}
    for old, cell in pairs:
        if not base.rows[old].evaluated or not new.rows[cell].evaluated:
            continue
        before, after = base.checked(old), new.checked(cell)
        kept = before.check.drift.by_item and after.check.drift.by_item
        if kept and (items := items_of(old.model_key, cell.model_key)):
            paired[old] = PairedAnswers(before, after, items)
        elif not differences.has_other_data(base.run, old, new.run, cell):
            counted[old] = before.row, after.row
    same = [each.same_outputs for each in paired.values()]
    same += [same_outputs(*both) for both in counted.values()]
    comparisons = max(same.count(False), 1)
    found = {old: accuracy_change(*both, comparisons) for old, both in counted.items()}
    return found | {old: each.change(comparisons) for old, each in paired.items()}, comparisons


def _judged(change: Change, limits: Gate, comparisons: int) -> Change:
    base, new, findings = known(change.base), change.new, []
    if not base.is_ok:
        return change
    if not new:
        findings.append(Finding(gate.FAIL, "was ok, and is missing"))
    elif not new.is_ok:
        findings.append(Finding(gate.FAIL, f"was ok, and is now {new.status}: {new.reason}"))
    else:
        if limits.slower is not None:
            findings += gate.of_time(change.time, base, limits.slower)
        findings += gate.of_accuracy(change.accuracy, base, new, limits.accuracy, comparisons)
    verdict = gate.worst(each.verdict for each in findings) or gate.PASS
    return replace(change, findings=tuple(findings), verdict=verdict)
