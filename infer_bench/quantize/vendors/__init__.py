"""The vendors' own quantisers: which are installed, and which graphs each can make.

A vendor's graph is named for the recipe that it stands in for, as in `int8-u8s8-by-nncf`.
"""

import contextlib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from infer_bench.core.errors import Unsupported
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision, Quantizer
from infer_bench.core.step import StepJob
from infer_bench.data.inputs import Calibration
from infer_bench.models import recipes
from infer_bench.models.steps import OnnxStep

VERSION_KEY = "quantizer_version"  # in the cache key of a vendor's graph
Settings = dict[str, str]  # the arguments that depend on the engine, the CPU or the model


@dataclass(frozen=True)
class VendorJob:
    source: Path  # a copy of the FP32 graph, in a folder that the vendor may litter
    output: Path  # in that folder too
    recipe: recipes.Int8Recipe
    calibration: Calibration
    is_large: bool  # its weights are in a second file, and the result's must be
    is_transformer: bool
    has_other_activations: bool  # it has some besides ReLU and ReLU6


@dataclass(frozen=True)
class Vendor:
    title: str
    package: str
    module: str
    install: str
    forms: dict[str, str]  # for each recipe that it serves, the one that its graph is named for
    why_no_other: str = ""


@dataclass
class VendorQuantize(OnnxStep):
    quantizer: Quantizer
    form: str  # one of recipes.INT8

    precision = Precision.INT8
    needs_calibration = True
    shares_worker = False  # Model Optimizer patches ONNX Runtime's quantiser

    def __post_init__(self) -> None:
        self.name = f"{self.form}-by-{self.quantizer}"

    def depends_on(self, model: Manifest | None) -> dict[str, str]:
        return {VERSION_KEY: version(self.quantizer)}

    @property
    def title(self) -> str:
        return f"{VENDORS[self.quantizer].title} {version(self.quantizer)}"

    def run(self, job: StepJob, folder: Path) -> dict[str, str]:
        from infer_bench.quantize.vendors.convert import convert

        return convert(job, self.quantizer, recipes.INT8[self.form], folder)


_X86, _NO_VNNI = recipes.INT8_X86, recipes.INT8_X86_NO_VNNI
_ARM, _SYMMETRIC = recipes.INT8_ARM, recipes.INT8_SYMMETRIC
VENDORS = {
    Quantizer.NNCF: Vendor(
        "NNCF",
        "nncf",
        "nncf",
        "Install it: pip install nncf",
        # It chooses each activation's sign itself, so one graph serves VNNI and ARM.
        {_X86: _X86, _NO_VNNI: _NO_VNNI, _ARM: _X86},
        "TensorRT takes only symmetric, signed Q/DQ, which NNCF does not make. "
        "Use --quantizer builtin,modelopt",
    ),
    Quantizer.ORT: Vendor(
        "ONNX Runtime's quantiser",
        "onnxruntime",
        "onnxruntime.quantization",
        "Install it: pip install onnxruntime",
        {form: form for form in (_X86, _NO_VNNI, _ARM, _SYMMETRIC)},
    ),
    Quantizer.MODELOPT: Vendor(
        "Model Optimizer",
        "nvidia-modelopt",
        "modelopt.onnx.quantization",
        'Install it, on Python 3.11 or later: pip install ".[modelopt]" in the checkout',
        {_SYMMETRIC: _SYMMETRIC},
        "Model Optimizer makes graphs for TensorRT only. Use --engine trt, or another --quantizer",
    ),
}
RECIPES = {
    step.name: step
    for quantizer, vendor in VENDORS.items()
    for step in (VendorQuantize(quantizer, form) for form in vendor.forms.values())
}


def in_place_of(recipe: str, quantizer: Quantizer) -> VendorQuantize:
    """The vendor's step for an engine that asks for the built-in `recipe`."""
    vendor, form = VENDORS[quantizer], _form(recipes.INT8[recipe])
    if form not in vendor.forms:
        raise Unsupported(vendor.why_no_other)
    return VendorQuantize(quantizer, vendor.forms[form])


def recipes_of(quantizer: Quantizer) -> list[str]:
    if quantizer == Quantizer.ORT_DYNAMIC:
        return list(recipes.DYNAMIC)
    if quantizer not in VENDORS:
        # ACL's is left to those who name its engine, as they must to run it.
        return [name for name in recipes.INT8 if name != recipes.INT8_ACL]
    return [name for name, step in RECIPES.items() if step.quantizer == quantizer]


def installed() -> dict[Quantizer, str]:
    """The version of each installed vendor. None of them is imported."""
    found = {}
    for quantizer, vendor in VENDORS.items():
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[quantizer] = metadata.version(vendor.package)
    return found


def version(quantizer: Quantizer) -> str:
    if found := installed().get(quantizer):
        return found
    vendor = VENDORS[quantizer]
    raise Unsupported(f"{vendor.title} is not installed. {vendor.install}")


def _form(recipe: recipes.Int8Recipe) -> str:
    """Only the integer types bind a vendor. What else a recipe says is our own method."""
    if recipe.symmetric:
        return _SYMMETRIC
    if recipe.signed_activations:
        return _ARM
    return _NO_VNNI if recipe.seven_bit_weights else _X86
