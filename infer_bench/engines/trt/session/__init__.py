"""A TensorRT session. It needs no infer-bench: a sweep times it, and `--deploy` copies it.

The session is in plan.py. A plan suits one GPU model and one TensorRT version.
"""

from pathlib import Path
from typing import Any

PLAN_FILE = "model.engine"


def requirements(deployment: dict[str, Any]) -> list[str]:
    binding = "pycuda" if deployment["settings"]["cuda_binding"] == "pycuda" else "cuda-bindings"
    return [f"tensorrt=={deployment['version']}  # on a Jetson, keep JetPack's own", binding]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        from .gpu import open_gpu
        from .plan import PlanSession

        gpu = open_gpu(deployment["device"], deployment["settings"]["cuda_binding"])
        self.lane = PlanSession(folder, deployment, gpu).lane
