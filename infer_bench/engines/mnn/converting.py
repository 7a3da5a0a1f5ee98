"""An ONNX graph through MNN's converter."""

import bisect
import json
import tempfile
from pathlib import Path

import onnx

from infer_bench.core.errors import Unsupported
from infer_bench.engines.mnn import tools
from infer_bench.engines.mnn.int8 import take_out_scales
from infer_bench.engines.mnn.session import ABOUT_FILE, MODEL_FILE, MODULE, SESSION
from infer_bench.models import graphs, signature

_FLAGS = (
    "--useGeluApproximation=0",  # left alone, it puts the tanh formula in place of the exact one
    "--useOriginRNNImpl",  # left alone, it makes a loop of an LSTM, and crashes on PyTorch's
)
_SPILL_FILE = ".__convert_external_data.bin"


def convert(source: Path, folder: Path) -> None:
    graph, file = graphs.read_structure(source).graph, folder / MODEL_FILE
    types = {output.name: _dtype(output) for output in graph.output}
    is_quantised = any(node.op_type in graphs.ROUNDING for node in graph.node)
    del graph  # a large model must not be held twice
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        source, flags = _with_table(source, scratch) if is_quantised else (source, [])
        outcome = _run(source, file, scratch, *flags)
        if outcome.status or not file.exists():
            raise outcome.refusal("convert", _culprit(source, scratch) if outcome.crashed else None)
    api = MODULE if "has subgraphs" in outcome.output else SESSION
    (folder / ABOUT_FILE).write_text(json.dumps({"api": api, "output_types": types}))


def _run(source: Path, file: Path, scratch: Path, *flags: str) -> tools.Outcome:
    files = ("-f", "ONNX", "--modelFile", source, "--MNNModel", file)
    return tools.run("convert", *files, *_FLAGS, *flags, scratch=scratch)


def _dtype(output: onnx.ValueInfoProto) -> str:
    """MNN narrows integers to 32 bits and widens booleans, and its file keeps no trace of that."""
    element = output.type.tensor_type.elem_type
    if element in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise Unsupported(f"MNN gives only arrays of numbers, and '{output.name}' is not one")
    return signature.dtype_of(output)


def _with_table(source: Path, scratch: Path) -> tuple[Path, list[str]]:
    model, table = graphs.read(source), scratch / "scales.json"
    table.write_text(json.dumps(take_out_scales(model.graph)))
    # A folder in its place keeps large matrices in memory, the only place where they are rounded.
    (scratch / _SPILL_FILE).mkdir()
    return graphs.write(model, scratch, "floats.onnx"), [f"--compressionParamsFile={table}"]


def _culprit(source: Path, scratch: Path) -> str | None:
    """A crash names nothing, so find the shortest start of the graph that causes one."""
    operators = [node.op_type for node in graphs.read_structure(source).graph.node]

    def crashes(last: int) -> bool:
        model = graphs.read(source)
        graph = model.graph
        del graph.node[last + 1 :], graph.output[:]
        for name in sorted(graphs.makers(graph).keys() - graphs.readers(graph).keys() - {""}):
            graph.output.add(name=name)
        graphs.drop_unread(graph)
        return _run(graphs.write(model, scratch), scratch / MODEL_FILE, scratch).crashed

    first = bisect.bisect_left(range(len(operators)), True, key=crashes)
    if first == len(operators):
        return None
    # The fault may be the earlier one's, since a shape is worked out only when it is needed.
    return " or ".join(dict.fromkeys(operators[max(first - 1, 0) : first + 1]))
