"""The output check on arrays, without a runtime."""

from types import SimpleNamespace

import numpy as np

from infer_bench.analysis import status
from infer_bench.core.cell import Cell
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared
from infer_bench.tasks.drift import Comparison


def drift_of(outputs, calls, per_item=True, labels=None):
    """`calls` holds pairs of the reference's outputs and the cell's."""
    comparison = Comparison(outputs, per_item, labelled=labels is not None)
    for expected, actual in calls:
        unlabelled = np.full(len(expected[0]) if per_item else 1, -1)
        comparison.add(expected, actual, unlabelled if labels is None else np.array(labels))
    return comparison.result()


def judged(outputs, calls, precision="int8", per_item=True, work=None, task=None, metric=None):
    """The status and the reason."""
    manifest = Manifest((), tuple(outputs), 0, 0, "trained")
    model = ModelRecord("m", "", manifest, "", Prepared("user", 1, 0), "", task=task)
    check = SimpleNamespace(
        drift=drift_of(outputs, calls, per_item),
        metric=metric,
        evidence=Evidence("cpu", work or (Work("cpu", precision, 1),)),
    )
    return status.status_of(Cell("m", "ort", "cpu", Precision(precision), 1, 1), model, check)
