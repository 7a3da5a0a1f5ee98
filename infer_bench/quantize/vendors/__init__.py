"""The vendors' own quantisers: which are installed, and which graphs each can make.

A vendor's graph is named for the recipe that it stands in for, as in `int8-u8s8-by-nncf`.
"""

from dataclasses import dataclass
from importlib import metadata

from infer_bench.core.errors import Unsupported
from infer_bench.core.quantizer import Quantizer
from infer_bench.models import recipes

VERSION_KEY = "quantizer_version"  # in the cache key of a vendor's graph
REVISION = 2  # of how the vendors are called; a change must not be served from an old cache


@dataclass(frozen=True)
class Vendor:
    title: str
    package: str
    module: str
    install: str
    forms: dict[str, str]  # for each recipe that it serves, the one that its graph is named for
    why_no_other: str = ""


@dataclass(frozen=True)
class VendorRecipe:
    quantizer: Quantizer
    form: str  # one of recipes.INT8

    def __str__(self) -> str:
        return f"{self.form}-by-{self.quantizer}"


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
    str(each): each
    for quantizer, vendor in VENDORS.items()
    for each in (VendorRecipe(quantizer, form) for form in vendor.forms.values())
}


def recipe_by(quantizer: Quantizer | None, recipe: str) -> str:
    """What a cell is built from, if its engine asks for `recipe`."""
    if quantizer is None or quantizer not in VENDORS:
        return recipe
    if recipe == recipes.TORCH:
        raise Unsupported(
            "PyTorch runs no ONNX graph, which is what a vendor's quantiser makes. "
            "Use --engine ort,openvino, or --quantizer builtin"
        )
    if recipe not in recipes.INT8:
        raise Unsupported("this engine is given no INT8 graph. Use --quantizer builtin")
    vendor, form = VENDORS[quantizer], _form(recipes.INT8[recipe])
    if form not in vendor.forms:
        raise Unsupported(vendor.why_no_other)
    return str(VendorRecipe(quantizer, vendor.forms[form]))


def recipes_of(quantizer: Quantizer) -> list[str]:
    """Every INT8 graph that it can make."""
    if quantizer not in VENDORS:
        return list(recipes.INT8)
    return [name for name, recipe in RECIPES.items() if recipe.quantizer == quantizer]


def is_int8(recipe: str) -> bool:
    return recipe in recipes.INT8 or recipe in RECIPES


def quantizer_of(recipe: str) -> Quantizer:
    return RECIPES[recipe].quantizer if recipe in RECIPES else Quantizer.BUILTIN


def installed() -> dict[Quantizer, str]:
    """Each vendor that is here, with its version. None is imported."""
    found = {}
    for quantizer, vendor in VENDORS.items():
        try:
            found[quantizer] = metadata.version(vendor.package)
        except metadata.PackageNotFoundError:
            continue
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
