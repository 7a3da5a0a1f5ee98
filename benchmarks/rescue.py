"""The INT8 rescue of hostile models, beside NNCF's accuracy-aware quantisation where installed.

A hostile model has one channel scaled up 1,000 times, and down again in the next layer. Its FP32
function is unchanged. In the `fenced` one an Abs stands after that layer's ReLU. That changes no
value either, but rules out equalising, so the rescue has to keep layers in float.
"""

import argparse
import copy
import functools
import importlib.util
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import infer_bench
from infer_bench.commands import build
from infer_bench.commands.tune.rescue import rescue
from infer_bench.config import request
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.data.inputs import CALIBRATION, EVALUATION, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.harness import planning
from infer_bench.harness.building import recipe_of
from infer_bench.harness.context import working_on
from infer_bench.harness.model import Model
from infer_bench.harness.request import parse
from infer_bench.models.ort_session import import_runtime, session_options
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Line, Section, Table
from infer_bench.reporting.text import paragraph
from infer_bench.system import machine
from infer_bench.tasks.drift import Comparison
from infer_bench.tasks.proportions import paired_difference

# Before any runtime is imported, so that none sends telemetry.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
sys.modules["openvino_telemetry"] = None

FACTOR = 1000


@dataclass(frozen=True)
class Case:
    model: str
    layer: str  # the hostile one, and the one after it
    next_layer: str
    data: str
    limit: dict[str, str]
    nncf_drop: float  # of its agreement with FP32, on the same calibration items
    target: str
    fenced: bool = False


LAYERS = ("layer2.1.conv1", "layer2.1.conv2", "photos")
PHOTOS = ({"min-agreement": "0.9"}, 0.07, "agreement 0.93, and 80% of the INT8 gain")
CASES = {
    "lenet5": Case(
        "lenet5", "conv2", "fc1", "mnist", {"max-top1-drop": "1pt"}, 0.01, "an interval within 1 pt"
    ),
    "resnet18": Case("resnet18", *LAYERS, *PHOTOS),
    "resnet18-fenced": Case("resnet18", *LAYERS, *PHOTOS, fenced=True),
}


@functools.cache
def threads() -> int:
    return machine.describe().default_threads


def session_of(graph: Path | bytes):
    options = session_options("all", threads())
    return import_runtime().InferenceSession(graph, options)


def parsed(**flags):
    return parse(request.normalise(flags))


def busiest_channel(model: onnx.ModelProto, tensor: str) -> int:
    """One that ReLU seldom lets through could simply be clipped."""
    tapped = copy.deepcopy(model)
    tapped.graph.output.add(name=tensor)
    session = session_of(tapped.SerializeToString())
    (given,) = session.get_inputs()
    feed = {given.name: np.random.default_rng(0).random((1, *given.shape[1:]), "f4")}
    return int((session.run([tensor], feed)[0] > 0).mean((0, 2, 3)).argmax())


def make_hostile(source: Path, case: Case, file: Path) -> None:
    model = onnx.load(source)
    graph, tensors = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    first, second = (
        next(node for node in graph.node if f"{name}.weight" in node.input)
        for name in (case.layer, case.next_layer)
    )
    names = (*first.input[1:], second.input[1])
    weight, bias, following = arrays = [numpy_helper.to_array(tensors[n]).copy() for n in names]
    channel = busiest_channel(model, first.output[0])
    weight[channel] *= FACTOR
    bias[channel] *= FACTOR
    following.reshape(len(following), len(weight), -1)[:, channel] /= FACTOR
    for name, values in zip(names, arrays, strict=True):
        tensors[name].CopyFrom(numpy_helper.from_array(values, name))
    if case.fenced:
        fence = onnx.helper.make_node("Abs", [second.input[0]], ["fenced"], "fence")
        second.input[0] = "fenced"
        graph.node.insert(list(graph.node).index(second), fence)
    onnx.save(model, file)


def with_nncf(artifacts: Model, case: Case, file: Path) -> float:
    """Its ONNX back end, on the same items and runtime as the rescue. Returns the seconds."""
    import nncf

    def answers(graph, feeds):
        session = session_of(graph.SerializeToString())
        return [session.run(None, feed)[0].argmax() for feed in feeds]

    def validate(graph, pairs):
        feeds, wanted = zip(*pairs, strict=True)
        agreed = np.equal(answers(graph, feeds), wanted).astype(float).tolist()
        return float(np.mean(agreed)), agreed  # with each item's, NNCF need not ask one by one

    items = Inputs(artifacts.inputs(CALIBRATION).folder, artifacts.manifest.inputs)
    feeds, start = list(items.calibration_batches(None)), time.perf_counter()
    model = onnx.load(artifacts.exported.folder / GRAPH_FILE)
    data = nncf.Dataset(list(zip(feeds, answers(model, feeds), strict=True)), lambda pair: pair[0])
    quantised = nncf.quantize_with_accuracy_control(
        model, data, data, validate, max_drop=case.nncf_drop, subset_size=len(feeds)
    )
    onnx.save(quantised, file)
    return time.perf_counter() - start


def accuracy(artifacts: Model, file: Path) -> list[str]:
    """Against the FP32 network. A sweep would set a file that is INT8 already against itself."""
    items = Inputs(artifacts.inputs(EVALUATION).folder, artifacts.manifest.inputs)
    session = session_of(file)
    comparison = Comparison(artifacts.manifest.outputs, True, True)
    for n, expected in enumerate(read_calls(artifacts.reference(1).folder / OUTPUTS_FILE, 1)):
        comparison.add(expected, session.run(None, items.batch(n, 1)), items.labels[n : n + 1])
    found = comparison.result().answers
    change = paired_difference(found.only_cell_right, found.only_reference_right, found.labelled)
    return as_text(found.agreed / found.compared, change.low, change.high)


def as_text(agreement: float, low: float, high: float) -> list[str]:
    return [f"{agreement:.3f}", f"{100 * low:+.2f} to {100 * high:+.2f}"]


def run(name: str, case: Case, options: argparse.Namespace, folder: Path) -> None:
    common = {"workdir": options.workdir or folder, "engine": "ort", "batch": 1}
    data = {"data": options.data / case.data}
    sound, hostile = folder / f"{case.model}.onnx", folder / f"{name}-hostile.onnx"
    shutil.copyfile(build.export(parsed(model=case.model, **common, **data))[0].path, sound)
    make_hostile(sound, case, hostile)
    asked, theirs = parsed(model=hostile, **common, **data, **case.limit), None
    with working_on(asked) as context:
        planned = planning.plan(context, ["int8"])[0][0]
        artifacts = planned.model
        for part in (CALIBRATION, EVALUATION):
            artifacts.inputs(part)
        # The plain INT8 graph counts, cached or not, since NNCF has to make one too.
        plain = artifacts.made_by(recipe_of(planned))[-1]
        start = time.perf_counter()
        found = rescue(context, planned, asked.goal, folder, 300)
        ours = plain.build_s + time.perf_counter() - start
        if not found:
            sys.exit(f"{name}: the rescue found nothing")
        rows = [["hostile, plain INT8", "", *accuracy(artifacts, plain.file), "", ""]]
        if importlib.util.find_spec("nncf") and not case.fenced:
            seconds = with_nncf(artifacts, case, file := folder / f"{name}-nncf.onnx")
            theirs = file, ["NNCF", f"{seconds:.0f}", *accuracy(artifacts, file)]
    common |= {"blocks": options.blocks, "precision": "fp32,int8"}
    fp32, int8 = sweep_once(sound, **common)
    _, rescued = infer_bench.sweep(found.model, **common, **data)

    def gain(speedup: float) -> list[str]:
        whole = int8["speedup"] - 1
        return [f"{speedup:.2f}", f"{(speedup - 1) / whole:.0%}" if whole > 0 else "no gain"]

    rows.insert(0, ["sound, plain INT8", "", "", "", *gain(int8["speedup"])])
    figures = as_text(*(rescued[key] for key in ("agreement", "top1_delta_lo", "top1_delta_hi")))
    rows.append(
        [f"rescued ({rescued['status']})", f"{ours:.0f}", *figures, *gain(rescued["speedup"])]
    )
    if theirs:  # in another sweep than its FP32 rival, so a rougher figure
        (cell,) = infer_bench.sweep(theirs[0], **common | {"precision": "int8"})
        rows.append([*theirs[1], *gain(fp32["p50_ms"] / cell["p50_ms"])])
    print(f"\n{name}, on {rescued['evaluated']:,} unseen items. Target: {case.target}")
    headers = ["", "seconds", "agreement", "top-1 change, pt", "speed-up", "of the gain"]
    lines = [Line(dict(zip(headers, row, strict=False))) for row in rows]
    print(terminal.render([Section("", [Table(lines, [""])])]))
    print(paragraph(found.summary), flush=True)


sweep_once = functools.cache(infer_bench.sweep)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="a folder with photos/ and mnist/")
parser.add_argument("--workdir", type=Path, help="a cache to reuse")
parser.add_argument("--case", action="append", choices=CASES, help="default: all")
parser.add_argument("--blocks", type=int, default=5)
given = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    for each in given.case or CASES:
        run(each, CASES[each], given, Path(scratch))
