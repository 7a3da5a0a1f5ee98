"""Whether the reference is shown to work on this data. If it is not, no cell's score means much."""

import math

import numpy as np

from infer_bench.analysis.scores import Score, metric_of, top1_of
from infer_bench.core.findings import EvidenceGap, NearChance, Uninformative
from infer_bench.core.items import ClassCount, unpack
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.row import Row, known
from infer_bench.core.task import BY_ORDER, MATCHED, TaskKind, is_function
from infer_bench.tasks.class_order import FAR_BELOW_CHANCE
from infer_bench.tasks.floors import NEAR_CHANCE, lead_over_chance
from infer_bench.tasks.proportions import proportion

_NEAR_TOP1_CHANCE = 0.1  # of the way from chance to a perfect score


def is_tested(row: Row, check: Check) -> bool:
    """Labels, or a function that knows them, can tell whether the reference is right."""
    return bool(row.labelled or (check.metric and check.metric.shuffled is not None))


def doubt(
    row: Row,
    model: ModelRecord,
    check: Check,
    counts: list[ClassCount],
    answers: np.ndarray | None,
) -> EvidenceGap | None:
    """The reason to doubt the reference, if any. `answers` are its classes for the items."""
    metric, top1 = metric_of(row), top1_of(row)
    if top1 and (found := _of_top1(top1, known(row.labelled), model, counts)):
        return found
    if metric and model.task and model.task.metric and row.labelled:
        return _of_built_in(metric, row.labelled, model)
    if metric and is_function(known(check.metric).name):
        shuffled = known(check.metric).shuffled
        if metric.reference <= shuffled if shuffled is not None else metric.reference == 0:
            return Uninformative("shuffled")
    if is_tested(row, check) or model.evaluation.origin != "user":
        return None
    return _of_variety(row, model, check, answers)


def _of_top1(
    score: Score, items: int, model: ModelRecord, counts: list[ClassCount]
) -> EvidenceGap | None:
    """Each class counts alike, or a model that finds a rare one would hardly beat the commonest."""
    share, worth = score.reference, float(items)
    if counts:
        share = float(np.mean([each.reference_right / each.items for each in counts]))
        chance, worth = 1 / len(counts), len(counts) ** 2 / sum(1 / each.items for each in counts)
    elif model.task and model.task.chance:
        chance = model.task.chance
    else:
        chance = 1 / (known(model.manifest.class_output).width or 2)
    if chance == 1:
        return Uninformative("one-class")
    near = share < chance + _NEAR_TOP1_CHANCE * (1 - chance)
    interval, output = proportion(share, worth), known(model.manifest.class_output)
    if not near and known(interval.low) > chance:
        return None
    of_two = len(counts) == (output.width or output.index_of or 2) == 2
    swapped = of_two and share <= FAR_BELOW_CHANCE and known(interval.high) < chance
    is_cut = output.form in ("probability", "logit")
    one_sided = is_cut and sorted(c.reference_right / c.items for c in counts) == [0, 1]
    return NearChance(chance, not near, share, swapped, output if one_sided else None)


def _of_built_in(score: Score, items: int, model: ModelRecord) -> EvidenceGap | None:
    task = known(model.task)
    lead = lead_over_chance(task, score.reference)
    if task.kind in (TaskKind.REGRESSION, *BY_ORDER):
        shown = lead > 2 / math.sqrt(items)  # by chance, one item's lead has a deviation of about 1
    else:
        shown = known(proportion(score.reference, items).low) > task.chance
    near = lead < NEAR_CHANCE
    return NearChance(task.chance, too_few_items=not near) if near or not shown else None


def _of_variety(
    row: Row, model: ModelRecord, check: Check, answers: np.ndarray | None
) -> EvidenceGap | None:
    if check.metric and check.metric.name == MATCHED and not check.metric.items:
        return Uninformative("no-detections")
    by_item, items = check.drift.by_item, model.evaluation.count
    # Outputs that mix a batch's items have one checksum for each batch.
    if answers is None and by_item and (model.manifest.per_item or items > row.batch):
        answers = unpack(by_item.checksums)
    if items == 1 or (answers is not None and len(np.unique(answers)) == 1):
        return Uninformative("same-answer", items)
    return None
