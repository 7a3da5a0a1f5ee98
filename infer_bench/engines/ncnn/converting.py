"""From ONNX to ncnn's files, by the program in the pnnx package."""

import importlib.util
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.engines.ncnn import rewriting
from infer_bench.engines.ncnn.session import PARAM_FILE, PORTS_FILE, WEIGHTS_FILE, Network
from infer_bench.models import graphs, signature
from infer_bench.models.ort_session import plain_session

_FIX = "Use another engine, or export the model with other operators"
# pnnx may crash without a word. Operators other than these are then the likely cause.
_COMMON = """Add AveragePool BatchNormalization Clip Concat Constant Conv ConvTranspose Div Flatten
Gemm GlobalAveragePool HardSigmoid HardSwish Identity LeakyRelu MatMul MaxPool Mul Pad ReduceMean
Relu Reshape Resize Shape Sigmoid Slice Softmax Split Squeeze Sub Tanh Transpose Unsqueeze"""
_NO_BATCH_AXIS = 233  # in the example script that pnnx writes


def convert(source: Path, model: Manifest, folder: Path) -> None:
    if model.own_precision != Precision.FP32:
        raise Unsupported(
            f"the file is already {model.stored_as}, and ncnn's converter takes FP32. "
            "Give the FP32 original"
        )
    items, graph = model.fixed_batch or 1, graphs.read(source)
    signature.declare(graph.graph, model.inputs, items)
    graph.graph.ClearField("value_info")
    rewriting.feed_as_floats(graph.graph)
    rewriting.pool_strided_slices(graph)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        feed = {
            value.name: np.zeros(spec.shape_at(items), signature.dtype_of(value))
            for spec, value in zip(model.inputs, graph.graph.input, strict=True)
        }
        # ncnn drops and adds axes, so the outputs' shapes must come from the graph.
        results = plain_session(graphs.write(graph, scratch)).run(None, feed)
        _check_layers(scratch, _run_pnnx(scratch, graph.graph))
        example = (scratch / "model_ncnn.py").read_text(encoding="utf-8")
        for file in (PARAM_FILE, WEIGHTS_FILE):
            shutil.move(scratch / file, folder / file)
    ports = _ports(graph.graph, model, items, results, example)
    (folder / PORTS_FILE).write_text(json.dumps(ports), encoding="utf-8")
    try:
        Network(folder, threads=1, fp16=False).run(feed)
    except (RuntimeError, ValueError) as error:
        why = one_line(error, 200)
        raise Unsupported(f"ncnn cannot run what its converter made ({why}). {_FIX}") from error


def _run_pnnx(scratch: Path, graph: onnx.GraphProto) -> str:
    """The package itself is not imported, since it would import PyTorch."""
    spec = importlib.util.find_spec("pnnx")
    assert spec and spec.origin
    program = shutil.which("pnnx", path=Path(spec.origin).parent)
    ended = subprocess.run(
        [program or "pnnx", "model.onnx", "fp16=0"],
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if ended.returncode or not (scratch / PARAM_FILE).exists():
        last = one_line(ended.stdout.strip().rpartition("\n")[2].strip("# "), 200)
        rare = sorted({node.op_type for node in graph.node} - {*_COMMON.split()})
        suspects = f", perhaps for {', '.join(rare[:8])}" if rare else ""
        raise Unsupported(f"ncnn's converter, pnnx, failed ({last}){suspects}. {_FIX}")
    return ended.stdout


def _check_layers(scratch: Path, log: str) -> None:
    """pnnx reports success whatever it leaves out. The file then fails to load, or is wrong."""
    import ncnn

    lines = (scratch / PARAM_FILE).read_text(encoding="utf-8", errors="replace").splitlines()[2:]
    kinds = dict.fromkeys(line.split()[0] for line in lines)
    if lacking := [kind for kind in kinds if ncnn.layer_to_index(kind) < 0]:
        named = [kind for kind in lacking if kind != "pnnx.Expression"] or ["such arithmetic"]
        raise Unsupported(f"ncnn has no {', '.join(named)}. {_FIX}")
    if refused := re.search(
        r"^.*(unsupported|not supported).*", log.partition("pass_ncnn")[2], re.M
    ):
        raise Unsupported(f"ncnn's converter, pnnx, says: {one_line(refused[0], 200)}. {_FIX}")
    if dropped := re.search(r"^ignore (\S+) \S+ param (\w+)", log, re.M):
        raise Unsupported(f"ncnn's {dropped[1]} has no setting '{dropped[2]}'. {_FIX}")


def _ports(
    graph: onnx.GraphProto, model: Manifest, items: int, results: list[np.ndarray], example: str
) -> dict[str, Any]:
    """See session.Network. pnnx says only in its example which axis it took for each batch."""
    found = re.findall(r"\b((?:in|out)\d+)\.numpy\(\)?,? ?batch_index=(\d+)", example)
    axes = {blob: int(axis) for blob, axis in found if int(axis) != _NO_BATCH_AXIS}

    def port(blob: str, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
        axis = axes.get(blob)
        apart = axis if axis is not None and shape[axis] > 1 else None
        return {"blob": blob, "shape": shape, "dtype": dtype, "apart": apart}

    inputs = []
    for number, (spec, value) in enumerate(zip(model.inputs, graph.input, strict=True)):
        blob, shape = f"in{number}", spec.shape_at(items)
        is_float = np.dtype(signature.dtype_of(value)).kind == "f"
        own = port(blob, shape, "float32" if is_float else "int32")
        if blob in axes and own["apart"] is None:
            shape = shape[: axes[blob]] + shape[axes[blob] + 1 :]
        inputs.append(
            own | {"name": spec.name, "batch_axis": spec.batch_axis, "shape": shape or (1,)}
        )
    outputs = [port(f"out{n}", each.shape, each.dtype.name) for n, each in enumerate(results)]
    return {"items": items, "inputs": inputs, "outputs": outputs}
