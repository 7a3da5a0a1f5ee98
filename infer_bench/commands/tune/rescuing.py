"""The INT8 rescue: the choices that bring a model's INT8 version within the accuracy limits."""

import itertools
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from infer_bench.commands.sweep import building
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.commands.tune.rescue_report import summarise
from infer_bench.config.objective import Goal
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.data.spec import CALIBRATION, EVALUATION
from infer_bench.models import recipes
from infer_bench.quantize.rescue_aim import Findings, aim_for
from infer_bench.store.files import slug, writing
from infer_bench.workers.worker import LONG_TASK_S


@dataclass(frozen=True)
class Rescue:
    model: Path  # the FP32 graph, with the INT8 choices in its metadata
    summary: str
    findings: Findings


def rescue(
    context: Context, planned: Planned, goal: Goal, folder: Path, budget_s: float
) -> Rescue | None:
    """None if nothing helps. It runs no evaluation item, so a sweep of the result is a fair test.

    No trial starts after `budget_s`, and the best so far is then taken.
    """
    subject, recipe = planned.artifacts, building.recipe_of(planned)
    if recipe not in recipes.INT8 or not building.needs_calibration(planned):
        return None
    calibration, evaluation = subject.prepared(CALIBRATION), subject.prepared(EVALUATION)
    if calibration.synthetic:
        return None  # what suits made-up inputs says nothing about real ones
    aim = aim_for(goal, evaluation.count, evaluation.labelled)
    plain, place = subject.source(recipe)[1], context.cache.keepsakes("outputs")
    context.progress.step(f"rescuing the INT8 version of {subject.name}")
    arguments = {"graph": subject.exported.folder / GRAPH_FILE, "model": subject.manifest}
    with writing(place), tempfile.TemporaryDirectory(dir=place) as scratch:
        findings = context.task(
            "quantize.rescue_search:search",
            Findings | None,
            LONG_TASK_S,
            plain=plain,
            recipe=recipe,
            native=recipe == recipes.cpu_int8(context.machine.cpu_features),
            calibration=subject.inputs(CALIBRATION).folder,
            labelled=bool(evaluation.labelled),
            aim=aim,
            threads=context.machine.default_threads,
            budget_s=budget_s,
            scratch=Path(scratch),
            **arguments,
        )
    if not findings:
        return None
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = _free_name(folder, slug(subject.short_name).removesuffix("-rescued"))
    assumed = subject.manifest.preprocess_assumed and not context.request.preprocess
    settings = {"choices": findings.chosen.choices, "assumed": assumed, "file": file}
    context.task("models.metadata:save_rescued", None, **settings, **arguments)
    return Rescue(file, summarise(findings, calibration.origin, subject.seen_twice()), findings)


def _free_name(folder: Path, stem: str) -> Path:
    numbers = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    files = (folder / f"{stem}-rescued{number}.onnx" for number in numbers)
    return next(f for f in files if not os.path.lexists(f) and not os.path.lexists(f"{f}.data"))
