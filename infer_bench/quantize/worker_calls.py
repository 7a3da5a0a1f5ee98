"""Tasks that the coordinator sends to a worker. Each imports ONNX only when it runs."""

from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.quantize.rescue_aim import Aim, Findings
from infer_bench.quantize.rescue_items import Steering


def search(
    graph: Path,
    model: Manifest,
    plain: Path,
    recipe: str,
    native: bool,
    calibration: Path,
    steering: Steering,
    aim: Aim,
    threads: int,
    budget_s: float,
    scratch: Path,
) -> Findings | None:
    from infer_bench.quantize.rescue_search import search

    return search(
        graph, model, plain, recipe, native, calibration, steering, aim, threads, budget_s, scratch
    )
