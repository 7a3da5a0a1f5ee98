"""Labels that are quantities to predict, and not classes."""

import math
import re
from collections.abc import Sequence

import numpy as np

from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import TaskKind
from infer_bench.data.classes import ClassMismatch
from infer_bench.data.collection import Annotations, Label, Quantities

_THOUSANDS_OR_DECIMALS = r"[-+]?[1-9]\d{0,2},\d{3}"


def targets_of(
    labels: Sequence[Label], names: Sequence[str], model: Manifest, asked: bool
) -> Annotations | None:
    """Return None if the labels are classes. With `asked`, --metric calls for a regression."""
    if any(isinstance(label, Quantities) for label in labels):
        if not asked and any(output.kind == "classes" for output in model.outputs):
            raise UsageError(
                "the labels have several values for each sample. Save one class for each, or a "
                "0 or 1 for each class. If the values are to be predicted, give --metric mae"
            )
        rows = [label.values if isinstance(label, Quantities) else None for label in labels]
    else:
        numbers = numbers_of(labels, names, strictly=False)
        if not numbers or not (
            asked or _are_quantities({n for n in numbers if n is not None}, model)
        ):
            return None
        numbers_of(labels, names, strictly=True)
        rows = [None if number is None else (number,) for number in numbers]

    def read(index: int) -> np.ndarray | None:
        row = rows[index]
        return np.array(row, "f8") if row and all(map(math.isfinite, row)) else None

    return Annotations(TaskKind.REGRESSION, read)


def numbers_of(
    labels: Sequence[Label], names: Sequence[str], strictly: bool
) -> list[float | None] | None:
    """Each label as a number, or None if most are none. `strictly`, any other is an error."""
    written = {label for label in labels if isinstance(label, str)}
    numbers = {text: value for text in written if (value := number_in(text)) is not None}
    if len(numbers) <= len(written) / 2:
        return None
    if strictly:
        _check_all_read(labels, names, numbers)
    found = (numbers.get(label) if isinstance(label, str) else None for label in labels)
    return [each if each is not None and math.isfinite(each) else None for each in found]


def number_in(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _are_quantities(values: set[float], model: Manifest) -> bool:
    """Two values may stand for the classes of one logit, and whole ones for any classifier's."""
    output, whole = model.class_output, all(value.is_integer() for value in values)
    if not output or len(values) <= 2:
        return False
    if whole:
        return output.form == "logit"
    if output.width and len(values) <= output.width:  # such as the grades 0.5, 1 and 1.5
        return False
    if not any(each.names_a_class for each in model.outputs):
        raise ClassMismatch("the labels are quantities, but no output is one number for each item")
    return True


def _check_all_read(
    labels: Sequence[Label], names: Sequence[str], numbers: dict[str, float]
) -> None:
    with_commas = [text for text in numbers if "," in text]
    ambiguous = all(re.fullmatch(_THOUSANDS_OR_DECIMALS, text) for text in with_commas)
    for name, label in zip(names, labels, strict=True):
        if label is None:
            continue
        if not isinstance(label, str) or label not in numbers:
            raise UsageError(
                f"the labels are numbers, but that of {name} is {label!r}. Write one number, "
                "with no unit and no mark between thousands, or leave it empty"
            )
        if ambiguous and "," in label:
            raise UsageError(
                f"the label of {name} is '{label}', whose comma could mark decimals or thousands. "
                "Write the labels with a decimal point, and no mark between thousands"
            )
