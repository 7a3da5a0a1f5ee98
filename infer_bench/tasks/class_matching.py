"""The names of a model's classes, and which of them each class of the labels is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import Task
from infer_bench.data.class_lists import read_classes
from infer_bench.data.classes import ClassNames, by_name, class_names
from infer_bench.data.collection import some_of
from infer_bench.standalone.text_runner.cells import fold

_SYNONYM_SHARE = 0.1  # the share of a list that may have other words, as `sofa` is for `couch`
_BACKGROUND = r"back ?ground|bg|unlabell?ed|void"
_MOST_SEARCHED = 50  # names whose nearest is looked for, which takes a pass over all classes


@dataclass(frozen=True)
class Match:
    numbering: list[int]  # the model's class for each of the labels'; -1 if unused and unknown
    notes: tuple[str, ...] = ()


def match_classes(
    labels: Sequence[str], used: Sequence[int], names: Sequence[str], listed: bool
) -> Match:
    """Match by name, or by position if no name contradicts it. `listed` names are --classes'."""
    known = ClassNames(names)
    wanted = [labels[index] for index in used]
    missing = known.lacking(wanted)
    if not missing:
        found = by_name(wanted, names) or {}
        return Match([found.get(label, next(iter(known.find(label)), -1)) for label in labels])
    if len(labels) == len(names) and _in_the_same_order(labels, known):
        pairs = [f"'{labels[n]}' is '{names[n]}'" for n in used if not known.find(labels[n])]
        note = (
            f"{len(pairs)} of the labels' classes have other names in the model, and were matched "
            f"by position: {some_of(pairs, 3)}. If that is wrong, give --classes"
        )
        return Match(list(range(len(labels))), (note,))
    if listed:
        raise UsageError(
            f"--classes lacks {known.with_hints(missing)}, which the labels have. "
            "Spell each class the same in both"
        )
    raise UsageError(
        f"the model has no class called {known.with_hints(missing)}, as the labels have. "
        "List its classes in order, as the labels spell them, in --classes FILE"
    )


def _in_the_same_order(labels: Sequence[str], known: ClassNames) -> bool:
    found = [known.find(label) for label in labels]
    if any(places and index not in places for index, places in enumerate(found)):
        return False
    unmatched = [index for index, places in enumerate(found) if not places]
    nearest = {index: known.nearest(labels[index]) for index in unmatched[:_MOST_SEARCHED]}
    if max(1, _SYNONYM_SHARE * len(labels)) < len(unmatched) < len(labels):
        return all(at == index for index, at in nearest.items())
    # One that looks like the name in another unmatched label's place may have swapped with it.
    return all(at is None or at == index or found[at] for index, at in nearest.items())


def match_mask_values(
    labels: Sequence[str], values: Sequence[int], names: Sequence[str], listed: bool
) -> Match | None:
    """The model's class for each value of the masks, or None if `labels` do not name them."""
    if not labels or not names or max(values) > len(labels):
        return None
    if len(labels) != len(names) and len(ClassNames(names).lacking(labels)) == len(labels):
        return None
    # A list made for boxes has no background, and masks then count its classes from 1.
    spare = ClassNames(labels).lacking(names)
    background = [name for name in spare if re.fullmatch(_BACKGROUND, fold(name))]
    if background and not re.fullmatch(_BACKGROUND, fold(labels[0])):
        labels = [background[0], *labels]
    elif max(values) == len(labels):
        if 0 in values and len(spare) != 1:
            return None
        labels = [spare[0] if len(spare) == 1 else "", *labels]
    return match_classes(labels, values, names, listed)


def names_of_classes(model: Manifest, task: Task | None, class_list: Path | None) -> list[str]:
    """The names, by the model's class index. The list is empty if nothing names them."""
    if task and any(task.classes):
        return [task.class_name(index) for index in range(len(task.classes))]
    output = model.class_output
    if not output:
        return []
    if output.form == "index" and not output.index_of:
        return read_classes(class_list) if class_list else list(model.labels)
    return class_names(output.width or output.index_of or 2, model.labels, class_list)
