"""The raw records of a run. Every figure in a summary is derived from these.

Their fields are a stored format. A new one has a default that means "not recorded", and a new kind
may be absent. Any other change raises the format's number in `store/run.py`, and gets a step in
`store/migrations/`.
"""

import itertools
import math
import statistics
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from infer_bench.core.cell import Cell, Status
from infer_bench.core.drift import Drift
from infer_bench.core.evidence import Evidence, Runtime
from infer_bench.core.items import ClassCount, Items, ItemTallies
from infer_bench.core.machine import Machine
from infer_bench.core.manifest import Manifest, SizeRange
from infer_bench.core.precision import Precision
from infer_bench.core.task import Task, TaskKind

TRIM = 0.2


@dataclass(frozen=True)
class Header:
    format: int
    infer_bench: str
    started: str
    request: dict[str, Any]  # the flags, as given
    machine: Machine
    command: str = "sweep"
    trim: float = TRIM  # the share of blocks left out at each end of a mean
    started_in: str | None = None  # the working directory, relative to the run's folder
    code_hashes: dict[str, str] = field(default_factory=dict)  # of the user's functions, by flag


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    runtimes: dict[str, Runtime]  # by `engine device`
    left_out: dict[str, str] = field(default_factory=dict)  # why a usual engine could not run


@dataclass(frozen=True)
class Prepared:
    origin: str  # `user`, `sample photos`, `sample digits` or `made-up inputs`
    count: int
    labelled: int
    unreadable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    kind: TaskKind | None = None  # the task that the labels call for
    classes: tuple[str, ...] = ()  # names, by the labels' class index
    class_ids: tuple[int, ...] = ()  # COCO's category ids, likewise
    folder: str | None = None  # where the items are, if they are picture files
    bit_depth: int | None = None  # of its 16-bit pictures, if they use fewer
    preprocessed_by: str | None = None  # `flags`, `function`, or `user` for arrays
    unread_texts: tuple[str, ...] = ()  # the headings of columns of text that the model never saw
    labels_seen: tuple[str, ...] | None = None  # the classes of calibration items, by name
    guesses: dict[str, str] = field(
        default_factory=dict
    )  # guesses about the data, by the flag that settles each
    sizes: SizeRange | None = None  # if items keep their own
    instance_metric: str | None = None  # that the objects' outlines or keypoints were read for
    keypoint_sigmas: tuple[float, ...] = ()

    @property
    def synthetic(self) -> bool:
        return self.origin == "made-up inputs"


@dataclass(frozen=True)
class VariantRecord:
    file: str
    format: str  # the name of a Format
    hash: str
    manifest: Manifest


@dataclass(frozen=True)
class ModelRecord:
    subject: str  # Cell.model_key
    hash: str
    manifest: Manifest
    reference: str
    evaluation: Prepared
    evaluation_hash: str
    calibration: Prepared | None = None
    calibration_hash: str | None = None
    task: Task | None = None
    seen_twice: int = 0  # evaluated items that calibrate INT8 too
    items: Items | None = None
    variants: dict[str, VariantRecord] = field(default_factory=dict)  # by label

    def for_cell(self, cell: Cell) -> "ModelRecord":
        """The record for the file that the cell runs. A variant has no calibration."""
        own = self.variants.get(cell.model_variant or "")
        if not own:
            return self
        uncalibrated = replace(self, calibration=None, calibration_hash=None, seen_twice=0)
        return replace(uncalibrated, hash=own.hash, manifest=own.manifest)

    @property
    def data_hashes(self) -> tuple[str, str | None]:
        return self.evaluation_hash, self.calibration_hash


@dataclass(frozen=True)
class Metric:
    value: float
    reference: float
    delta_lo: float
    delta_hi: float
    name: str | None = None  # built in, or module:function
    items: int | None = None  # how many items were scored
    map50: float | None = None
    map50_reference: float | None = None
    same_neighbours: float | None = None  # the share of embeddings whose nearest is the reference's
    by_item: ItemTallies | None = None  # of a built-in metric
    # A user's function on each resample, packed. The same items give the same resamples.
    resampled: str | None = None
    # What the reference's outputs score by a user's function when shuffled among the items: the
    # best of several tries. None if the order changes nothing.
    shuffled: float | None = None
    by_class: tuple[ClassCount, ...] = ()  # of a built-in metric


@dataclass(frozen=True)
class Costs:
    load_s: float
    first_call_ms: float
    peak_rss_mb: float | None
    settings: dict[str, Any]


@dataclass(frozen=True)
class MadeUpInputs:
    """All that is needed to make a self-test's inputs again."""

    kind: str  # `pictures`, `texts` or `arrays`
    count: int
    size: tuple[int, ...] = ()  # of the pictures
    checksum: str = ""


@dataclass(frozen=True)
class Excerpt:
    places: str  # packed indices into all calls' values, laid end to end
    values: str  # packed
    snr_db: float | None = None  # against the reference's


@dataclass(frozen=True)
class Excerpts:
    """Some values of one input or output."""

    shapes: tuple[tuple[int, ...], ...]  # in each call
    parts: tuple[Excerpt, ...]  # of all its values, and then perhaps of its scores of 0 to 1 alone


@dataclass(frozen=True)
class SelfTest:
    made_up: MadeUpInputs
    inputs: tuple[Excerpts, ...]
    outputs: tuple[Excerpts, ...]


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
    quantizer_version: str | None = None  # the version of a vendor's quantiser
    self_test: SelfTest | None = None
    # The revision and the tool's version of each step that made the artifact, by its name.
    steps: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadedFile:
    path: str  # from the folder that the code is imported from, or from `~`
    hash: str
    place: str | None  # where the code would find it in a folder of its own, if anywhere
    is_module: bool = False
    from_current_folder: bool = False  # it was opened by `path` itself


@dataclass(frozen=True)
class LoadedCode:
    """The user's files that a function or a module imported or read while it ran."""

    subject: str  # Cell.model_key
    flag: str  # `preprocess`, `head`, `metric` or `model`
    files: tuple[LoadedFile, ...]


@dataclass(frozen=True)
class Failure:
    cell_id: str
    status: Status  # unsupported or failed
    reason: str
    log: str = ""
    skipped: bool = False  # `ops` left it out, for time or for room
    needs_budget_s: float | None = None  # about the --budget that would admit it


@dataclass(frozen=True)
class Batches:
    """Consecutive batches of the shuffled items. After the last comes the first again."""

    first: int
    count: int
    backwards: bool = False

    def numbers(self, total: int) -> list[int]:
        """The batch numbers in the order of the calls, where the items make `total` batches."""
        numbers = [(self.first + offset) % total for offset in range(self.count)]
        return numbers[::-1] if self.backwards else numbers


@dataclass(frozen=True)
class TimedSizes:
    """The items of a turn, where they keep their own sizes. A batch may then be short."""

    batches: list[list[int]]  # each item's size, in call order: the product of its open sizes
    total: int  # the number of batches that all the items make
    differ: bool  # not all the items have one size
    mean_items: float  # of a batch, over all of them
    mean_work: float  # likewise: its items times its largest size


@dataclass(frozen=True)
class Turn:
    samples_ns: list[int]
    wall_ns: int
    cpu_ns: int
    rate: float | None = None  # calls a second that were offered, if they did not wait their turn
    missed: int = 0  # of the samples, those past their deadline
    dropped: int = 0  # frames that were never started
    waited_ns: int | None = None  # for a CPU, summed over the worker's threads; Linux only
    runtime_ns: int | None = None  # a typical call, by the runtime's own timer
    yardstick_ns: int | None = None  # a fixed workload's fastest call, before this turn's round
    yardstick_waited: bool = False  # it waited for a CPU, so its time says nothing of the machine
    batches: Batches | None = None  # those that its calls cycled through. None: only the first
    busy: bool = False  # other programs took the CPUs during its round
    sizes: TimedSizes | None = None

    @property
    def sizes_differ(self) -> bool:
        return bool(self.sizes and self.sizes.differ)

    def items(self, batch: int) -> int:
        """The number of real items in its calls."""
        if not self.sizes:
            return batch * len(self.samples_ns)
        calls = itertools.islice(itertools.cycle(self.sizes.batches), len(self.samples_ns))
        return sum(map(len, calls))

    @cached_property
    def log_median(self) -> float:
        return math.log(max(statistics.median(self.samples_ns), 1))


@dataclass(frozen=True)
class Process:
    turns: list[Turn]  # one a round
    settled: bool = True
    device_ms: list[float] = field(default_factory=list)
    disturbed: list[Turn] = field(default_factory=list)  # timed again, so they do not count


Part = dict[str, Process]  # rivals that were in memory together, by cell id


@dataclass(frozen=True)
class SystemLoad:
    """The load in the rounds that count. `lost_s` and `repeated_rounds` cover the others."""

    wall_s: float = 0.0
    others_cpu_s: float = 0.0  # of other processes, on the CPUs that the workers may use
    stolen_cpu_s: float = 0.0  # by the hypervisor
    heat_events: int = 0
    gpu_processes: int = 0
    gpu_clocks_mhz: dict[str, list[float]] = field(default_factory=dict)  # a turn each, by cell id
    busy_s: float = 0.0  # of `wall_s`, in rounds whose turns are `busy`
    lost_s: float = 0.0  # to waiting for other programs, and to the work that they disturbed
    repeated_rounds: int = 0


@dataclass(frozen=True)
class Block:
    contest: str  # Cell.group
    index: int
    parts: list[Part]
    wall_s: float  # without what other programs cost
    surroundings: SystemLoad | None = None


@dataclass(frozen=True)
class Quota:
    """The number of blocks that each group gets. It is fixed once, after the pilot blocks."""

    blocks: dict[str, int]


@dataclass(frozen=True)
class Note:
    text: str  # as it was shown, with the name of its model or cell in front
    model: str | None = None  # the model that it is about; empty for the whole run
    of_cell: bool = False

    @property
    def without_heading(self) -> str:
        """The part that the notes of several models may share."""
        return self.text if self.of_cell else self.text.removeprefix(f"{self.model}: ")


@dataclass(frozen=True)
class Window:
    """A stretch of `--duration`. A soak that was cut short starts again from `at_s` 0."""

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
    winner: str | None  # a cell id
    untuned: str | None  # the best cell at its engine's usual settings
    timed: int
    possible: int
    search_s: float
    cut_short: bool = False


@dataclass(frozen=True)
class Pipeline:
    """A cell fed with raw items. Each list has one entry a block."""

    cell_id: str
    # For a batch: read, decode, preprocess, copy, engine, postprocess, and `wait-N` with N workers.
    stages_ms: dict[str, list[float]]
    throughput: dict[str, list[float]]  # items a second, by the number of prefetching workers
    answers_ns: list[list[int]] = field(default_factory=list)  # each from one item to its answer
    fast: bool = False  # it had fast preprocessing
    data_kind: str | None = None  # `images`, `decoded`, `mnist`, `texts` or `arrays`
    picture_size: tuple[int, ...] = ()  # of the picture with the median area


@dataclass(frozen=True)
class FastScore:
    """A cell's outputs with fast preprocessing, against the reference's with the makers'."""

    cell_ids: tuple[str, ...]  # the cell that ran, and then any whose outputs equal its own
    drift: Drift
    metric: Metric | None = None


@dataclass(frozen=True)
class Operator:
    subject: str  # Cell.model_key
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
class Formula:
    device: str
    precision: Precision
    cores: int  # a GPU's multiprocessors
    operations_a_cycle: int
    clock_mhz: float
    unit: str  # the instruction set, or the compute capability

    def gflops(self, threads: int) -> float:
        cores = min(threads, self.cores) if self.device == "cpu" else self.cores
        return cores * self.operations_a_cycle * self.clock_mhz / 1e3


@dataclass(frozen=True)
class Operators:
    cases: tuple[Operator, ...]
    formulas: tuple[Formula, ...] = ()

    @cached_property
    def by_model_key(self) -> dict[str, Operator]:
        return {case.subject: case for case in self.cases}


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
    | FastScore
    | Operators
    | LoadedCode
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
    "fast_score": FastScore,
    "operators": Operators,
    "code": LoadedCode,
}
