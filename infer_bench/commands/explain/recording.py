"""The worker task that builds a graph with an engine, and keeps what it gives for a few calls."""

from pathlib import Path

import numpy as np

from infer_bench import engines
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call
from infer_bench.measure.bench import Loadable


def record(cell: Loadable, starts: tuple[int, ...], file: Path) -> None:
    """The artifact's folder is still empty."""
    job, folder = cell.job, cell.artifact
    runtime, items = engines.create(cell.engine), Inputs(cell.inputs, job.model.inputs)
    runtime.build(job, folder)
    session = runtime.load(job, folder)
    with file.open("wb") as stream:
        for start in starts:
            append_call(
                stream, [np.asarray(each) for each in session(items.batch(start, job.batch))]
            )
