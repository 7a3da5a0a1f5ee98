"""The result row: all that is known of one cell. docs/results.md describes the fields."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from infer_bench.core.cell import Cell, Status
from infer_bench.core.drift import OutputDrift
from infer_bench.core.figures import Estimate
from infer_bench.core.findings import EvidenceGap, LostClass, TrainingMode, Violation
from infer_bench.core.precision import Precision, Quantizer
from infer_bench.core.serialization import TextEnum
from infer_bench.core.task import METRIC_TITLES, Task

T = TypeVar("T")
INTERNAL = {"internal": True}  # marks a field that summaries and the Python API leave out
FAST, MAKERS = "fast", "makers"  # kinds of preprocessing
# The released order of the columns. A new field goes in its group, and at the end here.
_COLUMNS = """
    model engine device precision batch threads weights shape cell_id machine emulated model_hash
    status reason recommended tied_with_recommended ruled_out ran_on ran_precision precision_share
    evidence other_precisions node_share library p50_ms p50_lo_ms p50_hi_ms p90_ms p99_ms mean_ms
    std_ms samples processes throughput device_p50_ms speedup speedup_lo speedup_hi baseline tied
    top1 top5 top1_ref top1_delta_lo top1_delta_hi evaluated labelled agreement snr_db max_abs_err
    matched reference metric metric_ref metric_delta_lo metric_delta_hi untrained timing_only
    parameters gmacs recipe engine_version build_s load_s first_call_ms size_mb peak_rss_mb
    cpu_percent joules_per_item watts energy_source temperature_c throttled gpu_memory_mb
    gpu_memory_all_mb gpu_percent gpu_clock_mhz gpu_memory_clock_mhz concurrency scenario rate
    chosen tied_with_chosen blocks p99_lo_ms p99_hi_ms throughput_lo throughput_hi agreement_lo
    agreement_hi top1_gained top1_lost frames missed dropped max_rate max_rate_hi server_limit_ms
    held_s held_first_p50_ms held_last_p50_ms read_ms decode_ms preprocess_ms copy_ms engine_ms
    fed_pace prefetched_pace prefetch_workers fed_throughput fed_throughput_lo fed_throughput_hi
    prefetched_throughput prefetched_throughput_lo prefetched_throughput_hi metric_name map50
    map50_ref neighbour_agreement quantizer quantizer_version model_variant chosen_overall
    fit_to_ship quiet_ms quiet_lo_ms quiet_hi_ms quiet_speedup quiet_speedup_lo quiet_speedup_hi
    runtime_p50_ms timed_items fastest_item_ms slowest_item_ms busy_share answer_ms answer_lo_ms
    answer_hi_ms postprocess_ms serves_raw_items preprocessing fast_top1 fast_top1_delta_lo
    fast_top1_delta_hi fast_metric fast_metric_delta_lo fast_metric_delta_hi fast_agreement
    mean_lo_ms mean_hi_ms size_min size_mean size_max items_a_call
""".split()  # noqa: SIM905


@dataclass(kw_only=True)
class _Identity:
    cell: Cell = field(metadata=INTERNAL)
    model: str
    engine: str
    device: str
    precision: Precision
    batch: int
    threads: int
    weights: str | None = None
    shape: str | None = None
    concurrency: int | None = None
    scenario: str | None = None
    rate: float | None = None
    model_variant: str | None = None
    quantizer: Quantizer | None = None
    quantizer_version: str | None = None
    cell_id: str
    machine: str = ""
    emulated: bool = False
    model_hash: str | None = None
    engine_version: str | None = None
    parameters: int | None = None
    gmacs: float | None = None
    recipe: str | None = None
    untrained: bool | None = None
    timing_only: bool | None = None
    task: Task | None = field(default=None, metadata=INTERNAL)
    training_mode: TrainingMode | None = field(default=None, metadata=INTERNAL)
    is_random: bool = field(
        default=False, metadata=INTERNAL
    )  # some output differs from call to call

    @property
    def rival_name(self) -> str:
        device = [] if self.device == "cpu" else [self.device]
        return " ".join([self.engine, *device, self.cell.precision_name])


@dataclass(kw_only=True)
class _Standing:
    status: Status = Status.PENDING
    reason: str | None = None
    violations: list[Violation] = field(default_factory=list, metadata=INTERNAL)
    ruled_out: str | None = None  # its `violations` in words, which reporting/ writes
    gaps: tuple[EvidenceGap, ...] = field(default=(), metadata=INTERNAL)
    fit_to_ship: bool | None = None
    recommended: bool = False
    chosen: bool = False
    chosen_overall: bool = False
    outranked: bool = field(default=False, metadata=INTERNAL)  # another model is chosen overall
    passed_over: bool = field(default=False, metadata=INTERNAL)  # the fastest, yet not chosen
    tied: bool | None = None
    tied_with_recommended: bool | None = None
    tied_with_chosen: bool | None = None
    undecided_with_recommended: bool = field(default=False, metadata=INTERNAL)
    undecided_with_chosen: bool = field(default=False, metadata=INTERNAL)

    @property
    def is_ok(self) -> bool:
        return self.status == Status.OK

    @property
    def shown_status(self) -> str:
        """A command may tell its reader more than the released statuses can."""
        return self.status

    @property
    def verdict(self) -> str:
        """This is `ship` or `fastest` if the verdict names this cell, and else empty."""
        if not self.chosen or self.outranked:
            return ""
        return "ship" if self.fit_to_ship else "fastest"


@dataclass(kw_only=True)
class _WhatRan:
    ran_on: str | None = None
    ran_precision: str | None = None
    precision_share: float | None = None
    evidence: str | None = None
    other_precisions: str | None = None
    node_share: float | None = None
    library: str | None = None


@dataclass(kw_only=True)
class _Speed:
    p50_ms: float | None = None
    p50_lo_ms: float | None = None
    p50_hi_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    p99_lo_ms: float | None = None
    p99_hi_ms: float | None = None
    mean_ms: float | None = None
    mean_lo_ms: float | None = None
    mean_hi_ms: float | None = None
    size_min: int | None = None
    size_mean: float | None = None
    size_max: int | None = None
    items_a_call: float | None = None
    sizes_differ: bool = field(default=False, metadata=INTERNAL)
    size_unit: str = field(default="", metadata=INTERNAL)
    std_ms: float | None = None
    throughput: float | None = None
    throughput_lo: float | None = None
    throughput_hi: float | None = None
    device_p50_ms: float | None = None
    runtime_p50_ms: float | None = None
    quiet_ms: float | None = None
    quiet_lo_ms: float | None = None
    quiet_hi_ms: float | None = None
    never_quiet: bool = field(default=False, metadata=INTERNAL)
    baseline: str | None = None
    speedup: float | None = None
    speedup_lo: float | None = None
    speedup_hi: float | None = None
    quiet_speedup: float | None = None
    quiet_speedup_lo: float | None = None
    quiet_speedup_hi: float | None = None
    samples: int | None = None
    processes: int | None = None
    blocks: int | None = None
    busy_share: float | None = None
    timed_items: int | None = None
    fastest_item_ms: float | None = None
    slowest_item_ms: float | None = None
    why_time_may_vary: str | None = field(default=None, metadata=INTERNAL)  # between items
    first_batch_only: bool = field(
        default=False, metadata=INTERNAL
    )  # only one of several was timed
    log_costs: dict[int, float] = field(default_factory=dict, metadata=INTERNAL)  # by block

    @property
    def p50(self) -> Estimate:
        return Estimate(known(self.p50_ms), self.p50_lo_ms, self.p50_hi_ms)

    @property
    def latency_ms(self) -> float | None:
        """What cells are chosen by. A median would ignore the long items, which cost the most."""
        return self.mean_ms if self.sizes_differ else self.p50_ms

    @property
    def latency(self) -> Estimate:
        if not self.sizes_differ:
            return self.p50
        return Estimate(known(self.mean_ms), self.mean_lo_ms, self.mean_hi_ms)

    @property
    def quiet(self) -> Estimate:
        return Estimate(known(self.quiet_ms), self.quiet_lo_ms, self.quiet_hi_ms)

    @property
    def items_a_second(self) -> Estimate:
        return Estimate(known(self.throughput), self.throughput_lo, self.throughput_hi)

    @property
    def over_baseline(self) -> Estimate:
        return Estimate(known(self.speedup), self.speedup_lo, self.speedup_hi)

    @property
    def time_may_vary(self) -> bool:
        """Its time is shown to depend on the item, or the graph gives a reason why it might."""
        return bool(self.slowest_item_ms or self.why_time_may_vary)


@dataclass(kw_only=True)
class _UnderLoad:
    frames: int | None = None
    missed: int | None = None
    dropped: int | None = None
    max_rate: float | None = None
    max_rate_hi: float | None = None
    server_limit_ms: float | None = None
    held_s: float | None = None
    held_first_p50_ms: float | None = None
    held_last_p50_ms: float | None = None


@dataclass(kw_only=True)
class _FromRawItems:
    answer_ms: float | None = None
    answer_lo_ms: float | None = None
    answer_hi_ms: float | None = None
    serves_raw_items: bool = False
    data_kind: str | None = field(default=None, metadata=INTERNAL)
    picture_size: tuple[int, ...] = field(default=(), metadata=INTERNAL)
    read_ms: float | None = None
    decode_ms: float | None = None
    preprocess_ms: float | None = None
    copy_ms: float | None = None
    engine_ms: float | None = None
    postprocess_ms: float | None = None
    fed_pace: str | None = None
    fed_throughput: float | None = None
    fed_throughput_lo: float | None = None
    fed_throughput_hi: float | None = None
    prefetched_pace: str | None = None
    prefetch_workers: int | None = None
    prefetched_throughput: float | None = None
    prefetched_throughput_lo: float | None = None
    prefetched_throughput_hi: float | None = None

    @property
    def answer(self) -> Estimate:
        return Estimate(known(self.answer_ms), self.answer_lo_ms, self.answer_hi_ms)

    @property
    def fed_items_a_second(self) -> Estimate:
        return Estimate(known(self.fed_throughput), self.fed_throughput_lo, self.fed_throughput_hi)


@dataclass(kw_only=True)
class _Preprocessing:
    preprocessing: str | None = None
    fast: "Row | None" = field(default=None, metadata=INTERNAL)  # as scored with the fast kind
    changes_pixels: bool = field(default=False, metadata=INTERNAL)  # it is such a row
    fast_top1: float | None = None
    fast_top1_delta_lo: float | None = None
    fast_top1_delta_hi: float | None = None
    fast_metric: float | None = None
    fast_metric_delta_lo: float | None = None
    fast_metric_delta_hi: float | None = None
    fast_agreement: float | None = None


@dataclass(kw_only=True)
class _Accuracy:
    reference: str | None = None
    reference_reduced: str | None = field(default=None, metadata=INTERNAL)  # its form, such as INT8
    reference_doubt: EvidenceGap | None = field(default=None, metadata=INTERNAL)
    evaluated: int | None = None
    labelled: int | None = None
    top1: float | None = None
    top1_ref: float | None = None
    top1_delta_lo: float | None = None
    top1_delta_hi: float | None = None
    top1_gained: int | None = None
    top1_lost: int | None = None
    top5: float | None = None
    metric: float | None = None
    metric_ref: float | None = None
    metric_delta_lo: float | None = None
    metric_delta_hi: float | None = None
    metric_name: str | None = None
    map50: float | None = None
    map50_ref: float | None = None
    agreement: float | None = None
    agreement_lo: float | None = None
    agreement_hi: float | None = None
    neighbour_agreement: float | None = None
    matched: float | None = None
    snr_db: float | None = None
    max_abs_err: float | None = None
    exact: bool = field(default=False, metadata=INTERNAL)  # equal, but for FP32's rounding
    detects: bool = field(default=False, metadata=INTERNAL)  # `matched` is of detections
    outputs: tuple[OutputDrift, ...] = field(default=(), metadata=INTERNAL)
    unscored: tuple[OutputDrift, ...] = field(default=(), metadata=INTERNAL)  # some of `outputs`
    guesses: dict[str, str] = field(default_factory=dict, metadata=INTERNAL)  # in preprocessing
    lost_class: LostClass | None = field(default=None, metadata=INTERNAL)

    @property
    def agreeing(self) -> Estimate | None:
        """The share of answers, nearest neighbours or detections that are the reference's."""
        shares = (self.agreement, self.neighbour_agreement, self.matched)
        share = next((each for each in shares if each is not None), None)
        return None if share is None else Estimate(share, self.agreement_lo, self.agreement_hi)

    @property
    def metric_title(self) -> str | None:
        return METRIC_TITLES.get(self.metric_name or "")

    @property
    def top1_change(self) -> Estimate:
        change = known(self.top1) - known(self.top1_ref)
        return Estimate(change, self.top1_delta_lo, self.top1_delta_hi)

    @property
    def metric_change(self) -> Estimate:
        change = known(self.metric) - known(self.metric_ref)
        return Estimate(change, self.metric_delta_lo, self.metric_delta_hi)


@dataclass(kw_only=True)
class _Costs:
    build_s: float | None = None
    load_s: float | None = None
    first_call_ms: float | None = None
    size_mb: float | None = None
    peak_rss_mb: float | None = None
    cpu_percent: float | None = None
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
    other_sensors: dict[str, Any] = field(default_factory=dict, metadata=INTERNAL)


@dataclass(kw_only=True)
class Row(
    _Identity,
    _Standing,
    _WhatRan,
    _Speed,
    _UnderLoad,
    _FromRawItems,
    _Preprocessing,
    _Accuracy,
    _Costs,
):
    """What was not measured is None, and a property that needs it raises ValueError."""

    @classmethod
    def of(cls, cell: Cell) -> "Row":
        row = cls(cell=cell, cell_id=cell.id, **vars(cell))
        if cell.precision == Precision.INT8 and not cell.model_variant:
            row.quantizer = cell.quantizer or Quantizer.BUILTIN
        return row

    @classmethod
    def field_names(cls) -> list[str]:
        public = [each.name for each in fields(cls) if each.metadata != INTERNAL]
        return list(dict.fromkeys([*_COLUMNS, *public]))

    def add_sensors(self, readings: dict[str, Any]) -> None:
        """A sensor names its own readings, and one that has no field here is kept too."""
        declared = self.field_names()
        for name, value in readings.items():
            if name in declared:
                setattr(self, name, value)
            else:
                self.other_sensors[name] = value

    def as_dict(self) -> dict[str, Any]:
        """A model with several outputs also gets fields such as `snr_db.boxes`."""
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
    def real_batch(self) -> float:
        """The mean number of items in a call, which may be short if they keep their own sizes."""
        return self.items_a_call or self.batch

    @property
    def max_items_a_second(self) -> float:
        """A server's rate is in requests, each of which is one call."""
        return (self.max_rate or 0) * self.real_batch

    @property
    def runs_as_given(self) -> bool:
        """The cell runs the model's own file, at its own precision, on its makers' pixels."""
        unconverted = self.precision == Precision.FP32 or bool(self.reference_reduced)
        return unconverted and not self.model_variant and not self.changes_pixels

    @property
    def is_baseline(self) -> bool:
        return self.baseline == self.rival_name

    @property
    def shows_scaling(self) -> bool:
        """The cell is sound and had no queue, so its time follows its work and hardware."""
        queued = self.concurrency or self.scenario or self.rate
        return self.is_ok and bool(self.samples) and not queued

    @property
    def case_flops(self) -> int | None:
        """This is set where the cell is one size of a kernel, and not a model."""
        return None


def as_dicts(rows: list[Row]) -> list[dict[str, Any]]:
    """Some fields exist for some models or commands only; every row gets them all."""
    dicts = [row.as_dict() for row in rows]
    blank = dict.fromkeys(name for each in dicts for name in each)
    return [blank | each for each in dicts]


def known(value: T | None) -> T:
    """Return a value that cannot be None here, and raise ValueError if it is."""
    if value is None:
        raise ValueError("a figure is missing")
    return value
