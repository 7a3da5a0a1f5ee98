"""The nodes that TensorRT is likely to refuse, by the parser of TensorRT for RTX.

That parser needs no GPU, and is built from the same source as TensorRT's own.
"""

from importlib.util import find_spec
from pathlib import Path

from infer_bench.core.errors import one_line
from infer_bench.engines.trt.session import RTX, use_library

# TensorRT has these, as plug-ins or layers that TensorRT for RTX leaves out.
_ONLY_IN_TENSORRT = ("NonZero", "RoiAlign", "ScatterElements", "DeformConv")


def likely_refusals(graph: Path) -> list[str]:
    """The list is empty where TensorRT for RTX is not installed."""
    if not find_spec(RTX):
        return []
    use_library(RTX)
    from infer_bench.engines.trt.builder import create_builder
    from infer_bench.engines.trt.session.library import any_trt, error_log

    builder = create_builder()
    network = builder.create_network(0)
    parser = any_trt.OnnxParser(network, error_log())
    parser.parse_from_file(str(graph))
    found = []
    for error in map(parser.get_error, range(parser.num_errors)):
        operator, why = error.node_operator(), error.desc().rpartition(": ")[2]
        if operator and operator not in _ONLY_IN_TENSORRT and not operator.endswith("_TRT"):
            why = "it has no such operator" if why == "false" else one_line(why, 150).rstrip(".")
            found.append(f"node '{error.node_name()}' ({operator}): {why}")
    return found
