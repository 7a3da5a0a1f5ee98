"""What `--model` names."""

import contextlib
import os
import re
import shlex
import zipfile
from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.errors import UsageError, unknown_name
from infer_bench.core.manifest import OPEN
from infer_bench.core.precision import StoredForm

Shapes = dict[str, tuple[int, ...]]  # one sample's, by input name; "" is the first input
OWN_SIZES = "data"  # in --shape, it stands for a size that each item has of its own
ALL_OPEN: Shapes = {"": (OPEN,)}  # plain `--shape data`, for inputs of any rank
MODULE_PREFIX = "python:"  # names a module object that was handed to the Python API
HF_PREFIX = "hf:"
HUB_ID = r"([\w-][\w.-]*/)?[\w-][\w.-]*(@[\w./-]+)?"
GET_HF = 'Hugging Face models need an extra. In the checkout, run: pip install ".[hf]"'
_PRETRAINED = ("config.json", "model.safetensors", "pytorch_model.bin")  # from save_pretrained
_PICKLE_START_BYTES = 2**16  # the first classes that a checkpoint names are its model's
_HUB_PAGE = r"(https?://)?(www\.)?(huggingface|hf)\.co/"


@dataclass(frozen=True)
class Entry:
    library: str  # timm, torchvision, or `own` for the two defined in this package
    architecture: str
    input: str
    parameters_m: float
    gmacs: float
    twin: str | None = None  # torchvision's version, whose checkpoints name the layers otherwise


CATALOGUE = {
    "lenet5": Entry("own", "lenet5", "1x28x28", 0.06, 0.0004),
    "resnet18": Entry("timm", "resnet18.a1_in1k", "3x224x224", 11.69, 1.82),
    "resnet50": Entry("timm", "resnet50.a1_in1k", "3x224x224", 25.56, 4.11),
    "resnetv2_50": Entry("timm", "resnetv2_50.a1h_in1k", "3x224x224", 25.55, 4.11),
    "inception_v1": Entry("torchvision", "googlenet", "3x224x224", 6.62, 1.5),
    "inception_v3": Entry("timm", "inception_v3.tv_in1k", "3x299x299", 23.83, 5.73),
    "inception_v4": Entry("timm", "inception_v4.tf_in1k", "3x299x299", 42.68, 12.28),
    "inception_resnet_v2": Entry("timm", "inception_resnet_v2.tf_in1k", "3x299x299", 55.84, 13.18),
    "mobilenet_v1": Entry("timm", "mobilenetv1_100.ra4_e3600_r224_in1k", "3x224x224", 4.23, 0.58),
    "mobilenet_v2": Entry(
        "timm", "mobilenetv2_100.ra_in1k", "3x224x224", 3.50, 0.31, "mobilenet_v2"
    ),
    "mobilenet_v3": Entry(
        "timm", "mobilenetv3_large_100.ra_in1k", "3x224x224", 5.48, 0.23, "mobilenet_v3_large"
    ),
    "vgg16": Entry("timm", "vgg16.tv_in1k", "3x224x224", 138.36, 15.47, "vgg16"),
    "lstm": Entry("own", "lstm", "32x128", 0.92, 0.03),
}
ALIASES = {"lenet": "lenet5", "googlenet": "inception_v1"}


@dataclass(frozen=True)
class Source:
    name: str  # as it appears in results
    kind: str  # own, timm, torchvision, hf, onnx, pt2, function, or module (pickled by the caller)
    target: str  # an architecture, a hub id, a path or module:function
    weights: Path | None = None
    weights_name: str | None = None  # in results, if the file has moved since the run began
    weights_key: str | None = None  # which set of them

    @property
    def is_code(self) -> bool:
        return self.kind in ("pt2", "function", "module")


@dataclass(frozen=True)
class Survey:
    hash: str  # of the file and its external weights
    input_names: tuple[str, ...]
    hints: list[Shapes]  # the shapes of some arrays in --data, a usual one first
    form: StoredForm
    keeps_sizes: bool  # unless --shape says otherwise


def keeps_sizes(shapes: Shapes) -> bool:
    return any(OPEN in shape for shape in shapes.values())


def shapes_text(shapes: Shapes) -> str:
    """The shapes as --shape has them."""
    sizes = {k: "x".join(OWN_SIZES if n == OPEN else str(n) for n in v) for k, v in shapes.items()}
    return ",".join(f"{name}={sizes[name]}".lstrip("=") for name in sorted(sizes))


def parse_models(text: str) -> list[Source]:
    lowered = text.lower()
    if lowered == "all":
        return [source for name in CATALOGUE for source in parse_models(name)]
    if lowered.startswith(HF_PREFIX):
        return [_hugging_face(text[len(HF_PREFIX) :].strip())]
    if of_timm := re.fullmatch(r"(?i)(?:timm:)?(?:hf[-_]hub|local-dir):(.+)", text):
        return [_hugging_face(of_timm[1])]
    if lowered.endswith((".onnx", ".pt2")):
        return [Source(text, lowered.rpartition(".")[2], str(Path(text).expanduser()))]
    library, _, architecture = lowered.partition(":")
    if library in ("timm", "torchvision") and re.fullmatch(r"[\w.-]+", architecture):
        return [Source(lowered, library, architecture)]
    if re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", text):
        return [Source(text, "function", text)]
    name = lowered.replace("-", "_")
    name = ALIASES.get(name, name)
    if name in CATALOGUE:
        return [Source(name, CATALOGUE[name].library, CATALOGUE[name].architecture)]
    path = Path(text).expanduser()
    if (path / "config.json").is_file():
        return [_hugging_face(text)]
    if path.name in _PRETRAINED and path.is_file() and path.with_name("config.json").is_file():
        raise UsageError(f"--model {text} is a part of a model. Give --model hf:{path.parent}")
    if is_torchscript(path):
        raise UsageError(f"--model {text} is TorchScript. {how_to_export_torchscript(text)}")
    if lowered.endswith(".pt") and (export := how_to_export_yolo(text)):
        raise UsageError(f"--model {text} {export}")
    if lowered.endswith((".pt", ".pth", ".ckpt", ".safetensors", ".bin")):
        raise UsageError(
            f"--model {text} looks like a checkpoint. Name its architecture with --model, "
            f"and give the file as --weights {text}"
        )
    if path.is_dir():
        raise UsageError(
            f"--model {text} is a folder with no config.json. Give a model's file, or a folder "
            "that save_pretrained wrote"
        )
    hub_id = re.sub(f"^{_HUB_PAGE}", "", text)
    if "/" in hub_id and re.fullmatch(HUB_ID, hub_id) and not Path(hub_id).parent.is_dir():
        raise UsageError(
            f"--model {text}: no such file. For a Hugging Face model, give --model hf:{hub_id}"
        )
    if "/" in text or Path(text).suffix:
        raise UsageError(f"--model {text} is not an ONNX file. Give FILE.onnx or FILE.pt2")
    unknown = unknown_name("model", text, CATALOGUE)
    raise UsageError(f"{unknown}. For a Hugging Face model, give --model hf:{text}")


def with_prefix(text: str) -> str:
    """Write a bare folder as `hf:FOLDER`, and leave any other model as it is."""
    first = parse_models(text)[0]
    return first.name if first.kind == "hf" else text


def _hugging_face(text: str) -> Source:
    text = re.sub(f"^{_HUB_PAGE}", "", text).rstrip("/")
    if not text:
        raise UsageError("--model hf: needs a hub id or a folder, as in hf:microsoft/resnet-50")
    return Source(HF_PREFIX + text, "hf", os.path.expanduser(text))  # noqa: PTH111  (keeps ./)


def is_torchscript(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def how_to_export_yolo(file: str) -> str | None:
    """Such a checkpoint is pickled code. A name alone will do, since `yolo` fetches its own."""
    path, start = Path(file).expanduser(), b""
    if zipfile.is_zipfile(path):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if name.endswith("/data.pkl")):
                start = archive.open(name).read(_PICKLE_START_BYTES)
    is_named = not path.exists() and re.match("yolo(?!x)|rtdetr", path.name.lower())
    if b"ultralytics.nn" in start or is_named:
        command = f"yolo export model={shlex.quote(file)} format=onnx"
    elif b"models.yolo\n" in start:
        command = f"python export.py --weights {shlex.quote(file)} --include onnx"
    else:
        return None
    exported = shlex.quote(str(Path(file).with_suffix(".onnx")))
    return (
        f"is a YOLO checkpoint, which only its makers' code can load. Run `{command}` where that "
        f"is installed, and give --model {exported}"
    )


def how_to_export_torchscript(file: str | None = None) -> str:
    module = f"torch.jit.load({file!r})" if file else "module"
    return (
        "PyTorch's present exporter cannot read that. Give the nn.Module that it was made from, as "
        "module:function. Or run this, with your input's shape, and give --model model.onnx: "
        f"torch.onnx.export({module}, (torch.zeros(1, 3, 224, 224),), 'model.onnx', dynamo=False)"
    )
