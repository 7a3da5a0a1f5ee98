"""Models as training scripts and other exporters leave them."""

import re

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
from onnx import helper
from torch import nn

from infer_bench import UsageError
from infer_bench.config.source import Source, parse_models
from infer_bench.core.errors import Unsupported
from infer_bench.engines.openvino.engine import rewording_errors
from infer_bench.models import arguments, checkpoint, export, hub, networks, onnx_file, torch_file
from tests import graphs


def weights(value, prefix=""):
    return {f"{prefix}weight": torch.full((2, 2), value), f"{prefix}bias": torch.zeros(2)}


def loaded(file, key=None):
    saved = checkpoint.read(file, key)
    return checkpoint.matched_to(saved, nn.Linear(2, 2), "net")["weight"][0, 0], saved.notes


@pytest.mark.parametrize(
    ("saved", "plain", "averaged"),
    [
        (
            {"state_dict": weights(1.0), "state_dict_ema": weights(2.0)},
            "state_dict",
            "state_dict_ema",
        ),
        (
            {
                "model": weights(1.0),
                "model_ema": weights(2.0, "module.") | {"n_averaged": torch.ones(1)},
            },
            "model",
            "model_ema",
        ),
        ({"state_dict": weights(1.0, "net.") | weights(2.0, "ema.module.")}, "net", "ema"),
    ],
)
def test_the_averaged_weights_are_taken_and_named(tmp_path, saved, plain, averaged):
    file = tmp_path / "last.pth"
    torch.save(saved | {"optimizer": {"state": {0: weights(3.0)}}, "epoch": 3}, file)
    value, (note,) = loaded(file)
    assert value == 2 and f"'{averaged}' were taken" in note and note.endswith(f"-key {plain}")
    assert loaded(file, plain) == (1, ())
    with pytest.raises(UsageError, match=f"It has {plain}, {averaged}$"):
        loaded(file, "best")


def test_timm_reads_the_hubs_file_for_a_model_that_was_released_as_npz(tmp_path):
    name, file = "vit_tiny_patch16_224", tmp_path / "model.safetensors"
    assert timm.models.get_pretrained_cfg(name).custom_load
    published = timm.create_model(name).state_dict()
    safetensors.torch.save_file(published, file)
    network = networks.build(Source(name, "timm", name), {}, file, None)
    assert torch.equal(network.module.head.weight, published["head.weight"])


def test_timms_own_name_for_the_file_is_used(monkeypatch):
    config = timm.models.PretrainedCfg(
        hf_hub_id="a/b", hf_hub_filename="open_clip_pytorch_model.bin"
    )
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda name: config)
    files = hub.locate(Source("timm:resnet34", "timm", "resnet34")).files
    assert (files[0], files[-1]) == ("open_clip_model.safetensors", config.hf_hub_filename)


class Masked(nn.Module):
    def forward(self, x, bias=None, mask=None, *, gain=None):
        return (x if bias is None else x + bias) * mask * (1 if gain is None else gain)


X, MASK = torch.full((2, 4), 3.0), torch.full((2, 4), 2.0)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [({"mask": MASK, "x": X}, 6), ((X, None, MASK), 6), ({"x": X, "mask": MASK, "gain": MASK}, 12)],
)
def test_example_inputs_may_skip_an_optional_argument(given, wanted):
    module, listed = arguments.positional(Masked(), given, "net")
    assert (module(*listed) == wanted).all()
    assert arguments.positional_names(module)[:2] == ["x", "mask"]


def test_a_module_whose_inputs_go_by_name_is_exported(tmp_path, monkeypatch):
    made = (Masked(), {"x": X, "mask": MASK})
    monkeypatch.setattr(torch_file, "load_from_caller", lambda file: ((), made))
    manifest = export.export(Source("net", "module", ""), {}, None, None, tmp_path)
    assert [spec.name for spec in manifest.inputs] == ["x", "mask"]
    assert (torch_file.load(tmp_path / manifest.torch_file)(X, MASK) == 6).all()


def test_an_example_input_that_forward_lacks_is_named():
    with pytest.raises(UsageError, match="unexpected keyword argument 'masks'"):
        arguments.positional(Masked(), {"x": X, "masks": MASK}, "net")


@pytest.mark.filterwarnings("ignore")  # PyTorch is retiring TorchScript
def test_the_advice_on_torchscript_works(in_folder):
    torch.jit.script(nn.Conv2d(3, 2, 1)).save("traced.pt")
    with pytest.raises(UsageError, match="is TorchScript"):
        checkpoint.read(in_folder / "traced.pt")
    with pytest.raises(UsageError, match="is TorchScript") as refusal:
        parse_models("traced.pt")
    exec(re.search(r"torch\.onnx\.export.*", str(refusal.value))[0])
    assert onnx_file.survey(in_folder / "model.onnx", None).input_names


@pytest.mark.parametrize("classes", [["large", "small"], [3, 7]])
def test_scikit_learns_classes_are_scored_from_its_probabilities(cli, classes):
    text = isinstance(classes[0], str)
    named = {"classlabels_strings" if text else "classlabels_ints": classes}
    node = helper.make_node(
        "LinearClassifier",
        ["x"],
        ["label", "probabilities"],
        domain="ai.onnx.ml",
        coefficients=[1.0, 0.0, 0.0, 1.0],
        intercepts=[0.0, 0.0],
        post_transform="SOFTMAX",
        **named,
    )
    port = helper.make_tensor_value_info
    outputs = [port("label", 8 if text else 7, [None]), port("probabilities", 1, [None, 2])]
    graph = helper.make_graph([node], "g", [port("x", 1, [None, 2])], outputs)
    imports = [helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=8), cli.folder / "m.onnx")
    np.savez(cli.folder / "x.npz", x=np.eye(2, dtype="f4"), labels=classes)
    (row,) = cli.sweep("--model=m.onnx", "--data=x.npz", "--engine=ort", "--fp32", "--batch=1")
    assert (row["status"], row["top1"]) == ("ok", 1)


def test_an_operator_that_openvino_cannot_take_is_named_without_the_cpp(tmp_path):
    import openvino

    text = """g (float[1,1,4,4] x, float[4] scales) => (float[1,1,8,8] y) {
        y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, , scales) }"""
    with pytest.raises(Unsupported) as refusal, rewording_errors():
        openvino.Core().read_model(graphs.save(tmp_path / "g.onnx", text))
    said = str(refusal.value)
    assert "Resize" in said and "tf_crop_and_resize" in said and "--engine ort" in said
    assert ".cpp" not in said and "…" not in said
