"""What `--variant` takes, how its tensors pair with the original's, and when it is wrong."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from infer_bench.analysis.status import status_of
from infer_bench.commands.sweep import sweep_file
from infer_bench.config.request import as_arguments, normalise
from infer_bench.core import ports
from infer_bench.core.cell import Cell
from infer_bench.core.errors import UsageError
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.manifest import OPEN, Input, Manifest, Output, Port
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared, VariantRecord
from infer_bench.harness import preflight
from infer_bench.harness.request import parse
from infer_bench.harness.variants import _form_by_label
from infer_bench.models import onnx_variant, openvino_ir
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.stored_form import stored_form
from infer_bench.pipeline.registry import format_of
from tests import graphs
from tests.judging import drift_of


def request(**flags):
    return parse(normalise({"model": "lenet5", **flags}))


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ("a.onnx", "LABEL=FILE"),
        ("=a.onnx", "LABEL=FILE"),
        ("a=", "LABEL=FILE"),
        ("a b=a.onnx", "a label has"),
        ("../a=a.onnx", "a label has"),
        ("-a=a.onnx", "a label has"),
        ("Original=a.onnx", "names --model itself"),
        ("a=a.onnx,A=b.onnx", "two files are labelled 'A'"),
        ("a=a.pt", "give an ONNX graph"),
        ("a=absent.onnx", "absent.onnx does not exist"),
        ("a=bundle", "Give --bundle"),
    ],
)
def test_a_bad_variant_is_refused(variant, words):
    with pytest.raises(UsageError, match=words):
        preflight.check(request(variant=variant))


@pytest.mark.parametrize("model", [None, "lenet5,resnet18"])
def test_a_variant_needs_one_original(model):
    with pytest.raises(UsageError, match="exactly one --model"):
        preflight.check(request(model=model, variant="a=a.onnx"))


def test_a_files_name_may_hold_commas_and_equals_signs():
    given = normalise({"variant": ["a=lr=0.1,bs=8.onnx", "b=b.XML"]})
    again = normalise({"variant": as_arguments(given)[0].removeprefix("--variant=")})
    assert [(each.file, format_of(each.file).name) for each in parse(again).variants] == [
        (Path("lr=0.1,bs=8.onnx"), "onnx"),
        (Path("b.XML"), "openvino-ir"),
    ]


@pytest.mark.parametrize("line", ['variant = ["a=n=1.onnx"]', 'variant = { a = "n=1.onnx" }'])
def test_a_sweep_files_variants_lie_beside_it(tmp_path, line):
    (tmp_path / "night.toml").write_text(line)
    assert sweep_file.read(tmp_path / "night.toml", {})["variant"] == [f"a={tmp_path}/n=1.onnx"]


def port(name, *shape, dtype="float32"):
    return Port(name, dtype, (OPEN, *shape))


@pytest.mark.parametrize(
    ("own", "order"),
    [
        ([port("b", 4), port("a", 4)], ["a", "b"]),
        ([port("x", 4), port("a", 4)], ["a", "x"]),
        ([port("a", OPEN, dtype="float16"), Port("b", "float32", None)], ["a", "b"]),
    ],
)
def test_tensors_pair_by_name_and_then_by_what_is_left(own, order):
    paired = ports.pair("input", [port("a", 4), port("b", 4)], own)
    assert [each.name for each in paired.ports] == order


def test_tensors_with_other_names_pair_by_shape():
    paired = ports.pair("output", [port("a", 4), port("b", 9)], [port("x", 9), port("y", 4)])
    assert [each.name for each in paired.ports] == ["y", "x"]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ([port("a", 4)], "has 1 input, 'a'.* the original has 2"),
        ([port("x", 4), port("y", 4)], "no input named 'a'"),
        ([port("a", 4), port("b", 5)], r"'b' \(\?x5, float32\) has another shape"),
        ([port("a", 4), port("b", 4, 1)], "'b'.* has another shape"),
        ([port("a", 4, dtype="uint8"), port("b", 4)], "'a'.* has another type"),
    ],
)
def test_a_mismatch_says_which_tensor_differs_and_how(own, words):
    with pytest.raises(UsageError, match=words):
        ports.pair("input", [port("a", 4), port("b", 4)], own)


ORIGINAL = Manifest((Input("x", "float32", (2,)),), (Output("sum"), Output("twice")), 0, 0, "own")
WANTED = [port("sum", 1), port("twice", 2)]


def test_a_graph_gets_the_originals_names_types_and_order(tmp_path):
    text = """m (float16[1,2] sum) => (float16[1,2] a, float16[1,1] b) {
        x = Add (sum, sum)
        a = Identity (x)
        b = ReduceSum (sum, last)
    }"""
    file = graphs.save(tmp_path / "half.onnx", text, last=np.array([1]))
    manifest = onnx_variant.import_variant(file, ORIGINAL, WANTED, tmp_path)
    session = plain_session(tmp_path / "model.onnx", session_options("off"))
    outputs = session.run(None, {"x": np.array([[1, 2], [3, 4]], "f4")})
    assert [value.name for value in session.get_outputs()] == ["sum", "twice"]
    assert [each.tolist() for each in outputs] == [[[3], [7]], [[2, 4], [6, 8]]]
    assert (outputs[0].dtype, manifest.fixed_batch) == (np.float32, None)


def test_two_fixed_batch_sizes_must_be_equal(tmp_path):
    text = """m (float[4,2] x) => (float[4,1] sum, float[4,2] twice) {
        twice = Add (x, rows)
        sum = ReduceSum (x, last)
    }"""
    file = graphs.save(tmp_path / "a.onnx", text, last=np.array([1]), rows=np.ones((4, 2), "f4"))
    with pytest.raises(UsageError, match="fixed at 4, and the original's at 1"):
        onnx_variant.import_variant(file, replace(ORIGINAL, fixed_batch=1), WANTED, tmp_path)


@pytest.mark.parametrize(
    ("body", "precision", "compression"),
    [
        ("w = Identity (full) a = Identity (x)", "fp32", None),
        ("w = DequantizeLinear (levels, s) a = Identity (x)", "fp32", "weight-only, 8-bit"),
        ("q = QuantizeLinear (x, s) a = DequantizeLinear (q, s) w = Identity (full)", "int8", None),
        ("a, b, c = DynamicQuantizeLinear (x) w = Identity (levels)", "int8", "dynamic"),
    ],
)
def test_a_graphs_quantisation_is_told_by_what_it_rounds(tmp_path, body, precision, compression):
    text = f"m (float[N,2] x) => (float[N,2] y) {{ {body} y = MatMul (a, w) }}"
    weights = {"full": np.eye(2, dtype="f4"), "levels": np.eye(2, dtype="i1"), "s": np.float32(1)}
    form = stored_form(onnx.load(graphs.save(tmp_path / "m.onnx", text, **weights)).graph)
    assert form.own_precision == precision
    assert compression in form.compression if compression else form.compression is None


@pytest.fixture
def ir(tmp_path):
    import openvino

    model = openvino.Core().read_model(graphs.classifier(tmp_path / "tiny.onnx"))
    openvino.save_model(model, tmp_path / "ir.xml", compress_to_fp16=True)
    return tmp_path / "ir.xml"


def test_an_ir_with_half_weights_computes_in_fp32(ir):
    found = openvino_ir.read(ir)
    assert (found.inputs, found.outputs) == ((port("image", 3, 16, 16),), (port("logits", 10),))
    assert (found.form.precision, found.form.own_precision) == ("fp16", "fp32")


@pytest.mark.parametrize(
    ("suffix", "kept", "words"),
    [(".bin", None, "are missing"), (".bin", 100, "are cut off"), (".xml", 500, "is cut off")],
)
def test_a_damaged_ir_is_refused(ir, suffix, kept, words):
    part = ir.with_suffix(suffix)
    content = part.read_bytes()
    part.unlink()
    if kept:
        part.write_bytes(content[:kept])
    with pytest.raises(UsageError, match=words):
        openvino_ir.read(ir)


@pytest.mark.parametrize(
    ("precision", "change", "status"),
    [
        ("fp32", lambda x: x * 1.5, "ok"),
        ("fp32", lambda x: x[::-1], "wrong"),
        ("fp32", lambda x: x * np.nan, "wrong"),
        ("fp32", lambda x: x[:, :3], "wrong"),
        ("int8", lambda x: x * 1.1, "ok"),
        ("int8", lambda x: x * 1.5, "wrong"),
    ],
)
def test_without_answers_a_variant_is_judged_by_its_outputs(precision, change, status):
    expected = np.random.default_rng(0).standard_normal((30, 5)).astype("f4")
    manifest = Manifest((), (Output("y"),), 0, 0, "trained")
    own = VariantRecord("a.onnx", "onnx", "2", replace(manifest, stored_precision=precision))
    model = ModelRecord("m", "1", manifest, "ort", Prepared("user", 30, 0), "", variants={"a": own})
    check = SimpleNamespace(
        drift=drift_of(manifest.outputs, [([expected], [change(expected)])]),
        metric=None,
        evidence=Evidence("cpu", (Work("cpu", precision, 1),)),
    )
    cell = Cell("m", "ort", "cpu", Precision(precision), 1, 1, model_variant="a")
    assert status_of(cell, model, check)[0] == status


@pytest.mark.parametrize(
    ("label", "precision"),
    [("int8-fp16", "int8"), ("FP16_INT8", "int8"), ("fp32-to-fp16", "fp16"), ("best", "fp32")],
)
def test_a_plan_that_does_not_tell_is_listed_at_the_narrowest_in_its_label(label, precision):
    assert _form_by_label(label).precision == precision
