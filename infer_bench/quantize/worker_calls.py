"""Tasks that the coordinator sends to a worker. Each imports ONNX only when it runs."""

from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.quantize.rescue_aim import Aim, Findings
from infer_bench.quantize.rescue_items import Steering
from infer_bench.quantize.vendors import VendorRecipe


def convert(
    graph: Path, model: Manifest, recipe: str, calibration: Path | None, folder: Path
) -> None:
    from infer_bench.quantize import convert

    convert.convert(graph, model, recipe, calibration, folder)


def lower(graph: Path, opset: int, folder: Path) -> None:
    from infer_bench.models import graphs
    from infer_bench.quantize.lowering import lowered

    graphs.write(lowered(graphs.read(graph), opset), folder)


def convert_by_vendor(
    graph: Path, model: Manifest, recipe: VendorRecipe, calibration: Path, folder: Path
) -> dict[str, str]:
    from infer_bench.quantize.vendors import convert

    return convert.convert(graph, model, recipe, calibration, folder)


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
