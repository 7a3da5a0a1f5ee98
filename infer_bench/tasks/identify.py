"""Makes a `Task` from the labels, the flags and a few items' outputs."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_bench.core.errors import UsageError
from infer_bench.core.grouping import grouped
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.row import known
from infer_bench.core.task import (
    BY_ORDER,
    FINAL_HEADS,
    MASK_MAP,
    METRIC_TITLES,
    POSE_MAP,
    BoxRules,
    Scoring,
    Task,
    TaskKind,
    choose_metric,
    is_function,
)
from infer_bench.data.class_lists import read_classes
from infer_bench.data.collection import some_of
from infer_bench.data.inputs import Inputs
from infer_bench.standalone.task_runner.decoding import Outputs, Size
from infer_bench.tasks import heads, rank_statistics
from infer_bench.tasks.class_matching import match_classes, match_mask_values
from infer_bench.tasks.scorers import item_outputs, scorer_for
from infer_bench.workers import user_code, user_files
from infer_bench.workers.server import heartbeat

Run = Callable[[int], Sequence[np.ndarray]]  # the model's outputs for the call from this item on
_PROBED_ITEMS = 16
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_WHITE = 255


def identify(
    model: Manifest,
    inputs: Inputs,
    data: Prepared,
    scoring: Scoring,
    class_list: Path | None,
    run: Run,
) -> Task | None:
    if model.unread_answers and not scoring.head:
        if scoring.settings or (scoring.metric and not scoring.function):
            raise UsageError(
                f"it gives {model.unread_answers}, which no built-in metric scores. "
                "Score them with --metric module:function, or drop the flags on scoring"
            )
        return None
    kind = _kind(model, data, scoring)
    if not kind and model.may_detect and not scoring.metric and scoring.ignore_class is None:
        with contextlib.suppress(UsageError):  # no head fits, so it is no detector that we know
            if any(array.ndim == 2 for array in item_outputs(model, run(0)).values()):
                return _of_kind(TaskKind.DETECTION, model, inputs, data, scoring, class_list, run)
    _check_flags(kind, scoring)
    return _of_kind(kind, model, inputs, data, scoring, class_list, run) if kind else None


def _of_kind(
    kind: TaskKind,
    model: Manifest,
    inputs: Inputs,
    data: Prepared,
    scoring: Scoring,
    class_list: Path | None,
    run: Run,
) -> Task:
    scored = data.kind is not None or kind == TaskKind.EMBEDDING
    metric = choose_metric(kind if scored else None, scoring.metric, data.instance_metric)
    output = model.class_output or model.embedding_output
    task = Task(kind, (output.name,) if output else (), metric, data.classes)
    if kind == TaskKind.CLASSIFICATION:
        commonest = np.bincount(inputs.labels[inputs.labels >= 0]).max()
        return replace(task, chance=float(commonest / data.labelled))
    if kind == TaskKind.MULTI_LABEL:
        counts = np.bincount(np.concatenate([inputs.target(n) for n in inputs.with_targets()]))
        return replace(task, chance=float(counts[counts > 0].mean() / data.labelled))
    if kind == TaskKind.EMBEDDING:
        assert model.embedding_output
        return Task(kind, (model.embedding_output.name,), metric)
    if kind == TaskKind.REGRESSION:
        return _regression(task, model, inputs, run)
    if kind in BY_ORDER:
        return _by_order(task, inputs)
    if not model.image_input or data.origin == "made-up inputs":
        raise UsageError(f"{kind} needs a model that takes pictures, and pictures as --data")
    if not model.per_item and (model.fixed_batch or 1) > 1:
        raise UsageError("its outputs mix the items of a batch. Export it for a batch of 1")
    names = tuple(read_classes(class_list)) if class_list else model.labels
    if kind == TaskKind.DETECTION:
        task = replace(task, matches_boxes=not scored and not scoring.function)
        return _Detector(model, inputs, data, run).task(task, scoring, names)
    return _segmentation(task, names, model, inputs, scoring, run)


def _kind(model: Manifest, data: Prepared, scoring: Scoring) -> TaskKind | None:
    if data.kind == TaskKind.CLASSIFICATION:
        return data.kind
    if scoring.head and data.kind in (None, TaskKind.DETECTION):
        return TaskKind.DETECTION
    if is_function(scoring.metric):  # it may be there because nothing built in fits
        return None
    return data.kind or (TaskKind.EMBEDDING if model.embedding_output else None)


def _check_flags(kind: TaskKind | None, scoring: Scoring) -> None:
    if not kind:
        choose_metric(None, scoring.metric)
    for name in scoring.settings:
        masks = name == "ignore_class"
        wanted = TaskKind.SEGMENTATION if masks else TaskKind.DETECTION
        if kind != wanted:
            needs = "masks in --labels" if masks else "boxes in --data or --labels"
            raise UsageError(
                f"--{name.replace('_', '-')} is for the built-in metrics of {wanted}, which need "
                f"{needs}. Give those, or drop it"
            )


def _regression(task: Task, model: Manifest, inputs: Inputs, run: Run) -> Task:
    targets = [inputs.target(index) for index in inputs.with_targets()]
    outputs, sizes = item_outputs(model, run(0)), {target.size for target in targets}
    fitting = [name for name, array in outputs.items() if {array.size} == sizes]
    if not fitting:
        raise UsageError(
            f"the labels have {' or '.join(map(str, sorted(sizes)))} numbers for each item, and no "
            f"output has as many ({heads.shapes_of(outputs)}). Check the labels, or score it with "
            "--metric module:function"
        )
    table = np.stack(targets)
    return replace(
        task,
        outputs=(fitting[0],),
        chance=float(np.abs(table - np.median(table, 0)).mean()),
        notes=(f"the labels are numbers, so '{fitting[0]}' is scored by its mean absolute error",),
    )


def _by_order(task: Task, inputs: Inputs) -> Task:
    targets = (inputs.target(index) for index in inputs.with_targets())
    texts = grouped((target for target in targets if not target[1]), lambda target: target[0])
    if task.kind == TaskKind.SIMILARITY:
        note = f"it is scored by Spearman's correlation with the {len(texts)} rows' scores"
        return replace(task, notes=(note,))
    grades = (np.array(group)[:, 2] for group in texts)
    chance = float(np.mean([rank_statistics.ndcg(np.zeros(len(each)), each) for each in grades]))
    note = f"it is scored by nDCG@10, on {len(texts)} queries. A random order gets {chance:.3f}"
    return replace(task, chance=chance, notes=(note,))


def _of_one_size(items: Sequence[int], model: Manifest, inputs: Inputs) -> tuple[list[int], Size]:
    """Those of the items that are fed at the first one's size, and that size."""
    sizes = [inputs.input_size(index, known(model.image_input)) for index in items]
    return [index for index, size in zip(items, sizes, strict=True) if size == sizes[0]], sizes[0]


class _Detector:
    def __init__(self, model: Manifest, inputs: Inputs, data: Prepared, run: Run) -> None:
        self._model, self._inputs, self._data = model, inputs, data
        labelled = inputs.with_targets()
        objects = {index: inputs.target(index)[:, 4].astype(int) for index in labelled}
        self._used = np.unique(np.concatenate([[], *objects.values()])).astype(int).tolist()
        if labelled and not self._used:
            raise UsageError("the labels hold no object on any evaluated picture. Check --labels")
        probed = [index for index in labelled if len(objects[index])] or list(range(inputs.count))
        probed, self._size = _of_one_size(probed[:_PROBED_ITEMS], model, inputs)
        self._calls = {index: run(index) for index in probed}

    def task(self, task: Task, scoring: Scoring, names: tuple[str, ...]) -> Task:
        model, size = self._model, self._size
        items = [item_outputs(model, call) for call in self._calls.values()]
        named = len(names or self._data.classes)
        head = scoring.head or model.head or heads.guess(items, size, named)
        rules = self._rules(head, items)
        task = replace(task, outputs=tuple(items[0]), head=head, **vars(rules))
        task = self._with_its_metric(replace(task, **scoring.settings), rules)
        if scoring.max_detections:
            task = replace(task, max_per_class=None)
        count = None
        if is_function(head):
            user_code.load(head)
            task = replace(task, head_hash=user_files.source_hash(head))
        else:
            numbers = math.prod(rules.keypoint_shape or [0])
            count = heads.class_count(head, items, size, named, numbers)
            if task.instance_metric != MASK_MAP:
                read = tuple(name for name, array in items[0].items() if array.ndim <= 2)
                task = replace(task, outputs=read)
        if count and names and len(names) != count:
            source = "its file" if names == model.labels else "--classes"
            raise UsageError(
                f"{source} lists {len(names)} classes, but as a {head} head it has {count}. "
                "List one for each in --classes, in the order of its outputs"
            )
        notes = task.notes
        if names and self._data.classes:
            listed = names != model.labels
            match = match_classes(self._data.classes, self._used, names, listed, may_lack=True)
            task = replace(self._numbered(task, match.numbering, count, names), notes=match.notes)
        else:
            options = [self._numbered(task, each, count, names) for each in self._numberings(count)]
            task = max(options, key=self._probe) if len(options) > 1 else options[0]
        if not scoring.head and not model.box_rules:
            notes = (f"its outputs are read as --head {head}", *notes)
        return replace(task, notes=(*notes, *task.notes))

    def _rules(self, head: str, items: Sequence[Outputs]) -> BoxRules:
        model = self._model
        if model.box_rules and head == model.head:
            return model.box_rules
        if is_function(head):
            return BoxRules()
        picks = any(output.kind == "selection" for output in model.outputs)
        rules = BoxRules(
            has_masks=heads.has_masks(head, items[0]),
            keypoint_shape=heads.keypoint_shape(head, items, self._size),
        )
        is_final = head in FINAL_HEADS or (head == "boxes" and picks)
        return replace(rules, nms_iou=None) if is_final else rules

    def _with_its_metric(self, task: Task, rules: BoxRules) -> Task:
        """Score masks or keypoints if both sides have them, and say so if only the model does."""
        own, labelled = rules.instance_metric, self._data.instance_metric
        sigmas = self._data.keypoint_sigmas
        if not task.metric:  # without labels, boxes are compared as they are deployed
            task = replace(task, every_class=False)
        if labelled and labelled != own:
            choose_metric(None, labelled)
        if labelled == POSE_MAP and len(sigmas) != rules.keypoint_shape[0]:
            raise UsageError(
                f"the labels have {len(sigmas)} keypoints for each object, and the model gives "
                f"{rules.keypoint_shape[0]}. Give its own labels, or --metric map for boxes alone"
            )
        if labelled or not own:
            return replace(task, instance_metric=labelled, keypoint_sigmas=sigmas)
        what, form = ("masks", "outlines") if own == MASK_MAP else ("keypoints", "keypoints")
        note = (
            f"only its boxes are scored, and not its {what}. For {METRIC_TITLES[own]}, give labels "
            f"with {form}, and --metric {own}"
        )
        return replace(task, notes=(note,))

    def _numberings(self, count: int | None) -> list[list[int]]:
        """The ways in which the labels' classes could be the model's, where one has no names."""
        classes = self._data.classes
        if not classes:
            if count and self._used and self._used[-1] >= count:
                raise UsageError(
                    f"the labels have the class {self._used[-1]}, but the model has only {count} "
                    "classes, counted from 0. Check --head and --labels"
                )
            return [[]]
        in_order = list(range(len(classes)))
        is_coco = len(classes) == len(_COCO_IDS) and classes[0] == "person"
        ids = list(self._data.class_ids) or (_COCO_IDS if is_coco else [n + 1 for n in in_order])
        if count is None:
            return [in_order, ids] if self._used else [in_order]
        if count == len(classes):
            return [in_order]
        if count == len(classes) - 1 and 0 not in self._used:  # Roboflow puts a parent class first
            return [[n - 1 for n in in_order]]
        if count == ids[-1] + 1:
            return [ids]
        raise UsageError(
            f"the labels name {len(classes)} classes ({some_of(classes, 3)}), but the model has "
            f"{count}. List the model's classes in order, in --classes FILE"
        )

    def _numbered(
        self, task: Task, numbering: list[int], count: int | None, names: tuple[str, ...]
    ) -> Task:
        labels = self._data.classes
        named = dict(zip(numbering, labels, strict=True))
        length = count or max(numbering, default=-1) + 1
        classes = names or tuple(named.get(index, "") for index in range(length))
        if numbering == list(range(len(labels))):
            return replace(task, classes=classes, notes=())
        example = self._used[-1] if self._used else len(labels) - 1
        note = f"the labels' class '{labels[example]}' is the model's class {numbering[example]}"
        notes = () if names else (f"{note}, and so on. If it is not, give --classes",)
        return replace(task, classes=classes, label_classes=tuple(numbering), notes=notes)

    def _probe(self, task: Task) -> float:
        task = replace(task, metric="map50", instance_metric=None)
        scorer = scorer_for(task, self._model, self._inputs)
        for index, call in self._calls.items():
            scorer.add(index, call)
        return scorer.score()


def _segmentation(
    task: Task, names: tuple[str, ...], model: Manifest, inputs: Inputs, scoring: Scoring, run: Run
) -> Task:
    starts, size = _of_one_size(inputs.with_targets()[:4], model, inputs)
    name, form, count = _mask_output([item_outputs(model, run(n)) for n in starts], model, size)
    pixels = np.zeros(2**16, int)
    first_seen: dict[int, int] = {}
    for index in inputs.with_targets():
        heartbeat()
        counts = np.bincount(inputs.target(index).ravel())
        pixels[: len(counts)] += counts
        for value in np.flatnonzero(counts).tolist():
            first_seen.setdefault(value, index)
    ignored = task.ignore_class if scoring.ignore_class is None else scoring.ignore_class
    top = max(first_seen)
    numbering, notes = list(range(top + 1)), []
    listed = names != model.labels
    if names and count and len(names) != count:
        if listed and form in ("chw", "hwc"):
            raise UsageError(
                f"--classes lists {len(names)} classes, but the model has {count}. "
                "List one for each, the background too, in the order of its outputs"
            )
        names = ()
    values = sorted(set(first_seen) - {ignored})
    if model.reduces_labels and scoring.ignore_class is None:
        numbering = [-1 if value == ignored else value - 1 for value in numbering]
        first_seen.pop(0, None)
        notes.append("as in its training, a mask's 0 is ignored, and its 1 is the model's class 0")
    elif set(first_seen) <= {0, _WHITE} and top and scoring.ignore_class is None:
        ignored, numbering[_WHITE] = None, 1
        notes.append("the masks are black and white, so white is class 1, and nothing is ignored")
    elif values and (match := match_mask_values(task.classes, values, names, listed)):
        numbering[: len(match.numbering)] = match.numbering[: top + 1]
        notes += match.notes
    elif ignored == 0 and (count == top or model.reduces_labels):
        numbering = [value - 1 for value in numbering]
        notes.append("the model has no class for the ignored 0, so a mask's 1 is its class 0")
    scored = sorted(set(first_seen) - {ignored})
    if not scored:
        raise UsageError(f"every pixel of the masks is {ignored}, the ignored class")
    if count and numbering[scored[-1]] >= count:
        raise UsageError(
            f"the mask of {inputs.names()[first_seen[scored[-1]]]} has the class {scored[-1]}, but "
            f"the model has {count} classes, counted from 0. If it marks pixels to leave out, give "
            f"--ignore-class {scored[-1]}"
        )
    return replace(
        task,
        outputs=(name,),
        classes=names or (task.classes if count in (None, len(task.classes)) else ()),
        head=form,
        ignore_class=ignored,
        label_classes=() if numbering == list(range(top + 1)) else tuple(numbering),
        chance=float(pixels[scored].max() / pixels[scored].sum() / len(scored)),
        notes=tuple(notes),
    )


def _mask_output(
    items: Sequence[Outputs], model: Manifest, size: Size
) -> tuple[str, str, int | None]:
    """The first output that covers the input: its name, its form and its number of classes."""
    width, height = size
    layout = model.image_input.image_layout if model.image_input else None

    def covers(sides: Sequence[int]) -> bool:
        # Strides round each side up or down by a cell.
        slack = max(1, width / height)
        return len(sides) == 2 and abs(sides[0] * width / height - sides[1]) <= slack

    for name, array in items[0].items():
        sides = [side for side in array.shape if side != 1]
        if covers(sides):
            values = np.stack([each[name] for each in items])
            if values.dtype.kind != "f" or (values.min() >= 0 and not np.any(values % 1)):
                return name, "index", None
            return name, "probability" if 0 <= values.min() <= values.max() <= 1 else "logit", 2
        forms = {"chw": (array.shape[1:], 0), "hwc": (array.shape[:2], 2)}
        for form in sorted(forms, key=lambda each: each != layout):
            if array.ndim == 3 and covers(forms[form][0]):
                return name, form, array.shape[forms[form][1]]
    raise UsageError(
        f"the labels are masks, but no output ({heads.shapes_of(items[0])}) is a map of classes "
        "over the input. Check --labels, or score it with --metric module:function"
    )
