"""What every vendor's quantiser is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from infer_bench.data.inputs import Inputs, Sample
from infer_bench.models.recipes import Int8Recipe
from infer_bench.workers.server import heartbeat

Settings = dict[str, str]  # the arguments that depend on the engine, the CPU or the model


class Calibration:
    """The calls that calibrate the built-in quantiser, read from disk on each pass.

    It is both an iterable, for NNCF, and the data reader of ONNX Runtime and Model Optimizer.
    """

    def __init__(self, items: Inputs, fixed_batch: int | None) -> None:
        self._items, self._fixed_batch = items, fixed_batch
        self.rewind()

    def __iter__(self) -> Iterator[Sample]:
        for feed in self._items.calibration_batches(self._fixed_batch):
            heartbeat("calibrating")
            yield feed

    def __len__(self) -> int:
        return len(range(0, self._items.count, self._fixed_batch or 1))

    def get_first(self) -> Sample:
        return next(iter(self))

    def get_next(self) -> Sample | None:
        return next(self._unread, None)

    def rewind(self) -> None:
        self._unread = iter(self)


@dataclass(frozen=True)
class VendorJob:
    source: Path  # a copy of the FP32 graph, in a folder that the vendor may litter
    output: Path  # in that folder too
    recipe: Int8Recipe
    calibration: Calibration
    is_large: bool  # its weights are in a second file, and the result's must be
    is_transformer: bool
    has_other_activations: bool  # than ReLU and ReLU6
