"""The result row: all that is known of one cell. docs/results.md describes the fields."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from infer_bench.core.cell import Cell
from infer_bench.core.drift import OutputDrift
from infer_bench.core.estimate import Estimate
from infer_bench.core.precision import Precision
from infer_bench.core.quantizer import Quantizer
from infer_bench.core.serialization import TextEnum
from infer_bench.core.status import Status
from infer_bench.core.task import METRIC_TITLES, Task

T = TypeVar("T")
INTERNAL = {"internal": True}  # marks a field that summaries and the Python API leave out


@dataclass(frozen=True)
class Gap:
    """What keeps a cell that was chosen from being fit to ship."""

    text: str
    flag: str | None = None  # that mends it. Without one, the text says what to do


@dataclass(frozen=True)
class LostClass:
    """A class that is shown to lose most of its right answers."""

    name: str
    reference_right: int
    right: int
    least_lost: float  # the lower end of the interval on that share
    not_calibrated: bool  # no calibration item has it

    def __str__(self) -> str:
        text = (
            f"in the class '{self.name}' it keeps {self.right} of the reference's "
            f"{self.reference_right} right answers"
        )
        lack = ", and calibration had no item of that class (add some with --calib)"
        return text + lack if self.not_calibrated else text


@dataclass(kw_only=True)
class Row:
    """What was not measured is None. Names and order are released: add fields at the end."""

    cell: Cell = field(metadata=INTERNAL)
    outputs: tuple[OutputDrift, ...] = field(default=(), metadata=INTERNAL)
    other_sensors: dict[str, Any] = field(default_factory=dict, metadata=INTERNAL)
    task: Task | None = field(default=None, metadata=INTERNAL)
    # What backs its accuracy: see analysis/backing.py.
    gaps: tuple[Gap, ...] = field(default=(), metadata=INTERNAL)
    exact: bool = field(default=False, metadata=INTERNAL)  # but for FP32's rounding
    reference_reduced: str | None = field(default=None, metadata=INTERNAL)  # to what, as in INT8
    reference_doubt: str | None = field(default=None, metadata=INTERNAL)  # that it works at all
    guesses: dict[str, str] = field(default_factory=dict, metadata=INTERNAL)  # in preprocessing
    unscored: tuple[OutputDrift, ...] = field(default=(), metadata=INTERNAL)  # of `outputs`
    lost_class: LostClass | None = field(default=None, metadata=INTERNAL)
    detects: bool = field(default=False, metadata=INTERNAL)  # `matched` is of detections
    is_random: bool = field(default=False, metadata=INTERNAL)  # in some output
    training_mode: str | None = field(default=None, metadata=INTERNAL)  # says where it is on
    # How it stands: see analysis/choice.py and overall.py.
    log_costs: dict[int, float] = field(default_factory=dict, metadata=INTERNAL)  # by block
    only_unscored: bool = field(default=False, metadata=INTERNAL)  # nothing else rules it out
    passed_over: bool = field(default=False, metadata=INTERNAL)  # the fastest, yet not chosen
    undecided_with_recommended: bool = field(default=False, metadata=INTERNAL)
    undecided_with_chosen: bool = field(default=False, metadata=INTERNAL)
    outranked: bool = field(default=False, metadata=INTERNAL)  # another model is chosen overall
    model: str
    engine: str
    device: str
    precision: Precision
    batch: int
    threads: int
    weights: str | None = None
    shape: str | None = None
    cell_id: str
    machine: str = ""
    emulated: bool = False
    model_hash: str | None = None
    status: Status = Status.PENDING
    reason: str | None = None
    recommended: bool = False
    tied_with_recommended: bool | None = None
    ruled_out: str | None = None
    # What ran
    ran_on: str | None = None
    ran_precision: str | None = None
    precision_share: float | None = None
    evidence: str | None = None
    other_precisions: str | None = None
    node_share: float | None = None
    library: str | None = None
    # Time
    p50_ms: float | None = None
    p50_lo_ms: float | None = None
    p50_hi_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    mean_ms: float | None = None
    std_ms: float | None = None
    samples: int | None = None
    processes: int | None = None
    throughput: float | None = None
    device_p50_ms: float | None = None
    speedup: float | None = None
    speedup_lo: float | None = None
    speedup_hi: float | None = None
    baseline: str | None = None
    tied: bool | None = None
    # Accuracy
    top1: float | None = None
    top5: float | None = None
    top1_ref: float | None = None
    top1_delta_lo: float | None = None
    top1_delta_hi: float | None = None
    evaluated: int | None = None
    labelled: int | None = None
    agreement: float | None = None
    snr_db: float | None = None
    max_abs_err: float | None = None
    matched: float | None = None
    reference: str | None = None
    metric: float | None = None
    metric_ref: float | None = None
    metric_delta_lo: float | None = None
    metric_delta_hi: float | None = None
    # The model, and its costs
    untrained: bool | None = None
    timing_only: bool | None = None
    parameters: int | None = None
    gmacs: float | None = None
    recipe: str | None = None
    engine_version: str | None = None
    build_s: float | None = None
    load_s: float | None = None
    first_call_ms: float | None = None
    size_mb: float | None = None
    peak_rss_mb: float | None = None
    cpu_percent: float | None = None
    # Sensors
    joules_per_item: float | None = None
    watts: float | None = None
    energy_source: str | None = None
    temperature_c: float | None = None
    throttled: str | None = None
    gpu_memory_mb: float | None = None
    gpu_memory_all_mb: float | None = None
    gpu_percent: float | None = None
    gpu_clock_mhz: float | None = None
    gpu_memory_clock_mhz: float | None = None
    # Traffic, the choice, and further intervals
    concurrency: int | None = None
    scenario: str | None = None
    rate: float | None = None
    chosen: bool = False
    tied_with_chosen: bool | None = None
    blocks: int | None = None
    p99_lo_ms: float | None = None
    p99_hi_ms: float | None = None
    throughput_lo: float | None = None
    throughput_hi: float | None = None
    agreement_lo: float | None = None
    agreement_hi: float | None = None
    top1_gained: int | None = None
    top1_lost: int | None = None
    frames: int | None = None
    missed: int | None = None
    dropped: int | None = None
    max_rate: float | None = None
    max_rate_hi: float | None = None
    server_limit_ms: float | None = None
    held_s: float | None = None
    held_first_p50_ms: float | None = None
    held_last_p50_ms: float | None = None
    # The input pipeline
    read_ms: float | None = None
    decode_ms: float | None = None
    preprocess_ms: float | None = None
    copy_ms: float | None = None
    engine_ms: float | None = None
    fed_pace: str | None = None
    prefetched_pace: str | None = None
    prefetch_workers: int | None = None
    fed_throughput: float | None = None
    fed_throughput_lo: float | None = None
    fed_throughput_hi: float | None = None
    prefetched_throughput: float | None = None
    prefetched_throughput_lo: float | None = None
    prefetched_throughput_hi: float | None = None
    # The task
    metric_name: str | None = None
    map50: float | None = None
    map50_ref: float | None = None
    neighbour_agreement: float | None = None
    # Who made the INT8 version
    quantizer: Quantizer | None = None
    quantizer_version: str | None = None
    # Several files of a model, several models, and what backs the choice
    model_variant: str | None = None
    chosen_overall: bool = False
    fit_to_ship: bool | None = None
    # The call on an undisturbed machine, and by the runtime's own timer
    quiet_ms: float | None = None
    quiet_lo_ms: float | None = None
    quiet_hi_ms: float | None = None
    quiet_speedup: float | None = None
    quiet_speedup_lo: float | None = None
    quiet_speedup_hi: float | None = None
    runtime_p50_ms: float | None = None
    never_quiet: bool = field(default=False, metadata=INTERNAL)
    # Which items were timed, and beside what
    timed_items: int | None = None
    fastest_item_ms: float | None = None
    slowest_item_ms: float | None = None
    busy_share: float | None = None
    first_batch_only: bool = field(default=False, metadata=INTERNAL)  # though there were more
    why_time_may_vary: str | None = field(default=None, metadata=INTERNAL)  # from item to item

    @classmethod
    def of(cls, cell: Cell) -> "Row":
        row = cls(cell=cell, cell_id=cell.id, **vars(cell))
        if cell.precision == Precision.INT8 and not cell.model_variant:
            row.quantizer = cell.quantizer or Quantizer.BUILTIN
        return row

    @classmethod
    def field_names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.metadata != INTERNAL]

    def add_sensors(self, readings: dict[str, Any]) -> None:
        """A sensor names its own readings, and one that has no field here is kept too."""
        declared = self.field_names()
        for name, value in readings.items():
            if name in declared:
                setattr(self, name, value)
            else:
                self.other_sensors[name] = value

    def as_dict(self) -> dict[str, Any]:
        """Plain values. A model with several outputs also gets fields such as `snr_db.boxes`."""
        declared = {name: getattr(self, name) for name in self.field_names()}
        values = dict.fromkeys(Row.field_names()) | self.other_sensors
        if len(self.outputs) > 1:
            for name in ("snr_db", "max_abs_err", "matched"):
                for output in self.outputs:
                    if (value := getattr(output, name)) is not None:
                        values[f"{name}.{output.name}"] = value
        values |= declared  # a subclass's own fields come last
        return {k: str(v) if isinstance(v, TextEnum) else v for k, v in values.items()}

    @property
    def rival_name(self) -> str:
        """Tells a cell from its rivals."""
        device = [] if self.device == "cpu" else [self.device]
        return " ".join([self.engine, *device, self.cell.precision_name])

    @property
    def is_ok(self) -> bool:
        return self.status == Status.OK

    @property
    def shown_status(self) -> str:
        """For a reader, to whom a command may say more than the released statuses can."""
        return self.status

    @property
    def runs_as_given(self) -> bool:
        """The model's own file, at the precision that it has."""
        unconverted = self.precision == Precision.FP32 or bool(self.reference_reduced)
        return unconverted and not self.model_variant

    @property
    def is_baseline(self) -> bool:
        return self.baseline == self.rival_name

    @property
    def verdict(self) -> str:
        """`ship` or `fastest`, if the verdict names this cell."""
        if not self.chosen or self.outranked:
            return ""
        return "ship" if self.fit_to_ship else "fastest"

    @property
    def shows_scaling(self) -> bool:
        """Sound, and timed one call after another, so its time follows its work and hardware."""
        queued = self.concurrency or self.scenario or self.rate
        return self.is_ok and bool(self.samples) and not queued

    @property
    def time_may_vary(self) -> bool:
        """From item to item: it is shown to, or the graph has a reason to."""
        return bool(self.slowest_item_ms or self.why_time_may_vary)

    @property
    def case_flops(self) -> int | None:
        """Set where a cell is one size of a kernel, which its shape names, and not a model."""
        return None

    @property
    def agreeing(self) -> Estimate | None:
        """The share of answers, nearest neighbours or detections that are the reference's."""
        shares = (self.agreement, self.neighbour_agreement, self.matched)
        share = next((each for each in shares if each is not None), None)
        return None if share is None else Estimate(share, self.agreement_lo, self.agreement_hi)

    @property
    def metric_title(self) -> str | None:
        """Of a built-in metric."""
        return METRIC_TITLES.get(self.metric_name or "")

    # Each of these raises ValueError for a cell that lacks the figure.
    @property
    def p50(self) -> Estimate:
        return Estimate(known(self.p50_ms), self.p50_lo_ms, self.p50_hi_ms)

    @property
    def quiet(self) -> Estimate:
        return Estimate(known(self.quiet_ms), self.quiet_lo_ms, self.quiet_hi_ms)

    @property
    def quiet_over_baseline(self) -> Estimate:
        return Estimate(known(self.quiet_speedup), self.quiet_speedup_lo, self.quiet_speedup_hi)

    @property
    def items_a_second(self) -> Estimate:
        return Estimate(known(self.throughput), self.throughput_lo, self.throughput_hi)

    @property
    def over_baseline(self) -> Estimate:
        return Estimate(known(self.speedup), self.speedup_lo, self.speedup_hi)

    @property
    def top1_change(self) -> Estimate:
        change = known(self.top1) - known(self.top1_ref)
        return Estimate(change, self.top1_delta_lo, self.top1_delta_hi)

    @property
    def metric_change(self) -> Estimate:
        change = known(self.metric) - known(self.metric_ref)
        return Estimate(change, self.metric_delta_lo, self.metric_delta_hi)


def as_dicts(rows: list[Row]) -> list[dict[str, Any]]:
    """Some fields exist for some models or commands only; every row gets them all."""
    dicts = [row.as_dict() for row in rows]
    blank = dict.fromkeys(name for each in dicts for name in each)
    return [blank | each for each in dicts]


def known(value: T | None) -> T:
    """A figure that must have been measured, going by what else its row holds."""
    if value is None:
        raise ValueError("a figure is missing")
    return value
