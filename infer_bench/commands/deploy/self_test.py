"""The stored input of a deployment's self-test, and the outputs that it must give."""

import contextlib
import itertools
import platform
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench import engines
from infer_bench.commands.deploy import expected
from infer_bench.commands.deploy.measured import Measured
from infer_bench.core.errors import InferBenchError
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.tasks.floors import coarsest
from infer_bench.workers.worker import Worker

INPUTS_FILE, EXPECTED_FILE = "self_test_inputs.npz", "self_test_outputs.npz"
_SAME_ENGINE_DB = 15  # above the output check's floor; another CPU's kernels round differently
_ONE_BATCH_DB = 10  # below the SNR of all items, which one batch need not reach


def write(measured: Measured, folder: Path) -> dict[str, Any]:
    """Returns how the script is to judge the outputs."""
    manifest, batch = measured.model.manifest, measured.cell.batch
    if measured.evaluation:
        feed = Inputs(measured.evaluation.folder, manifest.inputs).batch(0, batch)
    else:
        feed = synthetic_batch(manifest.inputs, batch)
    np.savez(folder / INPUTS_FILE, *feed.values())
    floor = coarsest(measured.cell.precision, manifest.stored_precision).traits.snr_floor_db
    if _from_the_engine(measured, folder):
        against, snr_db = "the measured engine's output", floor + _SAME_ENGINE_DB
        return {"against": against, "snr_db": snr_db, "same_engine": True}
    if measured.evaluation and _from_the_reference(measured, folder):
        snr_db = min(floor, round((measured.row.snr_db or floor) - _ONE_BATCH_DB))
        return {"against": measured.model.reference, "snr_db": snr_db, "same_engine": False}
    raise InferBenchError(
        f"{measured.cell} cannot run here as it was measured, and its reference is not in "
        f"{measured.workdir}, so no self-test can be made. Give the sweep's --workdir"
    )


def _from_the_engine(measured: Measured, folder: Path) -> bool:
    machine, spec = measured.run.header.machine, measured.engine
    fetched = measured.artifact.folder.parent.parent == measured.run.folder != measured.workdir
    # Code is never taken from a stored run, which may be someone else's.
    names_code = spec.python or measured.model.manifest.import_paths
    if fetched or machine.architecture != platform.machine() or (names_code and measured.stored):
        return False
    threads = measured.cell.threads
    with contextlib.suppress(InferBenchError), Worker.spawn(spec.python, threads) as worker:
        return worker.call(
            expected.record,
            engine=engines.registry()[spec.name],
            job=measured.job(),
            artifact=measured.artifact.folder,
            version=measured.row.engine_version,
            inputs=folder / INPUTS_FILE,
            out=folder / EXPECTED_FILE,
        )
    return False


def _from_the_reference(measured: Measured, folder: Path) -> bool:
    manifest, batch = measured.model.manifest, measured.cell.batch
    singly = manifest.per_item and not manifest.batch_alters_outputs
    for reference in measured.references():
        size = reference.made_from["batch"]
        if size == batch or (size == 1 and singly):
            calls = read_calls(reference.folder / OUTPUTS_FILE, len(manifest.outputs))
            # Past the last item, the stored input starts again from the first.
            wanted = [*itertools.islice(itertools.cycle(calls), batch // size)]
            joined = wanted[0] if size == batch else map(np.concatenate, zip(*wanted, strict=True))
            np.savez(folder / EXPECTED_FILE, *joined)
            return True
    return False
