"""How far outputs are from the reference's, as figures."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infer_bench.core.items import ItemAnswers

IDENTICAL_DB = 200.0  # stands for infinity, which JSON lacks


@dataclass(frozen=True)
class OutputDrift:
    name: str
    snr_db: float | None = None
    max_abs_err: float | None = None
    score_snr_db: float | None = None  # of columns within 0 to 1 that stand beside far larger ones
    matched: float | None = None  # share of equal integers, or of detections found by both
    score_levels: int | None = None  # set if those scores take only a few values, and should not
    varying_snr_db: float | None = None  # with only what varies between items as the signal


@dataclass
class Answers:
    """Counts over the items of a classifier."""

    compared: int = 0
    agreed: int = 0
    labelled: int = 0
    both_right: int = 0
    only_cell_right: int = 0
    only_reference_right: int = 0
    in_top5: int | None = None


@dataclass(frozen=True)
class Drift:
    evaluated: int
    fault: str | None = None  # a wrong shape or a non-finite value; the figures stop there
    outputs: tuple[OutputDrift, ...] = ()
    answers: Answers | None = None
    by_item: ItemAnswers | None = None

    def on_what_varies(self, but: Collection[str] = ()) -> "Drift":
        """The drift with SNRs that count only what varies between items as the signal."""
        outputs = (
            each
            if each.varying_snr_db is None or each.name in but
            else replace(each, snr_db=each.varying_snr_db)
            for each in self.outputs
        )
        return replace(self, outputs=tuple(outputs))


def decibels(signal: float, noise: float) -> float:
    # The floor keeps rounding noise on an output of zeros from counting as total loss.
    ratio = max(signal, 1e-6) / noise if noise else math.inf
    return min(10 * math.log10(ratio), IDENTICAL_DB) if ratio > 0 else -IDENTICAL_DB


def snr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    signal, error = signal_and_error(expected, actual)
    return decibels(float(np.sum(signal**2)), float(np.sum(error**2)))


def signal_and_error(expected: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    finite = np.isfinite(expected)
    signal = np.where(finite, expected, 0).astype("f8")
    return signal, np.where(finite, actual, 0) - signal


def worst_db(drift: Drift) -> float:
    if drift.fault:
        return -IDENTICAL_DB
    scores_db = [output.score_snr_db for output in drift.outputs if output.score_snr_db is not None]
    return min([*map(output_db, drift.outputs), *scores_db], default=IDENTICAL_DB)


def output_db(output: OutputDrift) -> float:
    """The output's SNR. The share of values or rows that do not match counts as noise."""
    matched_db = None if output.matched is None else as_db(1 - output.matched)
    return min((db for db in (output.snr_db, matched_db) if db is not None), default=IDENTICAL_DB)


def as_noise(snr_db: float) -> float:
    return 10 ** (-snr_db / 10)


def as_db(noise: float) -> float:
    return min(-10 * math.log10(noise), IDENTICAL_DB) if noise > 0 else IDENTICAL_DB


def together_db(parts: Sequence[float]) -> float:
    """Roundings are nearly independent, so their noise adds up."""
    return as_db(sum(map(as_noise, parts)))


@dataclass(frozen=True)
class Sensitivity:
    """The outputs' SNR when one layer alone is rounded. None marks a part that is not rounded."""

    layer: str
    operator: str
    snr_db: float  # with both parts
    weights_snr_db: float | None
    output_snr_db: float | None
    share: float  # of all layers' noise
