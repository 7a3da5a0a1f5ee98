"""From what an engine names to a chain of steps that fit together."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from infer_bench import engines
from infer_bench.core.artifact import MODULE, ONNX, Format
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import Unsupported, UsageError
from infer_bench.core.precision import Quantizer
from infer_bench.engines.base import Step, Target
from infer_bench.engines.ort.engine import Ort
from infer_bench.pipeline import registry
from infer_bench.pipeline.recipe import Recipe, recipe_for
from infer_bench.pipeline.runner import Link, Pipeline
from infer_bench.pipeline.worker_tasks import SentStep

OWN = Format("own", "model.own", suffixes=(".own",))
INT8 = Target("cpu", "int8", {}, ("sse2", "avx_vnni"))


class Convert(Step):
    name, gives = "convert", OWN

    def run(self, job, folder):
        raise NotImplementedError


class ConvertAndRound(Convert):
    precision = "int8"


@dataclass(frozen=True)
class Prune(Step):
    share: object = 0.5
    name = "prune"

    def run(self, job, folder):
        raise NotImplementedError


class ConvertTo(Convert):
    def __init__(self, bits=8):
        self.bits = bits


@pytest.fixture
def asking_for(monkeypatch):
    def recipe(named, takes=ONNX, quantizer=None):
        monkeypatch.setattr(Ort, "recipe", lambda self, target: named)
        monkeypatch.setattr(Ort, "takes", takes)
        return recipe_for(EngineSpec("ort"), INT8, quantizer)

    return recipe


@pytest.mark.parametrize(
    ("engine", "start", "name"),
    [("torch", MODULE, "fp32"), ("ort", ONNX, "int8-u8s8"), ("openvino", ONNX, "int8-fused-u8s8")],
)
def test_each_engine_has_its_own_way_to_int8(engine, start, name):
    recipe = recipe_for(EngineSpec(engine), INT8)
    assert (recipe.start, recipe.name) == (start, name)


@pytest.mark.parametrize("named", ["int8", None, 8, ["fuse", "int4"]])
def test_an_unknown_step_is_refused_with_the_known_ones(asking_for, named):
    with pytest.raises(Unsupported, match=r"recipe of ort at int8: there is no step .* int8-u8s8"):
        asking_for(named)


@pytest.mark.parametrize(
    ("named", "takes", "said"),
    [
        ("fp32", OWN, "its build takes the format 'own', and is given an ONNX graph"),
        ([Convert()], ONNX, "its build takes an ONNX graph, and is given the format 'own'"),
        ([Convert(), "fp16"], ONNX, "'fp16' takes an ONNX graph"),
        ("fp16", MODULE, "its build takes a PyTorch module"),
    ],
)
def test_steps_that_do_not_fit_are_refused(asking_for, named, takes, said):
    with pytest.raises(Unsupported, match=said):
        asking_for(named, takes)


@pytest.mark.parametrize(
    ("value", "said"), [("absent:Step", "cannot be loaded"), ("pathlib:Path", "subclass of Step")]
)
def test_a_broken_entry_point_is_named(asking_for, monkeypatch, value, said):
    point = EntryPoint("broken", value, registry.ENTRY_POINTS)
    monkeypatch.setattr(registry, "entry_points", lambda group: [point])
    with pytest.raises(Unsupported, match=f"'broken' .*{said}"):
        asking_for("broken")


@pytest.mark.parametrize("pair", [(Prune(0.5), Prune(0.9)), (Convert(), ConvertAndRound())])
def test_two_steps_of_one_name_do_not_share_a_result(pair):
    first, second = (Link(step, "net", "") for step in pair)
    pipeline = Pipeline(None, None, print, print, 1)
    assert first.identity != second.identity
    assert pipeline.key(first) != pipeline.key(second)


def test_a_frozen_step_reaches_its_worker_with_its_arguments():
    assert SentStep.of(Prune(0.9)).received() == Prune(0.9)


@pytest.mark.parametrize("step", [ConvertTo(4), Prune({0.5})])
def test_a_step_whose_arguments_a_worker_would_lose_is_refused(asking_for, step):
    with pytest.raises(Unsupported, match="Make it a dataclass of plain values"):
        asking_for([step], step.gives)


def test_a_vendor_takes_the_place_of_our_quantiser_before_a_converter(asking_for):
    recipe = asking_for(["int8-u8s8", Convert()], OWN, Quantizer.ORT)
    assert recipe.name == "int8-u8s8-by-ort+convert"


def test_a_rounded_model_is_converted_but_not_rounded_again(asking_for):
    assert asking_for(["int8-u8s8", Convert()], OWN).without_rounding("INT8").name == "convert"
    with pytest.raises(Unsupported, match="already INT8"):
        asking_for([ConvertAndRound()], OWN).without_rounding("INT8")


def test_the_opset_is_lowered_in_the_last_graph_and_never_in_fp16(asking_for):
    assert asking_for(["fuse", Convert()], OWN).lowered(13).name == "fuse+opset13+convert"
    assert Recipe.of("fp16").lowered(17).name == "opset17"


def test_an_engines_own_format_is_taken_as_a_variant(monkeypatch):
    with pytest.raises(UsageError, match=r"an OpenVINO IR \(\.xml\) or a TensorRT plan"):
        registry.format_of(Path("net.own"))
    monkeypatch.setattr(type(engines.named("ort")), "own_format", OWN)
    assert registry.format_of(Path("net.OWN")) == registry.format_named("own") == OWN
