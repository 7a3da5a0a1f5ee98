"""Turns a collection's labels, as the user wrote them, into the model's classes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infer_bench.config.request import DataSpec
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Manifest, Output
from infer_bench.core.task import TaskKind
from infer_bench.data import regression
from infer_bench.data.class_lists import DATASET_CLASSES_FILE, read_classes
from infer_bench.data.classes import ClassMismatch, class_indices, class_names, dataset_indices
from infer_bench.data.collection import TEXTS, Annotations, Label, Quantities, some_of
from infer_bench.data.folders import is_annotations
from infer_bench.data.inputs import UNLABELLED
from infer_bench.data.selection import Selection
from infer_bench.data.tables import SEVERAL_IN_A_ROW, read_labels
from infer_bench.standalone.text_runner.cells import fold

# What may stand between an item's labels in one cell, tried in turn until the classes fit.
_BETWEEN_LABELS = (r"\s*[;|]\s*", None, r"\s*[;|,]\s*", r"[;|,\s]+")
_Written = list[tuple[str, ...] | None]


def label(selection: Selection, spec: DataSpec, model: Manifest, calibrating: bool) -> Annotations:
    """Notes go to the collection. Calibration needs no labels, so their faults are ignored."""
    collection = selection.collection
    if collection.annotations:
        return Annotations() if model.untrained else collection.annotations
    if model.problem == TaskKind.MULTI_LABEL:
        spec = replace(spec, several_labels=True)
    elif model.problem == TaskKind.REGRESSION:
        spec = replace(spec, quantities=True, classes=None)
    try:
        return _classes(selection, spec, model, [] if calibrating else collection.notes)
    except ClassMismatch as error:
        if not calibrating and not model.training_mode:  # that has a note of its own
            collection.notes.append(f"no accuracy, only drift: {error}")
    except UsageError:
        if not calibrating:
            raise
    return Annotations()


def labels_seen(selection: Selection, annotations: Annotations) -> tuple[str, ...] | None:
    """The names of the classes that the selected items have, or None if they are not known."""
    written = selection.collection.labels
    if not annotations.kind:  # as when they are too few to be matched to the model's classes
        labels = [written[index] for index in selection.indices] if written else []
        return tuple(sorted({label for label in labels if isinstance(label, str)})) or None
    if not annotations.classes:
        return None
    if annotations.indices is None:
        targets = (annotations.read(index) for index in selection.indices)
        boxes = annotations.kind == TaskKind.DETECTION
        found = [np.unique(t[:, 4] if boxes else t) for t in targets if t is not None]
        indices = {int(each) for classes in found for each in classes}
    else:
        indices = set(annotations.indices[selection.indices].tolist())
    return tuple(name for n, name in enumerate(annotations.classes) if n in indices) or None


def _classes(
    selection: Selection, spec: DataSpec, model: Manifest, notes: list[str]
) -> Annotations:
    collection, own = selection.collection, selection.origin == "user"
    labels, known = collection.labels, model.labels
    if spec.labels and own and not is_annotations(spec.labels) and not selection.apart:
        table = read_labels(spec.labels, collection.names, spec.several_labels)
        labels, known = table.labels, known or table.columns
        notes += table.notes
    output = model.class_output
    if not labels or model.untrained:
        return Annotations()
    if not output and model.random_outputs:
        raise ClassMismatch("the model does not give one answer for each input")
    may_be_quantities = own and not spec.classes and not spec.several_labels
    if may_be_quantities and (
        targets := regression.targets_of(labels, collection.names, model, spec.quantities)
    ):
        return targets
    if not output:
        raise ClassMismatch("the model's output is not class scores")
    class_list = spec.classes if own else None
    of_dataset = None  # a Dataset's list says what its labels mean, but the model's order holds
    if class_list and class_list.name == DATASET_CLASSES_FILE and model.labels:
        of_dataset, class_list = class_list, None
    width = _width(output, read_classes(class_list) if class_list else known, labels)
    if collection.class_count not in (None, width):
        raise ClassMismatch(f"the data has {collection.class_count} classes, the model {width}")
    if len(known) != width and known != model.labels:
        raise ClassMismatch(
            f"the labels have columns for {len(known)} classes, the model has {width}"
        )

    errors: list[Exception] = []
    for between in _BETWEEN_LABELS if output.width else (None,):
        written = [_split(each, between) for each in labels]
        distinct = list(dict.fromkeys(part for each in written for part in each or ()))
        try:
            if of_dataset:
                positions, assumed = dataset_indices(distinct, width, known, of_dataset)
            else:
                positions, assumed = class_indices(distinct, width, known, class_list)
            break
        except (ClassMismatch, UsageError) as error:
            errors.append(error)
    else:
        raise errors[0]
    notes += assumed
    by_position = {position: name for name, position in positions.items()}
    names = class_names(width, known, class_list) or [by_position.get(n, "") for n in range(width)]
    are_numbers = not of_dataset and all(fold(each).isdecimal() for each in distinct)
    if collection.kind == TEXTS and known and are_numbers:
        meanings = [f"{n} is '{names[n]}'" for n in sorted(set(positions.values()))]
        notes.append(f"the labels are numbers, and to the model {some_of(meanings, 3)}")
    odd = [n for n, each in enumerate(written) if each is not None and len(each) != 1]
    if odd and not spec.several_labels and output.width:
        _refuse_stray_labels(odd, written, collection.names)
    if spec.several_labels or odd:
        if not output.width:
            raise ClassMismatch("items have several labels, but the model names one class")
        return _several(written, positions, tuple(names))
    if output.form in ("probability", "logit"):
        notes.append(
            f"'{output.name}' is read as a {output.form}: over {output.cut} is '{names[1] or 1}'"
        )
    elif output.score:
        notes.append(
            f"the class is the model's own '{output.name}', where 1 is '{names[1] or 1}', and its "
            f"score is '{output.score}'"
        )
    if bare := [collection.names[i] for i in selection.indices if not written[i]]:
        notes.append(f"{len(bare)} items have no label, and count for drift only: {some_of(bare)}")
    indices = np.array([positions[each[0]] if each else UNLABELLED for each in written])
    return Annotations(TaskKind.CLASSIFICATION, classes=tuple(names), indices=indices)


def _refuse_stray_labels(odd: list[int], written: _Written, names: Sequence[str]) -> None:
    """A few items with no class or a second one would change the metric of them all."""
    labelled = sum(each is not None for each in written)
    if len(odd) < SEVERAL_IN_A_ROW * labelled:
        labels = some_of(written[odd[0]] or ("none",), 3)
        raise UsageError(
            f"{len(odd)} of {labelled} items have not one label, as {names[odd[0]]} ({labels}). "
            "Give each item one, or give --metric map if items may have several"
        )


def _several(written: _Written, positions: dict[str, int], names: tuple[str, ...]) -> Annotations:
    def read(index: int) -> np.ndarray | None:
        each = written[index]
        return None if each is None else np.unique(np.array([positions[n] for n in each], "i4"))

    return Annotations(TaskKind.MULTI_LABEL, read, names)


def _split(label: Label, between: str | None) -> tuple[str, ...] | None:
    if isinstance(label, Quantities):
        raise UsageError("the labels have several numbers for each sample, which are no classes")
    if not isinstance(label, str):
        return label
    if not between:
        return (label,)
    if label.startswith("[") and label.endswith("]"):  # as Python prints a list
        return tuple(filter(None, (part.strip("'\" ") for part in label[1:-1].split(","))))
    return tuple(filter(None, re.split(between, label)))


def _width(output: Output, listed: Sequence[str], labels: Sequence[Label]) -> int:
    if output.form in ("probability", "logit"):
        return 2
    if width := output.width or output.index_of or len(listed):
        return width
    distinct = {fold(each) for each in labels if isinstance(each, str)}
    numbers = [int(each) + 1 for each in distinct if each.isdecimal()]
    return max([len(distinct), *numbers])
