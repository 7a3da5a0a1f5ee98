"""From labels as the user wrote them to the positions of a model's outputs."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.data.cells import fold
from infer_bench.data.class_lists import read_class_list, read_classes
from infer_bench.data.collection import some_of
from infer_bench.data.shipped import shipped_file

_WORDNET_ID = r"n\d{8}"


class NoFit(Exception):
    """The labels are not this model's classes."""


def imagenet_ids() -> tuple[str, ...]:
    return tuple(shipped_file("timm", "data/_info/imagenet_synsets.txt").read_text().split())


def class_names(width: int, model_classes: Sequence[str], class_list: Path | None) -> list[str]:
    """For people to read, in the order of the outputs. Empty if nothing names them."""
    names = read_classes(class_list, width) if class_list else list(model_classes)
    if len(names) != width:
        return []
    if any(re.fullmatch(_WORDNET_ID, name) for name in names):
        with contextlib.suppress(InferBenchError, OSError):  # a board may have no timm
            lines = shipped_file("timm", "data/_info/imagenet_synset_to_lemma.txt").read_text()
            words = dict(line.split("\t", 1) for line in lines.splitlines())
            return [words.get(name, name).partition(",")[0] for name in names]
    return [re.sub(rf"^{_WORDNET_ID} ", "", name) for name in names]


def class_indices(
    labels: Sequence[str], width: int, model_classes: Sequence[str], class_list: Path | None
) -> tuple[dict[str, int], list[str]]:
    """Each distinct label's output position, and notes on what had to be assumed."""
    if class_list:
        read = read_class_list(class_list, width)
        listed = read.names
        if len(listed) != width:
            raise UsageError(
                f"{class_list} lists {len(listed)} classes ({some_of(listed, 3)}), but the model "
                f"has {width} outputs. List one class for each, with no title above them"
            )
        if found := by_name(labels, listed) or _by_number(labels, width, read.first_number):
            return found, []
        if found := _by_number(labels, width):
            return found, [f"{class_list} counts from 1, but the labels were counted from 0"]
        missing = [label for label in labels if not by_name([label], listed)]
        raise UsageError(f"{class_list} lacks the classes {some_of(missing)}, which the data has")
    if found := by_name(labels, model_classes):
        return found, []
    if width in (1000, 1001) and any(re.match(_WORDNET_ID, fold(label)) for label in labels):
        # TensorFlow's ImageNet models put a background class first.
        if found := by_name(labels, ("background",) * (width - 1000) + imagenet_ids()):
            return found, []
    elif found := _by_number(labels, width):
        as_text = sorted(found, key=found.__getitem__) != sorted(labels) and len(labels) == width
        note = (
            "numbers were taken as class indices; if training sorted them as text, give --classes"
        )
        return found, [note] if as_text else []
    if not model_classes and (found := _in_sorted_order(labels, width)):
        by_position = {position: label for label, position in found.items()}
        order = [by_position[position] for position in range(width)]
        return found, [
            f"classes were numbered in sorted order, as torchvision does ({some_of(order)}). "
            "If training had another order, give --classes"
        ]
    named = f" ({some_of(model_classes, 3)})" if model_classes else ""
    raise NoFit(
        f"the data's {len(labels)} classes ({some_of(sorted(labels), 3)}) cannot be matched to the "
        f"model's {width} outputs{named}. Give their order with --classes FILE"
    )


def by_name(labels: Sequence[str], classes: Sequence[str]) -> dict[str, int] | None:
    """Each label by its closest spelling, so that `A` and `a` may be two classes."""
    positions: list[dict[str, list[int]]] = [{} for _ in _spellings("")]
    for index, name in enumerate(classes):
        for known, spelling in zip(positions, _spellings(name), strict=True):
            known.setdefault(spelling, []).append(index)
    found = {}
    for label in labels:
        pairs = zip(positions, _spellings(label), strict=True)
        if not (fitting := next((known[each] for known, each in pairs if each in known), None)):
            return None
        found[label] = fitting
    for label, fitting in found.items():
        if len(fitting) > 1:
            alike = some_of([classes[index] for index in fitting])
            raise UsageError(
                f"the class list has '{label}' twice ({alike}). Label the data by class index"
            )
    return {label: fitting[0] for label, fitting in found.items()}


def _spellings(name: str) -> tuple[str, ...]:
    """From the closest to the loosest. `n01440764 tench, Tinca tinca` is n01440764, and tench."""
    folded = fold(name)
    wordnet = re.match(rf"{_WORDNET_ID}\b", folded)
    words = folded[wordnet.end() :].strip(" ,:") if wordnet else folded
    first = words.partition(",")[0].rstrip(".")
    return _composed(name), wordnet[0] if wordnet else folded, first or folded


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _in_sorted_order(labels: Sequence[str], width: int) -> dict[str, int] | None:
    # A Mac writes each accent apart from its letter. If all are so, training sorted them so.
    apart = all(unicodedata.is_normalized("NFD", label) for label in labels)
    spelt = {label: label if apart else _composed(label) for label in labels}
    order = sorted(set(spelt.values()))
    # `A` beside `a` makes two classes only where it is the rule. One `Cat` among `cat` is a slip.
    alike = len(order) - len({*map(fold, order)})
    if len(order) == width and (not alike or alike > 1 or all(len(each) == 1 for each in order)):
        return {label: order.index(spelt[label]) for label in labels}
    order = list(dict.fromkeys(map(fold, sorted(spelt.values()))))
    if len(order) != width:
        return None
    if len({"".join(filter(str.isalpha, each)) for each in spelt.values()}) > width:
        order.sort()  # typed in mixed case, so case cannot have decided the order
    return {label: order.index(fold(label)) for label in labels}


def _by_number(labels: Sequence[str], width: int, first: int = 0) -> dict[str, int] | None:
    numbers = {label: int(fold(label)) - first for label in labels if fold(label).isdecimal()}
    fit = len(numbers) == len(labels) and all(0 <= number < width for number in numbers.values())
    return numbers if fit else None
