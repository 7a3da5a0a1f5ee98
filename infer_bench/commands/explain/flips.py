"""The inputs on which a cell's answer differs from the reference's."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from infer_bench.commands.explain.layer_errors import Item
from infer_bench.core.drift import snr_db, worst_db
from infer_bench.core.manifest import Manifest, Output
from infer_bench.data.outputs import read_calls
from infer_bench.standalone.task_runner.answers import class_name
from infer_bench.tasks.drift import Comparison, class_table

Arrays = Sequence[np.ndarray]
EXACT_DB = 100
_WORST_ITEMS = 20


def item_pairs(model: Manifest, reference: Path, actual: Path) -> Iterator[tuple[Arrays, Arrays]]:
    """Each item's outputs, as a batch of one: the reference's and the cell's."""

    def each_item(file: Path) -> Iterator[Arrays]:
        for call in read_calls(file, len(model.outputs)):
            if model.per_item:
                yield from ([rows[n : n + 1] for rows in call] for n in range(len(call[0])))
            else:
                yield call

    return zip(each_item(reference), each_item(actual), strict=False)  # a batch may be filled up


def flipped(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]],
    output: Output,
    names: Sequence[str],
    labels: np.ndarray,
    classes: Sequence[str],
) -> list[Item]:
    """`pairs` are each item's `output`: the reference's and the cell's. The clearest is first."""
    found = []
    for name, label, (expected, actual) in zip(names, labels, pairs, strict=False):
        if output.form == "index":
            wanted, got, margin = int(expected.item()), int(actual.item()), None
            same = wanted == got
        else:
            scores = class_table(output, expected, 1)[0].astype("f8")
            wanted, got = int(scores.argmax()), int(class_table(output, actual, 1).argmax())
            margin = float(scores[wanted] - scores[got])
            same = wanted == got or bool(np.isclose(scores[got], scores[wanted], 1e-6, 0))
        if not same:
            item = Item(
                name,
                snr_db(expected.ravel().astype("f8"), actual.ravel()),
                reference=class_name(classes, wanted),
                answer=class_name(classes, got),
                label=class_name(classes, label) if label >= 0 else None,
                margin=margin,
            )
            found.append(item)
    return sorted(found, key=lambda item: -(item.margin or 0))


def by_drift(
    pairs: Iterable[tuple[Arrays, Arrays]], names: Sequence[str], outputs: Sequence[Output]
) -> list[Item]:
    """The worst come first, and those that hardly drift are left out."""
    figures = [item_snr_db(outputs, expected, actual) for expected, actual in pairs]
    ranked = sorted(zip(names, figures, strict=False), key=lambda each: each[1])
    return [Item(name, db) for name, db in ranked[:_WORST_ITEMS] if db < EXACT_DB]


def item_snr_db(outputs: Sequence[Output], expected: Arrays, actual: Arrays) -> float:
    comparison = Comparison(outputs, True, False)
    comparison.add(expected, actual, np.array([-1]))
    return worst_db(comparison.result())
