"""`explain`: time by layer, through each runtime's fusions."""

import json
import time
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench import engines
from infer_bench.commands.explain.kernel_mapping import Node, outline
from infer_bench.commands.explain.layer_times import layer_times
from infer_bench.commands.explain.report import sections, why
from infer_bench.commands.explain.workflow import Explanation, Side
from infer_bench.core.cell import Cell
from infer_bench.core.figures import Estimate
from infer_bench.core.manifest import Input, Manifest, Output
from infer_bench.engines.base import Job, Target
from infer_bench.engines.kernels import LAYOUT, Kernel, Profile, typical
from infer_bench.models.layer_names import layer_names
from infer_bench.reporting import terminal
from tests import graphs

QUICK = ("--threads", 1, "--blocks", 1)
# LeNet-5 whose second convolution does a thousand times the work, and throws it away.
SLOWED = """
import torch
from infer_bench.models.builtin import LeNet5

class Wasteful(torch.nn.Conv2d):
    def forward(self, maps):
        return super().forward(maps)[:, :16]

def model():
    net = LeNet5().eval()
    net.conv2 = Wasteful(6, 16_000, 5)
    return net, torch.zeros(1, 1, 28, 28)
"""


def explained(cli, *arguments):
    out = cli.folder / f"out{len(list(cli.folder.glob('out*')))}"
    cli.last = cli("explain", *arguments, *QUICK, "--out", out)
    assert cli.last.status == 0, cli.last.err
    cli.trace = json.loads((out / "trace.json").read_text())["traceEvents"]
    return json.loads((out / "explain.json").read_text())


def rows(found):
    return {row["name"]: row for row in found["time"]["layers"]}


def slowest(found, cell):
    timed = (row for row in found["time"]["layers"] if row["cells"][cell])
    return max(timed, key=lambda row: row["cells"][cell]["ms"])["name"]


def test_a_slowed_layer_is_ranked_first_on_torch_ort_and_openvino(cli, in_folder):
    (cli.folder / "slowed.py").write_text(SLOWED)
    np.save(cli.folder / "few.npy", np.random.default_rng(0).random((2, 1, 28, 28), "f4"))
    found = explained(
        cli, "--model", "slowed.py:model", "--engine", "torch,ort", "--data", "few.npy"
    )
    assert [slowest(found, cell) for cell in (0, 1)] == ["conv2", "conv2"]
    assert all(len(line) <= 100 for line in cli.last.out.splitlines()[:-2])
    assert "<div>conv1 +relu</div>" in (cli.folder / "out0/report.html").read_text()
    layers = rows(found)
    assert set(layers) == {"conv1", "pool", "conv2", "pool#2", "view", "fc1", "fc2", "fc3"} | (
        {"relu#2"} & set(layers)
    )
    # Only ONNX Runtime fuses these, and both columns hold both.
    assert (layers["conv1"]["fused"], layers["fc2"]["fused"]) == (["relu"], ["relu#4"])
    steps = [[s["operator"] for s in t["steps"] if s["layer"] == "conv1"] for t in totals(found)]
    assert steps == [["Conv", "Relu"], ["Conv"]]
    assert [cell["errors"] for cell in found["cells"]] == [None, None]

    graph = next(cli.folder.glob("models/*/module.pt")).with_name("model.onnx")
    times = layer_times([profile_of("openvino", graph, (1, 28, 28))], outline(graph))
    assert times.layers[0].name == "conv2"


def totals(found):
    return found["time"]["totals"]


@pytest.mark.quick
def test_int8_is_placed_on_a_users_graph_with_its_conversions_and_errors(cli, tiny):
    found = explained(cli, "--model", tiny, "--engine", "ort", "--json")
    assert json.loads(cli.last.out) == found
    layers, (plain, int8) = rows(found), totals(found)
    assert [cell["precision"] for cell in layers["a"]["cells"]] == ["fp32", "int8"]
    assert layers["a"]["fused"] == ["b"]  # its nodes have no names, so their outputs stand in
    assert {"a", "c", "f", "logits"} <= set(layers) <= set("abcdefg") | {"logits"}
    assert not any(step["converts"] == "precision" for step in plain["steps"])
    assert ("QuantizeLinear", "precision") in {
        (s["operator"], s["converts"]) for s in int8["steps"]
    }
    assert found["cells"][0]["errors"] is None
    assert {"a", "c"} < {layer["layer"] for layer in found["cells"][1]["errors"]["sensitive"]}

    for pid, total in enumerate(totals(found), 1):
        call, *spans = (e for e in cli.trace if e["pid"] == pid and e["ph"] == "X")
        assert [s["name"] for s in spans if s["cat"] == "layer"] == [
            step["layer"] for step in total["steps"] if step["layer"]
        ]
        ends = [span["ts"] + span["dur"] for span in spans]
        assert [span["ts"] for span in spans[1:]] == pytest.approx(ends[:-1])
        assert ends[-1] == pytest.approx(call["dur"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--engine", "ort", "--fp32"), "takes two cells, and these flags give 1 (ort fp32)"),
        (("--model", "lenet5"), "takes one model"),
        (("--engine", "ort,ort-cuda"), "--engine ort-cuda has no profiler"),
        (("--out", "."), "nor an empty folder"),
    ],
)
def test_anything_but_two_cells_with_profilers_is_refused(cli, tiny, arguments, message):
    assert message in cli.refuses("explain", "--model", tiny, *arguments)
    assert not (cli.folder / "runs").exists()


def profile_of(engine_name, file, shape):
    engine, folder = engines.named(engine_name), file.parent / engine_name
    target = Target("cpu", "fp32", {key: o.default for key, o in engine.options.items()})
    name = onnx.load(file).graph.input[0].name
    model = Manifest((Input(name, "float32", shape),), (Output("y"),), 0, 0, "untrained")
    job, feed = Job(target, model, file, 1, 1, folder), {name: np.ones((1, *shape), "f4")}
    folder.mkdir()
    engine.build(job, folder)
    session, calls_ms = resolve_name(engine.profiler)(engine, job, folder), []
    session(feed)
    session.start_profile()
    for _ in range(8):
        start = time.perf_counter()
        session(feed)
        calls_ms.append((time.perf_counter() - start) * 1e3)
        session.end_turn()
    return session.end_profile(feed, calls_ms)


def test_renamed_fusions_and_the_models_own_transpose_are_layers(in_folder):
    text = """
    net (float[1,8,32] x) => (float[1,8,32] y) {
        [project] p = MatMul (x, w)
        [skip] s = Add (p, x)
        [norm] n = LayerNormalization (s, scale, shift)
        [soft] m = Softmax (n)
        [turn] t = Transpose <perm = [0,2,1]> (m)
        y = Reshape (t, sizes)
    }"""
    weights = graphs.random_weights(w=(32, 32), scale=(32,), shift=(32,))
    file = graphs.save(in_folder / "model.onnx", text, sizes=np.array([1, 8, 32]), **weights)
    profiles = [profile_of(name, file, (8, 32)) for name in ("ort", "openvino")]
    times = layer_times(profiles, outline(file))
    assert all(
        step.layer is None or "(" not in step.layer for t in times.totals for step in t.steps
    )
    by_layer = {name: row for row in times.layers for name in (row.name, *row.fused)}
    assert by_layer["skip"] is by_layer["norm"]
    assert all(by_layer["norm"].cells) and all(by_layer["turn"].cells)


def test_a_branchs_kernels_are_not_counted_twice(in_folder):
    text = """
    net (float[1,64,64] x) => (float[1,64,64] y) {
        top = ReduceMax <keepdims = 0> (x)
        lit = Greater (top, zero)
        [choose] y = If (lit) <
            then_branch = a () => (float[1,64,64] u) { [inner] u = MatMul (x, x) },
            else_branch = b () => (float[1,64,64] v) { v = Neg (x) }>
    }"""
    file = graphs.save(in_folder / "model.onnx", text, zero=np.float32(0))
    operators = [kernel.operator for kernel in profile_of("ort", file, (64, 64)).kernels]
    assert operators == ["ReduceMax", "Greater", "If"]


def test_layers_are_named_by_module_function_and_call():
    def node(operator, output, *scopes, weight=None):
        made = onnx.helper.make_node(operator, ["x", weight or ""], [output])
        made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", *scopes]))
        return made

    nodes = [
        node("Conv", "a", "b", "b.bn", "_native_batch_norm_1", weight="b.conv.weight"),
        node("Relu", "b", "b", "b.relu", "relu"),
        node("MatMul", "c", "b", "b.fc", "linear"),
        node("Add", "d", "b", "b.fc", "linear"),
        node("Add", "e", "b", "add_65"),
        node("Relu", "f", "b", "b.relu", "relu_1"),
    ]
    weights = [onnx.numpy_helper.from_array(np.zeros(1), "b.conv.weight")]
    names = layer_names(onnx.helper.make_graph(nodes, "g", [], [], weights))
    assert list(names.values()) == ["b.conv", "b.relu", "b.fc", "b.fc", "b.add", "b.relu#2"]


def chain(*operators):
    return [
        Node(f"n{n}", operator, f"layer{n}", (f"t{n}",), (n - 1,) if n else ())
        for n, operator in enumerate(operators)
    ]


@given(st.data())
def test_however_two_engines_fuse_each_row_holds_the_same_work(data):
    operators = data.draw(st.lists(st.sampled_from(["Conv", "Relu", "Add"]), min_size=1))
    nodes, profiles = chain(*operators), []
    for _ in range(2):
        cuts = sorted(data.draw(st.sets(st.integers(0, len(nodes)))) | {0, len(nodes)})
        spans = [range(a, b) for a, b in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        # Node n costs n + 1 ms, wherever it is fused.
        kernels = [
            Kernel("k", "Subgraph", "fp32", sum(s) + len(s), None, tuple(f"n{n}/x" for n in s))
            for s in spans
        ]
        profiles.append(Profile(1e4, tuple(kernels)))
    times = layer_times(profiles, nodes)
    assert all(row.times_ms[0] == row.times_ms[1] for row in times.layers)
    assert sum(row.times_ms[0] for row in times.layers) == sum(range(len(nodes) + 1))


@given(st.lists(st.floats(1, 2), min_size=4, max_size=30))
def test_a_typical_call_adds_up_and_ignores_an_outlier(calls_ms):
    calls_ms = [*calls_ms, 1e6]
    found = typical(calls_ms, [[Kernel("k", "Relu", "fp32", ms / 2)] * 2 for ms in calls_ms])
    assert found.call_ms <= 2
    assert [kernel.ms for kernel in found.kernels] == pytest.approx([found.call_ms / 2] * 2)


def explanation(ratio, slow_ms=(1, 7), layout_ms=2, overhead=1.0, outside_ms=0):
    def profile(times_ms, *others, outside_ms=0):
        kernels = [
            Kernel("k", "Conv", "fp32", ms, None, (f"n{n}",)) for n, ms in enumerate(times_ms)
        ]
        return Profile(sum(k.ms for k in (*kernels, *others)) + outside_ms, (*kernels, *others))

    reorder = Kernel("r", "Reorder", "fp32", layout_ms, LAYOUT)
    profiles = [profile((1, 1)), profile(slow_ms, reorder, outside_ms=outside_ms)]
    quick = Side("quick", Cell("m", "e", "cpu", "fp32", 1, 1), "ok", None, 2, 1.0)
    slow = replace(quick, name="slow", p50_ms=10, overhead=overhead)
    return Explanation("m", (quick, slow), ratio, layer_times(profiles, chain("Conv", "Conv")), ())


def test_the_closing_sentence_names_the_layer_and_the_conversions():
    assert why(explanation(Estimate(5, 4, 6))) == (
        "slow takes 5.0 times as long as quick (95% interval 4.0-6.0): of a gap of 8.00 ms in "
        "the profiles, it loses 6.00 ms in Conv layers (most in layer1: 6.00 ms) and 2.00 ms in "
        "layout conversions."
    )


def test_the_closing_sentence_follows_the_plain_calls_and_not_the_profile():
    assert why(explanation(Estimate(1.2, 0.9, 1.6))).startswith("Undecided")
    assert why(explanation(Estimate(1.01, 0.98, 1.04))).startswith("A tie")
    assert why(explanation(Estimate(5))).startswith("One block cannot tell")
    assert why(explanation(Estimate(0.5, 0.4, 0.8))) == (
        "quick takes 2.0 times as long as slow (95% interval 1.2-2.5), but the profiles do not "
        "show that gap, and so cannot say why."
    )


def test_the_profilers_own_cost_is_shown_and_not_blamed_on_the_engine():
    found = explanation(Estimate(5, 4, 6), overhead=2.0, outside_ms=10)
    assert why(found) == why(explanation(Estimate(5, 4, 6)))
    assert "the profiler slows slow by 100%" in terminal.render(sections(found))
