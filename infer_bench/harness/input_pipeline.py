"""The stages that put cells in the deployed code: to score fast preprocessing, and to time answers.

A failure here costs a cell these figures alone.
"""

import contextlib
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from infer_bench.analysis import choice, summary
from infer_bench.analysis.input_pipeline import FAST, can_judge_pixels, serves_raw_items
from infer_bench.analysis.status import status_of
from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, StorageError
from infer_bench.core.grouping import grouped
from infer_bench.core.records import Check, FastScore, Pipeline, Turn
from infer_bench.core.row import Row, known
from infer_bench.core.serialization import to_plain
from infer_bench.core.task import is_function
from infer_bench.data import raw_data
from infer_bench.data.folders import kind_of
from infer_bench.data.inputs import EVALUATION, Inputs
from infer_bench.data.raw_data import RawData
from infer_bench.engines.targets import deployment_of
from infer_bench.harness import answering, reuse
from infer_bench.harness.measured import Measured
from infer_bench.harness.planning import Planned
from infer_bench.harness.stages import Stages
from infer_bench.measure import schedule
from infer_bench.measure.bench import Bench
from infer_bench.measure.block import BlockRunner
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.input_pipeline import Answering, RawBench, Stream
from infer_bench.measure.item_schedule import TurnPlan
from infer_bench.measure.turns import Turns
from infer_bench.standalone.picture_samples import FAST_INTERPOLATIONS
from infer_bench.workers.worker import Remote, Worker

_ROUNDS, _TURN_S, _STREAM_S, _MOST_THREADS = 3, 0.08, 0.2, 16


@dataclass(frozen=True, eq=False)
class _FedCell(BuiltCell):
    answering: Answering
    under_traffic: bool  # it has the cell's callers and rate, and a request is a whole batch

    shares_import: ClassVar[bool] = True

    def attach(self, worker: Worker) -> Remote[Bench]:
        cell = self.cell
        traffic = (
            (cell.batch, cell.concurrency or 1, cell.rate) if self.under_traffic else (1, 1, None)
        )
        return worker.create(RawBench, self.loadable, self.answering, *traffic)


@contextlib.contextmanager
def of(
    stages: Stages, cells: Sequence[BuiltCell], planned: Sequence[Planned]
) -> Iterator["InputPipeline"]:
    with stages.context.cache.scratch() as scratch:
        yield InputPipeline(stages, cells, planned, scratch)


class InputPipeline:
    def __init__(
        self, stages: Stages, cells: Sequence[BuiltCell], planned: Sequence[Planned], scratch: Path
    ) -> None:
        self._stages, self._run, self._request = stages, stages.run, stages.request
        self._cells, self._scratch = {built.cell: built for built in cells}, scratch
        # Not from the run's records, since the data may have moved before a --resume.
        self._models = {each.cell.model_key: each.model.original for each in planned}
        self._data: dict[str, RawData] = {}
        self._left_out: set[Cell] = set()

    def to_time(self) -> list[BuiltCell]:
        """The cells for the run's blocks. Under traffic, --pipeline has them serve raw items."""
        if not any(serves_raw_items(self._run, cell) for cell in self._cells):
            return [*self._cells.values()]
        with self._runner() as runner:
            self._score(runner, self._rows())
        fed = {row.cell: self._fed(row, row.preprocessing == FAST, True) for row in self._rows()}
        return [fed.get(cell, built) for cell, built in self._cells.items()]

    def time_answers(self) -> None:
        """Without --pipeline, only the cells that the verdict names are timed."""
        if not (rows := self._rows()):
            return
        timed, scored = (rows, rows) if self._request.pipeline else self._of_the_verdict(rows)
        done = {record.cell_id for record in self._run.all(Pipeline)}
        due = {row.cell for row in timed if row.cell_id not in done}
        with self._runner() as runner:
            if due and not any(row.serves_raw_items for row in rows):
                self._score(runner, scored)
            judged = [row for row in self._rows() if row.cell in due]
            for rivals in grouped(judged, lambda row: row.cell.group):
                self._time(runner, rivals)

    def _rows(self) -> list[Row]:
        """The rows of the cells that run, and whose items are the user's."""
        run = self._run
        if not self._request.data.data:
            return []
        cells = {cell for cell in self._cells if cell.id not in run.failures}
        cells = {cell for cell in cells if run.models[cell.model_key].evaluation.origin == "user"}
        if self._request.pipeline:
            for cell in self._cells.keys() - cells:
                if cell.id not in run.failures:
                    text = f"{cell.model}: it does not take your items, so it has no --pipeline"
                    self._stages.note(text, model=cell.model)
        return [row for row in summary.rows(run) if row.cell in cells] if cells else []

    def _of_the_verdict(self, rows: list[Row]) -> tuple[list[Row], list[Row]]:
        """The cells to time, and those to score. Looser limits would choose the fastest."""
        timed, fastest, goal = [], [], summary.goal_of(self._run)
        for each in choice.choices(rows, goal):
            if shown := each.best or each.nearest:
                rivals = (row for row in each.rows if row.cell.group == shown.cell.group)
                timed += [shown, *(row for row in rivals if row.is_baseline and row is not shown)]
                fastest += [row for row in each.faster if row.is_ok][:1]
        return timed, timed + fastest

    def _score(self, runner: BlockRunner, wanted: Sequence[Row]) -> None:
        """Cells that equal the reference equal each other, so the quickest stands for them all."""
        every, done = self._rows(), {n for each in self._run.all(FastScore) for n in each.cell_ids}
        for row in wanted:
            if row.cell_id in done or not self._may_be_fast(row):
                continue
            alike = [row]
            if row.exact:
                same = (
                    r
                    for r in every
                    if r.exact and self._cells[r.cell].reference == self._cells[row.cell].reference
                )
                alike = sorted(same, key=lambda r: (r.p50_ms or known(r.first_call_ms)) / r.batch)
            ids = tuple(each.cell_id for each in alike)
            done.update(ids)
            try:
                found = self._fast_check(runner, alike[0])
            except StorageError:
                raise
            except InferBenchError as error:
                text = f"fast preprocessing could not be scored, so it does not ship: {error}"
                self._stages.note(f"{row.model}: {text}", model=row.model)
            else:
                self._run.append(FastScore(ids, found.drift, found.metric))

    def _may_be_fast(self, row: Row) -> bool:
        model, cell = self._run.models[row.cell.model_key], row.cell
        how, is_sound = (
            model.manifest.preprocess,
            status_of(cell, model, self._run.checks[cell.id])[0].is_correct,
        )
        by_flags = model.evaluation.preprocessed_by == "flags" and model.evaluation.folder
        if not (is_sound and by_flags and known(how).interpolation in FAST_INTERPOLATIONS):
            return False
        inputs = self._inputs(cell)  # pictures that are never resized would put nothing to the test
        resized = any(inputs.size(n) != inputs.placement(n)[2:] for n in range(inputs.count))
        return resized and can_judge_pixels(row)

    def _fast_check(self, runner: BlockRunner, row: Row) -> Check:
        stages, fed, own = self._stages, self._fed(row, fast=True), self._run.checks[row.cell_id]
        entry = reuse.check_entry(stages.context, fed, self._run.models[row.cell.model_key], FAST)
        if earlier := entry.find():
            return earlier
        stages.show_progress(f"scoring fast preprocessing: {row.cell}")
        with runner.start_worker(fed, [fed]) as worker:
            bench = fed.attach(worker)
            bench.call(Bench.load)

            def compare(keep: Path | None, summaries: Path | None) -> Check:
                drift = bench.call(Bench.compare, fed.reference, keep, summaries)
                return replace(own, drift=drift, metric=None)

            found = stages.scored(fed, worker, compare)
        if found.drift.fault:
            raise InferBenchError(found.drift.fault)
        entry.keep(found)
        return found

    def _time(self, runner: BlockRunner, rows: Sequence[Row]) -> None:
        cells: dict[BuiltCell, Row] = {}
        for row in rows:
            with self._noting_failure(row.cell):
                cells[self._fed(row, row.preprocessing == FAST)] = row
        cores = min(self._stages.context.machine.usable_cores, _MOST_THREADS)
        threads = schedule.doublings(cores) if self._request.pipeline else []
        checks = {fed: self._run.checks[fed.cell.id] for fed in cells}
        blocks: dict[BuiltCell, list[_Block]] = {fed: [] for fed in cells}
        count = self._request.blocks or schedule.FEWEST_BLOCKS
        self._stages.stop_other_work()
        for index in range(count if cells else 0):
            title = f"{rows[0].model}, batch {rows[0].batch}"
            self._stages.show_progress(f"timing answers of {title}: block {index + 1} of {count}")
            turns = _AnswerTurns(
                fixed_rounds=_ROUNDS, paired=False, start_share=index / count, threads=threads
            )
            needs_mb = {
                fed: runner.gpus.needs_mb(
                    fed.cell.device, check.costs.peak_rss_mb or 0, check.sensors
                )
                for fed, check in checks.items()
            }
            runner.renew()
            for part in runner.time_in_parts(
                needs_mb, next(iter(cells)), turns, random.Random(index), None
            ):
                for fed, process in part.processes.items():
                    blocks[fed].append(_Block(process.turns, turns.streams[fed]))
        for fed, row in cells.items():
            if row.cell not in self._left_out:
                self._run.append(self._record(row, blocks[fed]))

    def _record(self, row: Row, blocks: Sequence["_Block"]) -> Pipeline:
        streams = {n: [block.streams[n] for block in blocks] for n in blocks[0].streams}
        stages_ms = {
            f"{stage}-{threads}" if threads else stage: [each.stages_ms[stage] for each in own]
            for threads, own in streams.items()
            for stage in own[0].stages_ms
        }
        inputs = self._inputs(row.cell)
        sizes = sorted(filter(None, map(inputs.size, range(inputs.count))), key=math.prod)
        return Pipeline(
            row.cell_id,
            stages_ms,
            throughput={str(n): [each.throughput for each in own] for n, own in streams.items()},
            answers_ns=[[ns for turn in block.turns for ns in turn.samples_ns] for block in blocks],
            fast=row.preprocessing == FAST,
            data_kind=self._raw_data(row.cell).kind,
            picture_size=sizes[len(sizes) // 2] if sizes else (),
        )

    def _fed(self, row: Row, fast: bool, under_traffic: bool = False) -> _FedCell:
        built, request = self._cells[row.cell], self._request
        measured = Measured(self._run, row, request.workdir)
        labels = measured.model.items.classes if measured.model.items else ()
        deployment = to_plain(
            deployment_of(built.job, self._run.checks[row.cell_id].costs.settings)
            | answering.settings(measured, bool(labels), fast)
        )
        # Here the user's code is where it was given, and not in a folder's code/.
        deployment["preprocess_function"] = request.data.preprocess
        if is_function(deployment["answer"]["head"]):
            deployment["answer"]["head"] = request.scoring.head
        tokenizer = measured.tokenizer if deployment["takes_texts"] else None
        own = Answering(deployment, labels, tokenizer, self._raw_data(row.cell))
        return _FedCell(**vars(built), answering=own, under_traffic=under_traffic)

    def _raw_data(self, cell: Cell) -> RawData:
        if cell.model_key not in self._data:
            model, spec = self._models[cell.model_key], self._request.data
            place = model.prepared(EVALUATION).folder or self._scratch / cell.model_key
            raw = RawData(kind_of(known(spec.data)), Path(place))
            if raw.needs_saving:
                self._stages.context.helper.call(raw_data.save, raw, spec, model.manifest)
            self._data[cell.model_key] = raw
        return self._data[cell.model_key]

    def _inputs(self, cell: Cell) -> Inputs:
        built = self._cells[cell]
        return Inputs(built.inputs, built.job.model.inputs)

    def _runner(self) -> BlockRunner:
        context = self._stages.context
        return BlockRunner(context.machine.usable_cores, context.load_wait, self._leave_out)

    def _leave_out(self, cell: Cell, error: InferBenchError) -> None:
        self._left_out.add(cell)
        text = f"{cell} could not be timed from raw items: {error}"
        self._stages.note(text, model=cell.model, of_cell=True)

    @contextlib.contextmanager
    def _noting_failure(self, cell: Cell) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except InferBenchError as error:
            self._leave_out(cell, error)


@dataclass(frozen=True)
class _Block:
    turns: list[Turn]
    streams: dict[int, Stream]  # by the number of prefetching threads


@dataclass(eq=False, kw_only=True)
class _AnswerTurns(Turns):
    start_share: float  # how far into the items this block begins
    threads: list[int]  # the numbers of prefetching threads to try
    streams: dict[BuiltCell, dict[int, Stream]] = field(default_factory=dict)

    def seconds(self, built: BuiltCell) -> float:
        return _TURN_S

    def take(self, built: BuiltCell, bench: Remote[Any], plan: TurnPlan) -> Turn:
        return bench.call(RawBench.answer_turn, plan.seconds, self.start_share)

    def finish(self, built: BuiltCell, bench: Remote[Any]) -> list[float]:
        found = {0: bench.call(RawBench.stages, _STREAM_S if self.threads else _TURN_S)}
        for count in random.Random(self.start_share).sample(self.threads, len(self.threads)):
            found[count] = bench.call(RawBench.prefetched, count, _STREAM_S)
        self.streams[built] = found
        return []
