"""The raw records of a run. Every figure in a summary is derived from these.

Their fields are a stored format: add with a default, and never rename or remove.
"""

from dataclasses import dataclass, field
from typing import Any

from infer_bench.commands.ops.formula import Formula
from infer_bench.core.cell import Cell
from infer_bench.core.manifest import Manifest
from infer_bench.data.spec import Prepared
from infer_bench.engines.base import Evidence, Runtime
from infer_bench.measure.bench import Costs
from infer_bench.measure.system_load import Surroundings
from infer_bench.measure.timing import Turn
from infer_bench.system.machine import Machine
from infer_bench.tasks.drift import Drift


@dataclass(frozen=True)
class Header:
    format: int
    infer_bench: str
    started: str
    request: dict[str, Any]  # the flags, as given
    machine: Machine
    command: str = "sweep"
    trim: float = 0.0  # the share of blocks left out at each end of a mean


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    runtimes: dict[str, Runtime]  # by `engine device`


@dataclass(frozen=True)
class ModelRecord:
    subject: str  # Cell.subject
    hash: str
    manifest: Manifest
    reference: str
    evaluation: Prepared
    evaluation_hash: str
    calibration: Prepared | None = None
    calibration_hash: str | None = None

    @property
    def data_hashes(self) -> tuple[str, str | None]:
        return self.evaluation_hash, self.calibration_hash


@dataclass(frozen=True)
class Metric:
    value: float
    reference: float
    delta_lo: float
    delta_hi: float


@dataclass(frozen=True)
class Check:
    cell_id: str
    recipe: str
    artifact_hash: str
    build_s: float
    size_mb: float
    costs: Costs
    evidence: Evidence
    drift: Drift
    metric: Metric | None = None
    sensors: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    cell_id: str
    status: str  # `unsupported` or `failed`
    reason: str
    log: str = ""


@dataclass(frozen=True)
class Process:
    """What one worker gave in one block."""

    turns: list[Turn]  # one a round
    settled: bool = True
    device_ms: list[float] = field(default_factory=list)


Part = dict[str, Process]  # rivals that were in memory together, by cell id


@dataclass(frozen=True)
class Block:
    contest: str  # Cell.contest
    index: int
    parts: list[Part]
    wall_s: float
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class Quota:
    """How many blocks each contest gets. Fixed once, after the pilot blocks."""

    blocks: dict[str, int]


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Window:
    """A stretch of `--duration`. A hold that was cut short starts again from `at_s` 0."""

    cell_id: str
    at_s: float
    seconds: float
    calls: int
    p50_ms: float
    max_ms: float
    throughput: float
    sensors: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuning:
    """What a search found, before it was measured afresh."""

    winner: str | None  # a cell id
    untuned: str | None  # the best cell at its engine's usual settings
    timed: int
    possible: int
    search_s: float
    cut_short: bool = False


@dataclass(frozen=True)
class Pipeline:
    """A cell fed from files. Each list has one figure a block."""

    cell_id: str
    # For one batch: read, decode, preprocess, copy, engine, and `wait-N` with N workers.
    stages_ms: dict[str, list[float]]
    throughput: dict[str, list[float]]  # items a second, by the number of prefetching workers


@dataclass(frozen=True)
class Operator:
    """What one call of a case of `ops` does."""

    subject: str  # Cell.subject
    suite: str
    kind: str
    variant: str
    flops: int
    values: int  # read and written, at the least
    steps: int | None = None  # of the scalar probe
    ranks: int | None = None  # of an all-reduce
    layers: dict[str, int] = field(default_factory=dict)  # by model, how many have this shape
    has_shortcuts: bool = False  # a library may do less arithmetic than `flops`, as Winograd's does


@dataclass(frozen=True)
class Operators:
    cases: tuple[Operator, ...]
    formulas: tuple[Formula, ...] = ()


Record = (
    Plan
    | ModelRecord
    | Check
    | Failure
    | Block
    | Quota
    | Note
    | Window
    | Tuning
    | Pipeline
    | Operators
)
KINDS: dict[str, type] = {
    "plan": Plan,
    "model": ModelRecord,
    "check": Check,
    "failure": Failure,
    "block": Block,
    "quota": Quota,
    "note": Note,
    "window": Window,
    "tuning": Tuning,
    "pipeline": Pipeline,
    "operators": Operators,
}
