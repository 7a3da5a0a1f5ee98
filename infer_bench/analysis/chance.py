"""Whether the reference is shown to work on this data. If it is not, no cell's score means much."""

import math

import numpy as np

from infer_bench.analysis.scores import Score, metric_of, top1_of
from infer_bench.core.items import ClassCount, unpack
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.row import Row, known
from infer_bench.core.task import MATCHED, TaskKind, is_function
from infer_bench.tasks.floors import NEAR_CHANCE, lead_over_chance
from infer_bench.tasks.proportions import proportion

_NEAR_TOP1_CHANCE = 0.1  # of the way from chance to a perfect score
_CHECK = "Check the preprocessing, and the order of the classes (--classes)"
_YOLO_INPUT = "--resize letterbox --channels rgb --scale 1 --mean 0 --std 1"
_USUAL_INPUT = {
    "yolov5": _YOLO_INPUT,
    "yolov8": _YOLO_INPUT,
    "yolox": "--resize letterbox-corner --channels bgr --scale 255",
    "detr": "--resize stretch --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
}


def is_tested(row: Row, check: Check) -> bool:
    """Labels, or a function that knows them, can tell whether the reference is right."""
    return bool(row.labelled or (check.metric and check.metric.shuffled is not None))


def doubt(
    row: Row,
    model: ModelRecord,
    check: Check,
    counts: list[ClassCount],
    answers: np.ndarray | None,
) -> str | None:
    """Why it is not shown to work, and what to check. `answers` are a classifier's reference's."""
    metric, top1 = metric_of(row), top1_of(row)
    if top1 and (text := _of_top1(top1, known(row.labelled), model, counts)):
        return text
    if metric and model.task and model.task.metric and row.labelled:
        return _of_built_in(metric, row.labelled, model)
    if metric and is_function(known(check.metric).name):
        shuffled = known(check.metric).shuffled
        if metric.reference <= shuffled if shuffled is not None else metric.reference == 0:
            return (
                f"the reference's {metric.title} is {metric.figure(metric.reference)}, and its "
                "outputs score as much on the wrong items. Check the preprocessing, and that a "
                "higher score is better"
            )
    if is_tested(row, check) or model.evaluation.origin != "user":
        return None
    return _of_variety(row, model, check, answers)


def _of_top1(score: Score, items: int, model: ModelRecord, counts: list[ClassCount]) -> str | None:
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
        return (
            "all labelled items are of one class, so nothing shows that the reference tells "
            "classes apart. Add items of another"
        )
    text = f"the reference itself scores {score.reference:.1%}"
    if f"{share:.1%}" != f"{score.reference:.1%}":
        text += f", or {share:.1%} in the mean over the classes"
    if share < chance + _NEAR_TOP1_CHANCE * (1 - chance):
        return f"{text}, near chance ({chance:.1%}). {_CHECK}"
    if known(proportion(share, worth).low) <= chance:
        return f"{text}, on too few items to show that it beats chance ({chance:.1%}). Add more"
    return None


def _of_built_in(score: Score, items: int, model: ModelRecord) -> str | None:
    task = known(model.task)
    text = f"the reference's own {score.title} is {score.figure(score.reference)}"
    lead = lead_over_chance(task, score.reference)
    if task.kind == TaskKind.REGRESSION:
        text += f", where one answer for all items gets {score.figure(task.chance)}"
        advice = "Check the inputs' preprocessing, and the labels' unit"
        shown = lead > 2 / math.sqrt(items)  # errors spread about as widely as their mean
    else:
        advice = _CHECK + _usual_input(model)
        shown = known(proportion(score.reference, items).low) > task.chance
    if lead < NEAR_CHANCE:
        return f"{text}, too {'high' if score.is_error else 'low'} to judge cells by. {advice}"
    return None if shown else f"{text}, on too few items to show that it beats chance. Add more"


def _of_variety(
    row: Row, model: ModelRecord, check: Check, answers: np.ndarray | None
) -> str | None:
    advice = f"Check the preprocessing, and that the items differ{_usual_input(model)}"
    if check.metric and check.metric.name == MATCHED and not check.metric.items:
        return f"the reference finds nothing in any picture. {advice}"
    by_item, items = check.drift.by_item, model.evaluation.count
    if items == 1:
        return "one item cannot show that the reference's answers vary. Add more"
    # Outputs that mix a batch's items have one checksum for each batch.
    if answers is None and by_item and (model.manifest.per_item or items > row.batch):
        answers = unpack(by_item.checksums)
    if answers is not None and len(np.unique(answers)) == 1:
        return f"the reference gives all {items} items the same answer. {advice}"
    return None


def _usual_input(model: ModelRecord) -> str:
    head = model.task.head if model.task else None
    return f". A {head} model usually takes {_USUAL_INPUT[head]}" if head in _USUAL_INPUT else ""
