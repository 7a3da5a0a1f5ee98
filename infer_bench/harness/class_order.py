"""The order of two classes, which is tested on the labels where it was only assumed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from infer_bench.core.artifact import Artifact
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.serialization import from_plain
from infer_bench.core.task import TaskKind
from infer_bench.data.classes import order_is_assumed
from infer_bench.data.inputs import EVALUATION
from infer_bench.harness.context import Context
from infer_bench.measure import reference
from infer_bench.store.cache import MODELS


def in_the_models_order(
    context: Context,
    model: Manifest,
    exported: Artifact,
    part: str,
    prepare: Callable[[str, Manifest], Artifact],
) -> Artifact:
    """The part's inputs, with their labels swapped if the reference shows that they must be."""
    inputs = prepare(part, model)
    data: Prepared = from_plain(Prepared, inputs.details)
    of_two = data.kind == TaskKind.CLASSIFICATION and len(data.classes) == 2
    if not of_two or not order_is_assumed(data.classes, model.labels, context.request.data.classes):
        return inputs
    evaluated = inputs if part == EVALUATION else prepare(EVALUATION, model)

    def test(_: Path) -> bool:
        return context.helper.call(reference.has_swapped, model, exported.folder, evaluated.folder)

    key = {"model": exported.hash, "inputs": evaluated.hash}
    if not context.cache.get(MODELS, "class-order", key, test).details:
        return inputs
    first, second = order = data.classes[::-1]
    inputs = prepare(part, replace(model, labels=order))
    data = from_plain(Prepared, inputs.details)
    note = (
        f"in the order {second}, {first} the reference scores far below chance, so the classes "
        f"were swapped: 0 is '{first}', and 1 is '{second}'. To set the order, give --classes"
    )
    return replace(inputs, details=replace(data, notes=(note, *data.notes)))
