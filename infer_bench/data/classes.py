"""From labels as the user wrote them to the positions of a model's outputs."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.data.collection import some_of
from infer_bench.data.shipped import shipped_file
from infer_bench.data.tables import fold, read_classes

_WORDNET_ID = r"n\d{8}"


class NoFit(Exception):
    """The labels are not this model's classes."""


def imagenet_ids() -> tuple[str, ...]:
    return tuple(shipped_file("timm", "data/_info/imagenet_synsets.txt").read_text().split())


def class_names(width: int, model_classes: Sequence[str], class_list: Path | None) -> list[str]:
    """For people to read, in the order of the outputs. Empty if nothing names them."""
    names = read_classes(class_list) if class_list else list(model_classes)
    if len(names) != width:
        return []
    if any(re.fullmatch(_WORDNET_ID, name) for name in names):
        with contextlib.suppress(InferBenchError, OSError):  # a board may have no timm
            lines = shipped_file("timm", "data/_info/imagenet_synset_to_lemma.txt").read_text()
            words = dict(line.split("\t", 1) for line in lines.splitlines())
            return [words.get(name, name).partition(",")[0] for name in names]
    return names


def class_indices(
    labels: Sequence[str], width: int, model_classes: Sequence[str], class_list: Path | None
) -> tuple[dict[str, int], list[str]]:
    """Each distinct label's output position, and notes on what had to be assumed."""
    if class_list:
        listed = read_classes(class_list)
        if len(listed) != width:
            raise UsageError(
                f"{class_list} lists {len(listed)} classes ({some_of(listed, 3)}), but the model "
                f"has {width} outputs. List one class for each, with no title above them"
            )
        if found := by_name(labels, listed) or _by_number(labels, width):
            return found, []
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
    if not model_classes and len({fold(label) for label in labels}) == width:
        order = list(dict.fromkeys(fold(label) for label in sorted(labels)))
        if len(labels) > width:  # typed in mixed case, so case cannot have decided the order
            order.sort()
        found = {label: order.index(fold(label)) for label in labels}
        return found, [
            f"classes were numbered in sorted order, as torchvision does ({some_of(order)}). "
            "If training had another order, give --classes"
        ]
    raise NoFit(
        f"the data's {len(labels)} classes ({some_of(sorted(labels), 3)}) cannot be matched to the "
        f"model's {width} outputs. Give their order with --classes FILE"
    )


def by_name(labels: Sequence[str], classes: Sequence[str]) -> dict[str, int] | None:
    def key(name: str) -> str:
        # `n01440764 tench` is the class n01440764.
        wordnet = re.match(rf"{_WORDNET_ID}\b", fold(name))
        return wordnet[0] if wordnet else fold(name)

    positions: dict[str, list[int]] = {}
    for index, name in enumerate(classes):
        positions.setdefault(key(name), []).append(index)
    if not all(key(label) in positions for label in labels):
        return None
    if twice := [label for label in labels if len(positions[key(label)]) > 1]:
        raise UsageError(f"the class list has '{twice[0]}' twice. Label the data by class index")
    return {label: positions[key(label)][0] for label in labels}


def _by_number(labels: Sequence[str], width: int) -> dict[str, int] | None:
    numbers = {label: int(fold(label)) for label in labels if fold(label).isdecimal()}
    return numbers if len(numbers) == len(labels) and max(numbers.values()) < width else None
