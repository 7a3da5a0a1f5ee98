"""Tasks that the coordinator sends to a worker. Each imports ONNX only when it runs."""

from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.quantize.rescue_aim import Aim, Findings
from infer_bench.quantize.rescue_items import Steering


@dataclass(frozen=True)
class RescueJob:
    graph: Path
    model: Manifest
    plain: Path  # the INT8 graph that missed the aim
    recipe: str
    native: bool  # whether this CPU has kernels for the recipe. If not, Q/DQ nodes run as written
    calibration: Path  # all of these items calibrate, as in a sweep, and some of them steer
    steering: Steering
    aim: Aim
    threads: int
    budget_s: float
    scratch: Path


def search(job: RescueJob) -> Findings | None:
    from infer_bench.quantize.rescue_search import search

    return search(job)
