"""What every vendor's quantiser is given."""

from dataclasses import dataclass
from pathlib import Path

from infer_bench.data.inputs import Calibration
from infer_bench.models.recipes import Int8Recipe

Settings = dict[str, str]  # the arguments that depend on the engine, the CPU or the model


@dataclass(frozen=True)
class VendorJob:
    source: Path  # a copy of the FP32 graph, in a folder that the vendor may litter
    output: Path  # in that folder too
    recipe: Int8Recipe
    calibration: Calibration
    is_large: bool  # its weights are in a second file, and the result's must be
    is_transformer: bool
    has_other_activations: bool  # than ReLU and ReLU6
