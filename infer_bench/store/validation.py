"""What must hold of a stored run beyond its fields' types, so that the analysis can rely on it."""

from collections.abc import Iterable, Mapping

from infer_bench.config.flags import FLAGS
from infer_bench.core.cell import Cell
from infer_bench.core.drift import Drift
from infer_bench.core.items import unpack, unpack_names
from infer_bench.core.precision import Precision
from infer_bench.core.records import (
    Block,
    Check,
    FastScore,
    Header,
    Metric,
    ModelRecord,
    Operators,
    Pipeline,
    Plan,
    Record,
)

_PIPELINE_STAGES = ("read", "decode", "preprocess", "copy", "engine")
_DATA_KINDS = ("images", "decoded", "mnist", "texts", "arrays")


def check_header(header: Header) -> None:
    _require(0 <= header.trim < 0.5, "its trim is not from 0 to 0.5")
    for flag, value in header.request.items():
        is_the_sweeps = flag in FLAGS and (header.command, flag) != ("ops", "size")
        form = FLAGS[flag].form if is_the_sweeps else None
        if form and form != "switch":
            values = value if form == "list" and isinstance(value, list) else [value]
            _require(all(isinstance(each, str) for each in values), f"--{flag} cannot be {value!r}")


class Validator:
    """It must be given a run's records in their order."""

    def __init__(self) -> None:
        self._cells: Mapping[str, Cell] = {}
        self._items: dict[str, int] = {}  # how many were kept, by model key
        self._with_capacity: set[str] = set()  # the cells that were timed without arrivals

    def check(self, record: Record) -> None:
        """Raise ValueError if the record is damaged, or does not fit those before it."""
        match record:
            case Plan():
                self._cells = {cell.id: cell for cell in record.cells}
            case ModelRecord():
                self._check_model(record)
            case Check():
                self._check_outputs(record.cell_id, record.drift, record.metric)
                _check_costs_and_self_test(record)
            case FastScore():
                _require(bool(record.cell_ids), "a score has no cell")
                self._check_outputs(record.cell_ids[0], record.drift, record.metric)
            case Block():
                self._check_block(record)
            case Pipeline():
                _check_pipeline(record)
            case Operators():
                sound = all(case.values > 0 for case in record.cases if case.flops)
                _require(sound, "a case has arithmetic and no values")

    def _check_model(self, model: ModelRecord) -> None:
        for manifest in (model.manifest, *(each.manifest for each in model.variants.values())):
            Precision(manifest.stored_precision)
        if items := model.items:
            count = self._items[model.subject] = len(unpack_names(items.names))
            _check_packed([items.keys, items.labels], count)

    def _check_outputs(self, cell_id: str, drift: Drift, metric: Metric | None) -> None:
        cell = self._cells.get(cell_id)
        count = self._items.get(cell.model_key) if cell else None
        shares = [output.matched for output in drift.outputs if output.matched is not None]
        if answers := drift.answers:
            right = (answers.both_right, answers.only_cell_right, answers.only_reference_right)
            _require(0 <= answers.agreed <= answers.compared, "more answers agree than there are")
            _require(
                min(right) >= 0 and sum(right) <= answers.labelled,
                "more answers are right than have labels",
            )
        _require(all(0 <= share <= 1 for share in shares), "a share is not from 0 to 1")
        _require(drift.evaluated > 0 or bool(drift.fault), "it evaluated no items")
        if drift.by_item:
            _check_packed(vars(drift.by_item).values(), count)
        if metric:
            _check_metric(metric, count)

    def _check_block(self, block: Block) -> None:
        for cell_id, process in (pair for part in block.parts for pair in part.items()):
            cell, turns = self._cells.get(cell_id), process.turns
            _require(all(t.samples_ns and t.wall_ns > 0 for t in turns), "a turn has no calls")
            _require(all(t.batches.count > 0 for t in turns if t.batches), "a turn has no batches")
            sized = [turn.sizes for turn in turns if turn.sizes]
            sound = all(each.total > 0 and each.batches and all(each.batches) for each in sized)
            _require(sound and len(sized) in (0, len(turns)), "a turn lacks its items' sizes")
            if not cell or not cell.scenario:
                _require(bool(turns), "a process has no turns")
                continue
            if block.contest == cell.group and any(turn.rate is None for turn in turns):
                self._with_capacity.add(cell_id)
            _require(cell_id in self._with_capacity, "a server's first block is missing")


def _check_costs_and_self_test(check: Check) -> None:
    _require(min(check.size_mb, check.costs.peak_rss_mb or 0) >= 0, "a size is negative")
    if test := check.self_test:
        for part in (part for each in (*test.inputs, *test.outputs) for part in each.parts):
            _check_packed([part.values], len(unpack(part.places)))


def _check_metric(metric: Metric, count: int | None) -> None:
    _check_packed([metric.resampled], None)
    if tallies := metric.by_item:
        _check_packed([tallies.lengths], count)
        _check_packed([tallies.rows], int(unpack(tallies.lengths).clip(0).sum()))


def _check_pipeline(record: Pipeline) -> None:
    workers = record.throughput.keys() - {"0"}
    stages = (*_PIPELINE_STAGES, *record.stages_ms, *(f"wait-{count}" for count in workers))
    times = map(record.stages_ms.get, stages)
    _require(all(each and min(each) >= 0 for each in times), "a stage has no times")
    _require("0" in record.throughput, "a number of workers is missing")
    _require(all(record.answers_ns), "a block has no answers")
    _require(record.data_kind in _DATA_KINDS or not record.answers_ns, "its items are of no kind")
    _require(len(record.picture_size) in (0, 2), "a picture's size is not two numbers")
    rates = record.throughput.values()
    _require(all(each and min(each) > 0 for each in rates), "a throughput is missing")


def _check_packed(arrays: Iterable[str | None], length: int | None) -> None:
    for array in map(unpack, filter(None, arrays)):
        entries = len(array)
        _require(length in (None, entries), f"an array has {entries} entries, and not {length}")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
