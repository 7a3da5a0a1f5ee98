"""The INT8 rescue: the choices that bring a model's INT8 version within the accuracy limits."""

import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench.commands.tune.rescue_report import summarise
from infer_bench.config.objective import Goal
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import HEADS, TaskKind
from infer_bench.data.inputs import CALIBRATION, EVALUATION
from infer_bench.harness import building
from infer_bench.harness.context import Context
from infer_bench.harness.model import Model
from infer_bench.harness.planning import Planned
from infer_bench.models import recipes
from infer_bench.models.worker_calls import save_rescued
from infer_bench.pipeline.recipe import Recipe
from infer_bench.quantize.rescue_aim import Aim, Findings
from infer_bench.quantize.rescue_items import Steering, too_few_left, unevaluated
from infer_bench.quantize.worker_calls import RescueJob, search
from infer_bench.store.files import slug, writing

_ITEM_MARGIN = 0.7  # the sweep's interval is foreseen for this share of its items
_SPATIAL = (TaskKind.DETECTION, TaskKind.SEGMENTATION)


class TooFewItems(Exception):
    pass


@dataclass(frozen=True)
class Rescue:
    model: Path  # the FP32 graph, with the INT8 choices in its metadata
    summary: str
    findings: Findings


def rescue(
    context: Context, planned: Planned, goal: Goal, folder: Path, budget_s: float
) -> Rescue | None:
    """None if nothing helps. No evaluated item steers it, so a sweep of the result is a fair test.

    No trial starts after `budget_s`, and the best so far is then taken.
    """
    model, recipe = planned.model, building.recipe_of(planned)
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
    return Steering(items, task, calibration.kind == task.kind and numbered_alike)


def _with_its_task(model: Model) -> Manifest:
    """So that the rescued file is scored alike without --head and --classes. It holds no code."""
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
