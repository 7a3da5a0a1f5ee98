"""What the user says about data, and what is known about it once prepared."""

from dataclasses import dataclass
from pathlib import Path

EVALUATION, CALIBRATION = "evaluation", "calibration"
FINGERPRINTS_FILE = "fingerprints.npy"


@dataclass(frozen=True)
class DataSpec:
    data: Path | None = None
    calib: Path | None = None
    labels: Path | None = None
    classes: Path | None = None
    preprocess: str | None = None  # module:function


@dataclass(frozen=True)
class Prepared:
    origin: str  # `user`, `sample photos`, `sample digits` or `made-up inputs`
    count: int
    labelled: int
    unreadable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def synthetic(self) -> bool:
        return self.origin == "made-up inputs"
