"""The steps that `sweep`, `tune`, `explain` and `ops` take through a run."""

import contextlib
from collections.abc import Iterator
from time import monotonic

from infer_bench.commands.sweep import (
    building,
    checking,
    input_pipeline,
    planning,
    results,
    run_folder,
    serving,
    soak,
)
from infer_bench.commands.sweep.block_scheduler import BlockScheduler
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, UsageError
from infer_bench.core.records import Failure, ModelRecord, Note, Pipeline, Plan
from infer_bench.core.status import Status
from infer_bench.data.spec import CALIBRATION, EVALUATION
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.store.run import Run
from infer_bench.system import board
from infer_bench.system.sysfs import board_root

STEP_S = 300.0
_START_IN_MACS = 5e10  # starting a worker takes about as long as this much arithmetic


@contextlib.contextmanager
def summarised(
    context: Context, run: Run, resumable: bool = True, kind: results.RunKind = results.SWEEP
) -> Iterator[None]:
    """However it is stopped, leave a summary of what it had, and say how to go on."""
    is_new = not run.plan.cells and not context.request.resume
    try:
        yield
    except BaseException as error:
        bad_input = isinstance(error, UsageError)
        final = isinstance(error, InferBenchError) or not resumable
        never_began = bad_input or (final and not run.plan.cells)
        if is_new and never_began and not run.checks:
            run.discard()
        elif not bad_input:
            with contextlib.suppress(InferBenchError):
                results.store(Run(run.folder), kind)
            if resumable:
                context.progress.say(f"to go on, run this again with: --out {run.folder} --resume")
        raise


class Steps:
    """Each skips what the run has already, which is all that resuming takes."""

    def __init__(self, context: Context, run: Run) -> None:
        self._context, self._run = context, run

    def plan(self) -> list[Planned]:
        planned, notes = planning.plan(self._context, planning.USUAL_PRECISIONS)
        self.check_metric()
        self.record_plan(planned, notes)
        return planned

    def check_metric(self) -> None:
        if function := self._context.request.metric:
            self._context.task("tasks.metric:check", None, function=function)

    def record_plan(self, planned: list[Planned], notes: list[str]) -> None:
        runtimes = {
            p.cell.runtime: found for p in planned if (found := p.engine_target.probe.runtime)
        }
        run_folder.record_plan(self._run, Plan(tuple(p.cell for p in planned), runtimes))
        self.note(notes)

    def prepare_models(self, planned: list[Planned]) -> None:
        """All models and their data first, so that bad input shows before the long work."""
        by_subject: dict[str, list[Planned]] = {}
        for each in planned:
            with self.isolate_failures(each.cell):
                building.check_runnable(each)
                if self._context.request.bundle and building.needs_calibration(each):
                    each.artifacts.inputs(CALIBRATION)  # if the bundle has none, only INT8 is lost
                by_subject.setdefault(each.cell.model_key, []).append(each)
        for cells in by_subject.values():
            with self.isolate_failures(*(each.cell for each in cells)):
                self._record_model(cells)

    def build(self, planned: list[Planned]) -> dict[str, BuiltCell]:
        entrants, limit_s = {}, self._context.request.timeout_s or STEP_S
        for each in planned:
            cell, subject = each.cell, each.artifacts
            if cell.id not in self._run.failures:
                with self.isolate_failures(cell):
                    subject.reference(subject.reference_batch(cell.batch))
                    built, inputs = building.build(self._context, each), subject.inputs(EVALUATION)
                    entrants[cell.id] = BuiltCell(
                        cell, each.engine_target.engine, built, inputs.folder, limit_s
                    )
        return entrants

    def check(self, planned: list[Planned], entrants: dict[str, BuiltCell]) -> dict[str, BuiltCell]:
        """Gives those that got through."""
        context, start = self._context, monotonic()
        context.dismiss_helper()
        subjects = {each.cell.id: each.artifacts for each in planned}
        due = [entrant for key, entrant in entrants.items() if key not in self._run.checks]
        models = [self._run.models[entrant.cell.model_key] for entrant in due]
        efforts = [_START_IN_MACS + m.manifest.macs * m.evaluation.count for m in models]
        with contextlib.closing(checking.seated(due, context.machine.usable_cores)) as seated:
            for done, (entrant, worker) in enumerate(seated):
                share_left = sum(efforts[done:]) / (sum(efforts[:done]) or 1)
                left_s = (monotonic() - start) * share_left if done else None
                context.progress.step(f"checking {done + 1} of {len(due)}: {entrant.cell}", left_s)
                with self.isolate_failures(entrant.cell):
                    if isinstance(worker, InferBenchError):
                        raise worker
                    self._run.append(
                        checking.check(context, subjects[entrant.cell.id], entrant, worker)
                    )
        return {key: each for key, each in entrants.items() if key in self._run.checks}

    def time(self, entrants: dict[str, BuiltCell]) -> None:
        timer = BlockScheduler(self._context, self._run, entrants, self.fail)
        if self._context.request.traffic.server:
            serving.find_rates(self._context, self._run, timer)
        else:
            timer.time_all()

    def feed(self, entrants: dict[str, BuiltCell]) -> None:
        run = self._run
        for key, entrant in entrants.items() if self._context.request.pipeline else ():
            cell = entrant.cell
            if run.models[cell.model_key].evaluation.origin != "user":
                self.note([f"{cell.model}: it takes no pictures, so it has no --pipeline"])
            elif key not in run.failures and key not in {p.cell_id for p in run.all(Pipeline)}:
                try:
                    record = input_pipeline.feed(self._context, entrant)
                except InferBenchError as error:  # the cell's own figures still stand
                    self.note([f"{cell} has no --pipeline figures: {error}"])
                else:
                    run.append(record)

    def hold(self, entrants: dict[str, BuiltCell]) -> None:
        duration_s = self._context.request.traffic.duration_s
        if not duration_s:
            return
        due = [each for key, each in entrants.items() if key not in self._run.failures]
        if len(due) > 1:
            self.note(["--duration holds the cells one after another, so later ones start warm"])
        for entrant in due:
            with self.isolate_failures(entrant.cell):
                soak.hold(self._context, self._run, entrant, duration_s)

    @contextlib.contextmanager
    def noting_the_board(self) -> Iterator[None]:
        def blocks() -> int:
            return sum(map(len, self._run.block_seconds.values()))

        done = blocks()
        if not done and (state := board.state(board_root())):
            self.note([f"the board before timing: {state}"])
        yield
        if blocks() > done and (state := board.state(board_root())):
            self.note([f"the board after timing: {state}"])

    def fail(self, cell: Cell, error: InferBenchError) -> None:
        if cell.id not in self._run.failures:
            status = Status.UNSUPPORTED if isinstance(error, Unsupported) else Status.FAILED
            self._run.append(Failure(cell.id, status, str(error), getattr(error, "log", "")))

    def _record_model(self, cells: list[Planned]) -> None:
        subject, calibrated = cells[0].artifacts, any(map(building.needs_calibration, cells))
        record = ModelRecord(
            subject=cells[0].cell.model_key,
            hash=subject.hash,
            manifest=subject.manifest,
            reference=subject.reference_name,
            evaluation=subject.prepared(EVALUATION),
            evaluation_hash=subject.inputs(EVALUATION).hash,
            calibration=subject.prepared(CALIBRATION) if calibrated else None,
            calibration_hash=subject.inputs(CALIBRATION).hash if calibrated else None,
        )
        run_folder.record_model(self._run, record, subject.name)
        self.note(subject.notes(calibrated))

    def note(self, notes: list[str]) -> None:
        for text in notes:
            if text not in self._run.notes:
                self._context.progress.say(f"note: {text}")
                self._run.append(Note(text))

    @contextlib.contextmanager
    def isolate_failures(self, *cells: Cell) -> Iterator[None]:
        """A failure costs these cells. Bad input or a full disk ends the sweep."""
        try:
            yield
        except (UsageError, StorageError):
            raise
        except InferBenchError as error:
            for cell in cells:
                self.fail(cell, error)
