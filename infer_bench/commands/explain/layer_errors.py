"""The findings on where a cell's error comes from, as plain values that any process can read."""

from dataclasses import dataclass

from infer_bench.core.drift import Sensitivity
from infer_bench.core.precision import Precision
from infer_bench.core.task import TaskKind

_SHARP_DB = 10


@dataclass(frozen=True)
class Stage:
    """The drift at one layer's output, with all that came before it."""

    layer: str
    operator: str
    snr_db: float
    channel_snr_db: float  # of the median channel, which one huge channel cannot hide

    @property
    def worst_db(self) -> float:
        return min(self.snr_db, self.channel_snr_db)


@dataclass(frozen=True)
class Ranking:
    layers: tuple[Sensitivity, ...]
    items: int


@dataclass(frozen=True)
class Taps:
    names: tuple[str, ...]
    batch: int
    starts: tuple[int, ...]
    share_of_layers: float  # the others' results were not found in the graph


@dataclass(frozen=True)
class Item:
    """An input, with its flipped class, or with how its answer changed, or with only its SNR."""

    name: str
    snr_db: float | None  # None: its raw outputs were not kept
    reference: str | None = None
    answer: str | None = None
    label: str | None = None
    margin: float | None = None  # by which the reference preferred its answer to the cell's
    change: float | None = None  # of its boxes, mask, labels or embedding
    how: str | None = None
    picture: str | None = None  # within the run's folder


@dataclass(frozen=True)
class ClassChange:
    """Numbers of boxes, pixels or labels."""

    name: str
    reference: int
    lost: int
    gained: int
    changed: int

    @property
    def differing(self) -> int:
        return self.lost + self.gained + self.changed


@dataclass(frozen=True)
class Changes:
    kind: TaskKind
    compared: int  # items
    threshold: float | None  # the score over which a box or a label counts
    classes: tuple[ClassChange, ...]  # the most changed first


@dataclass(frozen=True)
class LayerErrors:
    precision: Precision
    evaluated: int
    snr_db: float | None  # of the cell's worst output
    fault: str | None
    flipped: int | None  # None: the model has no classes
    items: tuple[Item, ...]  # those whose answer changed, the most first; else those that drift
    stages: tuple[Stage, ...] = ()
    stages_simulated: bool = False
    stage_items: int = 0
    sensitive: tuple[Sensitivity, ...] = ()  # the most sensitive first; always simulated
    sensitivity_items: int = 0
    notes: tuple[str, ...] = ()
    changes: Changes | None = None

    @property
    def falls_db(self) -> list[float]:
        """The distance by which each stage lies under the worst SNR before it."""
        falls, worst = [], float(self.precision.traits.one_layer_db)
        for stage in self.stages:
            now = max(stage.worst_db, 0)  # below 0 dB all is lost already
            falls.append(max(worst - now, 0))
            worst = min(worst, now)
        return falls

    @property
    def entry(self) -> Stage | None:
        """The stage at which the drift enters, or None if it builds up little by little."""
        falls = self.falls_db
        sharpest = max(falls, default=0)
        return self.stages[falls.index(sharpest)] if sharpest >= _SHARP_DB else None
