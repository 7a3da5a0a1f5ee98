"""The INT8 rescue: the choices that bring a model's INT8 version within the accuracy limits."""

import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench.analysis.constraints import accuracy_shortfall, floors_as_losses
from infer_bench.commands.tune.rescue_report import summarise
from infer_bench.commands.tune.searching import check_one
from infer_bench.commands.tune.space import Candidates
from infer_bench.config.objective import Goal
from infer_bench.config.request import Request
from infer_bench.config.source import Source
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import HEADS, TaskKind
from infer_bench.data.inputs import CALIBRATION, EVALUATION
from infer_bench.harness.context import Context
from infer_bench.harness.model import Model
from infer_bench.harness.planning import Planned
from infer_bench.harness.stages import Stages
from infer_bench.models import recipes
from infer_bench.models.worker_calls import save_rescued
from infer_bench.pipeline.recipe import Recipe
from infer_bench.quantize.rescue_aim import Aim, Findings, RescueJob, search
from infer_bench.quantize.rescue_items import Steering, too_few_left, unevaluated
from infer_bench.reporting.findings import reasons
from infer_bench.store.files import slug, writing
from infer_bench.store.run import Run

_ITEM_MARGIN = 0.7  # the sweep's interval is foreseen for this share of its items
_SPATIAL = (TaskKind.DETECTION, TaskKind.SEGMENTATION)


class TooFewItems(Exception):
    """Nearly all calibration items are evaluated too, which leaves too few to choose on."""


@dataclass(frozen=True)
class Rescue:
    model: Path  # the FP32 graph, with the INT8 choices in its metadata
    summary: str
    findings: Findings


def if_needed(stages: Stages, candidates: Candidates, budget_s: float) -> Path | None:
    """The rescued model, if an INT8 graph misses the limits on accuracy and can be mended."""
    context, run = stages.context, stages.run
    usual = (candidates.planned(space.usual) for space in reversed(candidates.spaces))
    by_recipe = {_static_recipe(planned).own_int8: planned for planned in usual}
    for planned in (each for name, each in by_recipe.items() if name):
        built, goal = stages.build([planned]), context.request.goal
        row = check_one(stages, built[0]) if built else None
        if not row or not (fault := accuracy_shortfall(row, goal)):
            continue
        stages.note(f"plain INT8 on {planned.cell.engine} falls short: {reasons(row, fault)}")
        if context.request.bundle:
            stages.note("to rescue INT8, run tune where the model is, then bring its result here")
            break
        try:
            found = rescue(context, planned, floors_as_losses(row, goal), run.folder, budget_s)
        except TooFewItems as error:
            stages.note(str(error))
            break
        if found:
            stages.note(found.summary, f"the rescued model is {found.model}")
            return found.model
        stages.note("no other calibration, and no choice of layers in float, rescued INT8")
        break
    return None


def stored(run: Run, name: str) -> Path | None:
    """The rescued model of a resumed run. Only an ONNX file in its own folder is ever taken."""
    planned = run.plan.cells[0].model
    return Path(planned) if planned != name and planned.endswith(".onnx") else None


def request_for(request: Request, run: Run, model: Path) -> Request:
    """The file carries its shapes and its preprocessing, unless a function does that."""
    source = Source(str(model), "onnx", str(run.folder / model.name))
    preprocess = request.preprocess if request.data.preprocess else {}
    return replace(request, models=(source,), shapes={}, preprocess=preprocess)


def rescue(
    context: Context, planned: Planned, goal: Goal, folder: Path, budget_s: float
) -> Rescue | None:
    """Search for INT8 choices that keep `goal`. The result is None if nothing helps.

    No evaluated item steers the search, so a sweep of the result is a fair test. No trial starts
    after `budget_s`, and the best so far is then taken.
    """
    model, recipe = planned.model, _static_recipe(planned)
    if not recipe.own_int8:
        return None
    calibration, evaluation = model.prepared(CALIBRATION), model.prepared(EVALUATION)
    if calibration.synthetic:
        return None  # what suits made-up inputs says nothing about real ones
    steering = _steering(model)
    if too_few_left(len(steering.items), calibration.count):
        raise TooFewItems(
            f"no rescue was tried: {calibration.count - len(steering.items)} of the "
            f"{calibration.count} calibration items are evaluated too, and too few others are left "
            "to choose on. Give --calib other items"
        )
    aim = aim_for(goal, evaluation.count, evaluation.labelled)
    plain, graph = model.made_by(Recipe.of(recipe.own_int8))[-1].file, model.exported.graph().file
    context.progress.step(f"rescuing the INT8 version of {model.name}")
    with context.cache.scratch() as scratch:
        job = RescueJob(
            graph=graph,
            model=model.manifest,
            plain=plain,
            recipe=recipe.own_int8,
            native=recipe.own_int8 == recipes.cpu_int8(context.machine.cpu_features),
            calibration=model.inputs(CALIBRATION).folder,
            steering=steering,
            aim=aim,
            threads=context.machine.default_threads,
            budget_s=budget_s,
            scratch=scratch,
        )
        findings = context.helper.call(search, job)
    if not findings:
        return None
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = _free_name(folder, slug(model.short_name).removesuffix("-rescued"))
    assumed = bool(model.manifest.guessed_preprocessing.keys() - {"preprocess"})
    manifest = _with_its_task(model)
    context.helper.call(save_rescued, graph, manifest, findings.chosen.choices, assumed, file)
    return Rescue(file, summarise(findings, calibration, steering), findings)


def _static_recipe(planned: Planned) -> Recipe:
    """A rescued text model gets it too, in place of dynamic INT8."""
    return planned.model.fitted(planned.engine_target.recipe.for_any_model())


def aim_for(goal: Goal, evaluated: int, labelled: int) -> Aim:
    return Aim(goal, evaluated * _ITEM_MARGIN, (labelled or evaluated) * _ITEM_MARGIN)


def _steering(model: Model) -> Steering:
    calibration, evaluation = model.prepared(CALIBRATION), model.prepared(EVALUATION)
    ours, theirs = (model.inputs(part).folder for part in (CALIBRATION, EVALUATION))
    items = unevaluated(ours, calibration.count, theirs)
    task = model.task
    if not task or (task.metric and not model.scored(model.manifest.fixed_batch or 1)):
        return Steering(items)
    # A classifier's labels are stored as the model's classes, and boxes and masks as their own.
    numbered_alike = calibration.classes == evaluation.classes or task.kind not in _SPATIAL
    same_kind = (calibration.kind, calibration.instance_metric) == (task.kind, task.instance_metric)
    return Steering(items, task, same_kind and numbered_alike)


def _with_its_task(model: Model) -> Manifest:
    """This manifest lets the rescued file be scored without --head and --classes, or any code."""
    manifest, task = model.manifest, model.task
    if not task or task.kind not in _SPATIAL:
        return manifest
    names = [name for name in task.classes if name]
    distinct = names and len(set(names)) == len(names)
    head = task.head if task.head in HEADS else None
    return replace(manifest, head=head, labels=task.classes if distinct else manifest.labels)


def _free_name(folder: Path, stem: str) -> Path:
    numbers = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    files = (folder / f"{stem}-rescued{number}.onnx" for number in numbers)
    return next(f for f in files if not os.path.lexists(f) and not os.path.lexists(f"{f}.data"))
