"""The best of each group of rivals, and the cell to ship for each model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from infer_bench.analysis.constraints import violations
from infer_bench.analysis.pairing import Pairs, cannot_be_told
from infer_bench.analysis.validation import EXACT_DB
from infer_bench.config.objective import Goal
from infer_bench.core.cell import Status
from infer_bench.core.figures import Estimate
from infer_bench.core.findings import SlowerFromRawItems, UnknownPrecision
from infer_bench.core.grouping import grouped
from infer_bench.core.row import FAST, Row, known

CLOSE = 1.1  # the most speed that is given up for accuracy, and the widest interval of a tie


@dataclass(frozen=True)
class Choice:
    goal: Goal
    rows: list[Row]  # all of one model
    best: Row | None
    tied: list[Row]  # not shown to differ from the best, whether closely tied or undecided
    faster: list[Row]  # than the best, but ruled out or not `ok`
    nearest: Row | None  # if none qualifies

    @property
    def outranked(self) -> bool:
        """Another model was chosen in this one's place."""
        return self.rows[0].outranked


def cost(row: Row, objective: str) -> float:
    if objective == "latency":
        return row.latency_ms or math.inf
    rate = row.max_items_a_second if row.scenario else row.throughput
    return 1 / rate if rate else math.inf


def mark(rows: Sequence[Row], pairs: Pairs, goal: Goal) -> None:
    """This sets the fields that say which cells are ruled out, recommended, chosen and tied."""
    for own in _by_model(rows):
        sound = [row for row in own if row.is_ok and row.samples]
        for row in sound:
            row.violations = violations(row, goal)
        _rule_out_unknown(own, goal.objective)
        if goal.objective == "latency":
            _rule_out_slow_input(sound)
        for row in (row for row in own if row.evidence):
            row.fit_to_ship = row.is_ok and not row.violations and not row.gaps
        if fit := [row for row in sound if not row.violations]:
            _Ranking(sound, fit, pairs).mark()


def choices(rows: Sequence[Row], goal: Goal) -> list[Choice]:
    return [_choice(group, goal) for group in _by_model(rows)]


def is_wide(lead: Estimate | None) -> bool:
    """A wide interval leaves room for a difference that matters."""
    low, high = (lead and lead.interval) or (0, math.inf)
    return low < 1 / CLOSE or high > CLOSE


class _Ranking:
    def __init__(self, sound: list[Row], fit: list[Row], pairs: Pairs) -> None:
        self._sound, self._fit, self._pairs = sound, fit, pairs
        self._objective = pairs.objective

    def mark(self) -> None:
        groups = grouped(self._fit, lambda row: row.cell.group)
        leaders = [min(rivals, key=lambda r: _order(r, self._objective)) for rivals in groups]
        fastest = min(leaders, key=lambda row: cost(row, self._objective))
        best = self._least_drifted(self._fit, fastest)
        best.chosen, fastest.passed_over = True, fastest is not best
        for rivals, leader in zip(groups, leaders, strict=True):
            has_best = leader.cell.group == best.cell.group
            pick = best if has_best else self._least_drifted(rivals, leader)
            pick.recommended = True
            for row in rivals:
                row.tied_with_recommended, row.undecided_with_recommended = self._tie(row, pick)
                row.tied_with_chosen, row.undecided_with_chosen = self._tie(row, best)

    def _least_drifted(self, rows: list[Row], fastest: Row) -> Row:
        """The cell that changes the answers least, of those that are as good as the fastest."""

        def is_close(row: Row) -> bool:
            lead = self._pairs.lead(fastest, row)
            return bool(lead and lead.value <= CLOSE and self._tie(row, fastest)[0] is not False)

        closer = [row for row in rows if _drift(row) < _drift(fastest) and is_close(row)]
        return min(closer, key=lambda r: (_drift(r), cost(r, self._objective)), default=fastest)

    def _tie(self, row: Row, best: Row) -> tuple[bool | None, bool]:
        """Whether the two cannot be told apart, and whether a wide interval is the cause."""
        group = best.cell.group
        others = self._fit
        if row.cell.group == group:
            others = [each for each in self._sound if each.cell.group == group]
        if row.scenario:  # the rate that failed is outside the interval
            tied: bool | None = _brackets_overlap(row, best)
        else:
            tied = cannot_be_told(self._pairs.lead(best, row, max(len(others) - 1, 1)))
        return tied, bool(tied) and row is not best and is_wide(self._pairs.lead(best, row))


def _brackets_overlap(*pair: Row) -> bool:
    held = max(row.max_items_a_second for row in pair)
    return all(known(row.max_rate_hi) * row.real_batch > held for row in pair)


def _drift(row: Row) -> tuple[float, int]:
    """The share of answers that it changes, then the error in its outputs, to a decibel."""
    if row.exact:
        return 0, -EXACT_DB
    changed = 1 - row.agreeing.value if row.agreeing else 0
    return changed, -round(min(row.snr_db or 0, EXACT_DB))


def _order(row: Row, objective: str) -> float:
    """The sort key among rivals, whose times are paired by round."""
    if objective == "latency" and not row.scenario:
        return -(row.speedup or 0)
    return cost(row, objective)


def _is_faster(row: Row, other: Row, objective: str) -> bool:
    measure = _order if row.cell.group == other.cell.group else cost
    return measure(row, objective) < measure(other, objective)


def _rule_out_unknown(rows: list[Row], objective: str) -> None:
    """A runtime that does not say what ran must not gain by it over one that does."""
    fit = [row for row in rows if row.is_ok and row.samples and not row.violations]
    has_known = any(row.evidence != "unknown" for row in fit)
    for row in (row for row in fit if row.evidence == "unknown"):
        fallbacks = (
            other
            for other in rows
            if other.status == Status.FALLBACK and other.cell.group == row.cell.group
            if other.precision == row.precision and _is_faster(other, row, objective)
        )
        if has_known:
            row.violations = [UnknownPrecision(distance=0)]
        elif faster := next(fallbacks, None):
            row.violations = [UnknownPrecision(faster.rival_name, distance=0)]


def _rule_out_slow_input(sound: list[Row]) -> None:
    """A quicker call is no gain if the cell loses more than that to the makers' preprocessing."""
    timed = [row for row in sound if row.fast and row.answer_ms and not row.violations]
    for rivals in grouped(timed, lambda row: row.cell.group):
        with_fast = (row for row in rivals if row.preprocessing == FAST)
        if best := min(with_fast, key=lambda row: row.answer.value, default=None):
            for row in rivals:
                is_slower = row.answer.value > CLOSE * best.answer.value
                if row.preprocessing != FAST and is_slower and not row.serves_raw_items:
                    row.violations = [SlowerFromRawItems(best.rival_name, best.answer, distance=0)]


def _choice(rows: list[Row], goal: Goal) -> Choice:
    ranked = sorted(rows, key=lambda row: cost(row, goal.objective))
    best = next((row for row in rows if row.chosen), None)
    if not best:
        sound = [row for row in ranked if row.is_ok and row.violations]
        nearest = min(sound, key=lambda row: max(v.distance for v in row.violations), default=None)
        return Choice(goal, rows, None, [], [], nearest)
    tied = [row for row in ranked if row.tied_with_chosen and row is not best]
    ahead = [row for row in ranked if _is_faster(row, best, goal.objective)]
    faster = [row for row in ahead if row.violations or not row.is_ok]
    return Choice(goal, rows, best, tied, faster, None)


def _by_model(rows: Sequence[Row]) -> list[list[Row]]:
    """Each frame rate is a job of its own."""
    return grouped(rows, lambda row: (row.cell.model_key, row.rate))
