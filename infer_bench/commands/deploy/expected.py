"""The worker task that gives a self-test its outputs, from the session that the sweep timed."""

from pathlib import Path

import numpy as np

from infer_bench import engines
from infer_bench.engines.base import Job


def record(
    engine: str, job: Job, artifact: Path, version: str | None, inputs: Path, out: Path
) -> bool:
    """False if the runtime here is no longer the measured one."""
    loader = engines.create(engine)
    if loader.probe(job.target).version != version:
        return False
    with np.load(inputs) as stored:
        feed = {spec.name: stored[f"arr_{n}"] for n, spec in enumerate(job.model.inputs)}
    session = loader.load(job, artifact)
    np.savez(out, *session(feed))
    return True
