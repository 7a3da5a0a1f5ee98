"""The inputs on which a cell's answer differs from the reference's."""

from collections.abc import Iterable, Sequence

import numpy as np

from infer_bench.commands.explain.layer_errors import Item
from infer_bench.core.drift import snr_db, worst_db
from infer_bench.core.manifest import Output
from infer_bench.tasks.drift import Comparison

Arrays = Sequence[np.ndarray]


def flipped(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]],
    names: Sequence[str],
    labels: np.ndarray,
    classes: Sequence[str],
) -> list[Item]:
    """`pairs` are each item's scores: the reference's and the cell's. The clearest comes first."""

    def called(index: int) -> str:
        return classes[index] if index < len(classes) else f"class {index}"

    found = []
    for name, label, (expected, actual) in zip(names, labels, pairs, strict=False):
        expected, actual = expected.ravel().astype("f8"), actual.ravel()
        wanted, got = int(expected.argmax()), int(actual.argmax())
        if wanted != got and not np.isclose(expected[got], expected[wanted], 1e-6, 0):
            truth = called(label) if label >= 0 else None
            margin = float(expected[wanted] - expected[got])
            answers = called(wanted), called(got), truth
            found.append(Item(name, snr_db(expected, actual), *answers, margin))
    return sorted(found, key=lambda item: -(item.margin or 0))


def by_drift(
    pairs: Iterable[tuple[Arrays, Arrays]], names: Sequence[str], outputs: Sequence[Output]
) -> list[Item]:
    """`pairs` are each item's outputs, as a batch of one. The worst comes first."""
    found = []
    for name, (expected, actual) in zip(names, pairs, strict=False):
        comparison = Comparison(outputs, True, False)
        comparison.add(expected, actual, np.array([-1]))
        found.append(Item(name, worst_db(comparison.result())))
    return sorted(found, key=lambda item: item.snr_db)
