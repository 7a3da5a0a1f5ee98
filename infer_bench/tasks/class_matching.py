"""The names of a model's classes, and which of them each class of the labels is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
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
_MISSPELT = 0.8  # the likeness from which two names may be one
_MOST_SEARCHED = 50  # names whose nearest is looked for, which takes a pass over all classes


@dataclass(frozen=True)
class Match:
    numbering: list[int]  # the model's class for each of the labels'; -1 if unused and unknown
    notes: tuple[str, ...] = ()


def match_classes(
    labels: Sequence[str],
    used: Sequence[int],
    names: Sequence[str],
    listed: bool,
    may_lack: bool = False,
) -> Match:
    """Match by name, or by position if no name contradicts it. `listed` names are --classes'.

    With `may_lack`, the model need have only some of the labels' classes.
    """
    known = ClassNames(names)
    wanted = [labels[index] for index in used]
    missing = known.lacking(wanted)
    if not missing:
        return Match(_by_name(labels, used, names))
    if len(labels) == len(names) and _in_the_same_order(labels, known):
        pairs = [f"'{labels[n]}' is '{names[n]}'" for n in used if not known.find(labels[n])]
        note = (
            f"{len(pairs)} of the labels' classes have other names in the model, and were matched "
            f"by position: {some_of(pairs, 3)}. If that is wrong, give --classes"
        )
        return Match(list(range(len(labels))), (note,))
    if may_lack and len(missing) < len(wanted) and _are_other_classes(missing, labels, names):
        scored = [label for label in wanted if known.find(label)]
        note = (
            f"it is scored on {len(scored)} of the labels' {len(wanted)} classes "
            f"({some_of(scored, 3)}), since it has none called {some_of(missing, 3)}"
        )
        return Match(_by_name(labels, used, names), (note,))
    if listed:
        raise UsageError(
            f"--classes lacks {known.with_hints(missing)}, which the labels have. "
            "Spell each class the same in both"
        )
    raise UsageError(
        f"the model has no class called {known.with_hints(missing)}, as the labels have. "
        "List its classes in order, as the labels spell them, in --classes FILE"
    )


def _by_name(labels: Sequence[str], used: Sequence[int], names: Sequence[str]) -> list[int]:
    """A name that both sides repeat stands for several classes, which match in their order."""
    ours, theirs, numbering = ClassNames(labels), ClassNames(names), []
    for index, label in enumerate(labels):
        twins, found = ours.find(label), theirs.find(label)
        if len(found) > 1 and len(found) != len(twins) and index in used:
            by_name([label], names)  # which names the fault
        numbering.append(found[twins.index(index)] if len(found) == len(twins) else [*found, -1][0])
    return numbering


def _are_other_classes(missing: Sequence[str], labels: Sequence[str], names: Sequence[str]) -> bool:
    """They are not if they could be the model's spare classes, misspelt or under other words."""
    spare = ClassNames(labels).lacking([name for name in names if name])
    spare = [name for name in spare if not re.fullmatch(_BACKGROUND, fold(name))]
    folded = [fold(name) for name in spare]
    near = (
        get_close_matches(fold(each), folded, 1, _MISSPELT) for each in missing[:_MOST_SEARCHED]
    )
    return len(spare) != len(ClassNames(names).lacking(labels)) and not any(near)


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
