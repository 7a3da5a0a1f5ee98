"""The default budget on accuracy: what it asks of a model's cells, and how a cell misses it."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

from infer_bench.analysis.backing import EXACT_DB
from infer_bench.analysis.miss import Miss, how_many_more
from infer_bench.analysis.scores import Score, scores_of
from infer_bench.config.objective import Goal
from infer_bench.core import figures
from infer_bench.core.drift import OutputDrift, output_db
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row, known
from infer_bench.tasks.budget import (
    MIN_AGREEMENT,
    POSSIBLE_LOSS,
    SHOWN_LOSS,
    allows_too_much,
    shows_too_much,
)
from infer_bench.tasks.proportions import paired_difference


def misses(row: Row, goal: Goal) -> Iterator[Miss]:
    if row.exact:
        return
    for score in _scores(row):
        if miss := _loss(row, score):
            yield miss
    if (agreeing := _agreement(row)) and agreeing.value < MIN_AGREEMENT:
        shown = figures.share(agreeing, 3, limit=MIN_AGREEMENT)
        text = f"{_agreement_title(row)} is {shown}, against a budget of {MIN_AGREEMENT}"
        least = math.floor(100 * known(agreeing.low)) / 100
        yield Miss(text + _accepted_by(row, f"--min-agreement {least:g}"), _short(agreeing))
    if goal.min_snr is None and not row.runs_as_given and (miss := _not_scored(row)):
        yield miss


def in_words(row: Row, goal: Goal) -> str:
    """What it asks of this cell's model. Empty if nothing."""
    parts = [
        f"a shown loss of at most {SHOWN_LOSS:.0%} of the reference's {score.title}, and a "
        f"possible loss of at most {POSSIBLE_LOSS:.0%}"
        for score in _scores(row)
    ]
    if _agreement(row):
        parts.append(f"{_agreement_title(row)} of at least {MIN_AGREEMENT}")
    if goal.min_snr is not None:
        parts.append(f"your SNR of {goal.min_snr:g} dB")
    elif row.unscored:
        parts.append("no change in outputs that nothing scores")
    return "; ".join(parts)


def _scores(row: Row) -> list[Score]:
    """An embedder is judged by its neighbours, which say more than its cosine."""
    return [score for score in scores_of(row) if score.name != "cosine"]


def _agreement(row: Row) -> Estimate | None:
    """None with labels, and for integer outputs: a few wrong letters may spoil most lines."""
    answers = row.agreement is not None or row.neighbour_agreement is not None or row.detects
    return row.agreeing if answers and not row.labelled else None


def _agreement_title(row: Row) -> str:
    return "agreement" if row.neighbour_agreement is None else "agreement on nearest neighbours"


def _short(agreeing: Estimate) -> float:
    return (MIN_AGREEMENT - agreeing.value) / (1 - MIN_AGREEMENT)


def _loss(row: Row, score: Score) -> Miss | None:
    loss, size = score.loss, abs(score.reference)
    shown = shows_too_much(loss, size)
    # The model as it was given is what the user has already, however few the items.
    if not shown and (row.runs_as_given or not allows_too_much(loss, size)):
        return None
    text = f"{score.title} changes by {score.change_text()}"
    accepted = _accepted_by(row, _limit_for(score))
    if not size:
        return Miss(f"{text}, and the reference's is 0{accepted}", math.inf, unsure=True)
    share, most = loss.value / size, known(loss.high) / size
    if shown:
        text += f", a loss of {_percent(share, SHOWN_LOSS)} against a budget of {SHOWN_LOSS:.0%}"
        return Miss(text + accepted, share / SHOWN_LOSS - 1)
    items = known(row.labelled if score.is_built_in else row.evaluated)

    def settled(count: int) -> bool:
        foreseen = _foreseen(row, score, count / items)
        return shows_too_much(foreseen, size) or not allows_too_much(foreseen, size)

    text += (
        f", so the loss could be {_percent(most, POSSIBLE_LOSS)}, where the budget allows "
        f"{POSSIBLE_LOSS:.0%}; {how_many_more(settled, items, 'items')}"
    )
    # Within the budget, the way on is more items, and no rescue.
    distance = share / SHOWN_LOSS - 1 if share > SHOWN_LOSS else math.inf
    return Miss(text + accepted, distance, unsure=True)


def _foreseen(row: Row, score: Score, times: float) -> Estimate:
    """The loss on so many times the items, if the estimate stayed where it is."""
    if score.is_top1:
        counts = (row.top1_lost, row.top1_gained, row.labelled)
        return paired_difference(*(times * known(count) for count in counts))
    loss = score.loss
    low, high = (loss.value + (end - loss.value) / math.sqrt(times) for end in known(loss.interval))
    return Estimate(loss.value, low, high)


def _limit_for(score: Score) -> str:
    """The least that its whole interval keeps, to two digits."""
    most = known(score.loss.high) * (100 if score.is_top1 else 1)
    limit = float(Context(2, ROUND_CEILING).create_decimal_from_float(most))
    return f"--max-top1-drop {limit:g}pt" if score.is_top1 else f"--max-metric-drop {limit:g}"


def _accepted_by(row: Row, flag: str) -> str:
    return "" if row.reference_reduced or row.lost_class else f" ({flag} accepts it)"


def _percent(share: float, limit: float) -> str:
    return figures.share(Estimate(100 * share), int(share < 0.1), "%", 100 * limit)


def _not_scored(row: Row) -> Miss | None:
    worst = min(row.unscored, key=output_db, default=None)
    if not worst or output_db(worst) >= EXACT_DB:
        return None
    ways = "labels or --metric" if len(row.unscored) == len(row.outputs) else "--metric"
    text = (
        f"not scored: {drift_in_words(worst)}, and nothing says what that costs; give {ways} to "
        "score it, or --min-snr to set a floor"
    )
    return Miss(text, math.inf, unsure=True, unscored=True)


def drift_in_words(output: OutputDrift, floor_db: float | None = None) -> str:
    shown = figures.share(Estimate(output_db(output)), 0, " dB", floor_db)
    if output_db(output) == output.snr_db or output.matched is None:
        return f"output '{output.name}' has an SNR of {shown}"
    return f"{1 - output.matched:.1%} of output '{output.name}' changes, which counts as {shown}"
