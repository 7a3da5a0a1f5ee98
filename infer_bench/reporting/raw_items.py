"""The verdict's lines on the way from a raw item to its answer."""

from collections.abc import Iterator, Sequence

from infer_bench.analysis.input_pipeline import input_stages_ms, stages_ms
from infer_bench.config.objective import Goal
from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.core.row import FAST, MAKERS, Row, known
from infer_bench.reporting import findings
from infer_bench.reporting.phrases import accuracy

_ITEMS = {"images": "a picture file", "texts": "a text", "arrays": "an array"}


def shipped_accuracy(row: Row) -> str:
    """The cell's accuracy on the makers' pixels, and then on those that ship, if they differ."""
    return f"{accuracy(row)} {preprocessing(row)}" if row.preprocessing == FAST else accuracy(row)


def lines(row: Row, others: Sequence[Row], goal: Goal) -> Iterator[str]:
    """`others` are the cells of its model."""
    if row.serves_raw_items:
        yield "Those times run from your raw items to their answers, through the deployed code."
    if row.answer_ms:
        limited = (goal.max_p50_ms or goal.max_p99_ms) and not row.serves_raw_items
        caveat = " Your limits on time are on the call alone." if limited else ""
        yield f"{_answer(row, others)} {_capitalised(pace(row))}.{caveat}"
        if row.batch > 1:
            lone = f"A lone item pays for a call of {row.batch}. In full batches"
            rate = figures.amount(row.fed_items_a_second, " items/s")
            yield f"{'Given a list' if row.size_mean else lone}, the deployed code answers {rate}."
        if (row.rate or row.scenario) and not row.serves_raw_items:
            yield _traffic_had_tensors(row)
    slow_pictures = row.fed_pace == "input" and row.data_kind in ("images", "decoded")
    if row.preprocessing == MAKERS and (row.fast or slow_pictures):
        yield known(preprocessing(row))


def preprocessing(row: Row) -> str | None:
    """The sentence on which preprocessing ships with the cell, and why."""
    if row.preprocessing == FAST:
        cost = (
            accuracy(known(row.fast)).replace("Its ", "its ", 1) or "its answers keep the budget."
        )
        return f"With the fast preprocessing that ships, {cost}"
    if row.preprocessing != MAKERS:
        return None
    if row.fast:
        why = findings.reasons(row.fast, row.fast.violations) or "it was timed that way"
        return f"It ships with the makers' preprocessing. The fast kind is ruled out: {why}."
    return (
        "It ships with the makers' preprocessing, since the fast kind was not scored on it. "
        "docs/deploy.md says how to have it scored."
    )


def pace(row: Row) -> str:
    inputs, total = input_stages_ms(row), sum(stages_ms(row).values())
    cost = f"{sum(inputs.values()) / total:.0%} of the time"
    if row.data_kind != "arrays":
        cost += f", most of it to {max(inputs, key=inputs.__getitem__)}"
    if row.prefetched_pace == "input" and row.fed_pace == "input":
        return f"the input sets the pace, even prefetched: it takes {cost}"
    if row.fed_pace == "input":
        but = " unless it is prefetched" if row.prefetched_pace else ", not the engine"
        return f"the input sets the pace{but}: it takes {cost}"
    if row.fed_pace == "output":
        share = known(row.postprocess_ms) / total
        return (
            f"reading the outputs sets the pace, not the engine: it takes {share:.0%} of the time"
        )
    return f"the engine sets the pace; the input takes {cost}"


def _answer(row: Row, others: Sequence[Row]) -> str:
    item = _ITEMS.get(known(row.data_kind), "a decoded picture")
    if row.picture_size:
        item += " of about {} × {}".format(*row.picture_size)
    text = f"From {item} to its answer, the deployed code takes {figures.amount(row.answer, ' ms')}"
    if row.serves_raw_items:
        text += " when it is called without a pause"
    elif row.shows_scaling and not (row.size_mean and row.batch > 1):
        text += f", where the call alone takes {figures.alone(row.latency)} ms"
    rivals = (each for each in others if each.cell.group == row.cell.group and each is not row)
    if base := next((each for each in rivals if each.is_baseline and each.answer_ms), None):
        kind = "" if base.preprocessing == row.preprocessing else _with_its_own(base)
        text += f". On {base.rival_name}{kind} it takes {figures.amount(base.answer, ' ms')}"
    return f"{text}."


def _with_its_own(row: Row) -> str:
    kind = "fast" if row.preprocessing == FAST else "the makers'"
    return f", with {kind} preprocessing,"


def _traffic_had_tensors(row: Row) -> str:
    calls = known(row.fed_throughput) / row.real_batch
    text = f"The {'frames' if row.rate else 'requests'} were preprocessed beforehand."
    if not row.concurrency and calls < (row.rate or row.max_rate or 0):
        text += f" From raw items it manages only {figures.alone(Estimate(calls))} a second."
    return f"{text} To serve your raw items, add --pipeline."


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
