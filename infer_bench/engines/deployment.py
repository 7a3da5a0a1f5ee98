"""The plain data that configures an engine's runner, in a sweep and in deployment.json alike."""

from typing import Any

from infer_bench.core.serialization import to_plain
from infer_bench.engines.base import Job


def deployment_of(job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    inputs = [
        vars(spec) | {"call_shape": spec.shape_at(job.batch), "image_layout": spec.image_layout}
        for spec in job.model.inputs
    ]
    outputs = [dict(vars(spec)) for spec in job.model.outputs]
    for spec, port in zip([*inputs, *outputs], job.model.file_ports, strict=False):
        spec["name_in_file"] = port.name
    return {
        "device": job.target.device,
        "precision": job.target.precision,
        "batch": job.batch,
        "threads": job.threads,
        "lanes": job.lanes,
        "settings": settings,
        "inputs": to_plain(inputs),
        "outputs": to_plain(outputs),
    }
