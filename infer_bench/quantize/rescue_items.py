"""The items that may steer a rescue: those that calibrate INT8 and are never evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infer_bench.core.manifest import Input
from infer_bench.core.task import Task
from infer_bench.data.inputs import FINGERPRINTS_FILE, Inputs, Sample

FEWEST_LEFT = 8


@dataclass(frozen=True)
class Steering:
    items: tuple[int, ...]  # positions among the calibration items
    task: Task | None = None  # as the sweep scores it
    labelled: bool = False  # they have labels for that task, numbered as the evaluation's are


def unevaluated(calibration: Path, count: int, evaluation: Path) -> tuple[int, ...]:
    """The numbers of the `count` stored calibration items that are not evaluated."""
    ours, theirs = (np.load(folder / FINGERPRINTS_FILE) for folder in (calibration, evaluation))
    evaluated = np.isin(ours, theirs)
    # An unreadable picture has a fingerprint and is not stored, so an item's may lie further on.
    skipped = len(ours) - count
    return tuple(n for n in range(count) if not evaluated[n : n + skipped + 1].any())


def too_few_left(left: int, count: int) -> bool:
    """`left` of the `count` calibration items remain once the evaluated ones are left out."""
    return left < min(FEWEST_LEFT, count)


class Subset(Inputs):
    def __init__(self, folder: Path, specs: Sequence[Input], kept: Sequence[int]) -> None:
        super().__init__(folder, specs)
        self._kept = list(kept)
        self.count, self.labels = len(kept), self.labels[self._kept]
        self._frames = None if self._frames is None else self._frames[self._kept]
        self._with_targets = {n for n, index in enumerate(kept) if index in self._with_targets}

    def names(self) -> list[str]:
        names = super().names()
        return [names[index] for index in self._kept]

    def target(self, index: int) -> np.ndarray:
        return super().target(self._kept[index])

    def batch(self, start: int, size: int) -> Sample:
        return self.feeds([[self._kept[(start + n) % self.count] for n in range(size)]])[0]

    def input_size(self, index: int, image: Input) -> tuple[int, int]:
        return super().input_size(self._kept[index], image)
