"""The INT8 rescue: the choices that bring a model's INT8 version within the accuracy limits."""

import bisect
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from infer_bench.commands.sweep import building
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.commands.tune.rescue_report import summarise
from infer_bench.config.objective import MIN_AGREEMENT, Goal
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.data.spec import CALIBRATION, EVALUATION
from infer_bench.models import recipes
from infer_bench.models.worker_calls import save_rescued
from infer_bench.quantize.rescue_aim import Aim, Findings
from infer_bench.quantize.worker_calls import search
from infer_bench.store.files import slug, writing
from infer_bench.tasks.proportions import paired_difference, proportion

_LUCK = 0.7  # the sweep's interval is foreseen for this share of its items, to leave some room
_STEPS = 100_000
_DROP_PER_FLIP = 2 / 3  # not every flip spoils a right answer, and some mend a wrong one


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
    artifacts, recipe = planned.artifacts, building.recipe_of(planned)
    if recipe not in recipes.INT8 or not building.needs_calibration(planned):
        return None
    calibration, evaluation = artifacts.prepared(CALIBRATION), artifacts.prepared(EVALUATION)
    if calibration.synthetic:
        return None  # what suits made-up inputs says nothing about real ones
    aim = aim_for(goal, evaluation.count, evaluation.labelled)
    plain, graph = artifacts.source(recipe)[1], artifacts.exported.folder / GRAPH_FILE
    context.progress.step(f"rescuing the INT8 version of {artifacts.name}")
    with context.cache.scratch() as scratch:
        findings = context.helper.call(
            search,
            graph=graph,
            model=artifacts.manifest,
            plain=plain,
            recipe=recipe,
            native=recipe == recipes.cpu_int8(context.machine.cpu_features),
            calibration=artifacts.inputs(CALIBRATION).folder,
            labelled=bool(evaluation.labelled),
            aim=aim,
            threads=context.machine.default_threads,
            budget_s=budget_s,
            scratch=scratch,
        )
    if not findings:
        return None
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = _free_name(folder, slug(artifacts.short_name).removesuffix("-rescued"))
    assumed = artifacts.manifest.preprocess_assumed and not context.request.preprocess
    context.helper.call(
        save_rescued, graph, artifacts.manifest, findings.chosen.choices, assumed, file
    )
    return Rescue(file, summarise(findings, calibration.origin, artifacts.seen_twice()), findings)


def aim_for(goal: Goal, evaluated: int, labelled: int) -> Aim:
    def agreement(flips: float) -> float:
        return 1 - (proportion(1 - flips, evaluated * _LUCK).low or 0)

    def top1(flips: float) -> float:
        items = (labelled or evaluated) * _LUCK
        gained, lost = (flips * items * (1 + sign * _DROP_PER_FLIP) / 2 for sign in (-1, 1))
        return -(paired_difference(gained, lost, items).low or 0)

    limits = []  # each: the flips that lie on it, and the most at which its interval holds
    if goal.max_top1_drop is not None:
        limits.append((goal.max_top1_drop / _DROP_PER_FLIP, _most(top1, goal.max_top1_drop)))
    if goal.min_agreement is not None or not limits:
        allowed = 1 - (MIN_AGREEMENT if goal.min_agreement is None else goal.min_agreement)
        limits.append((allowed, _most(agreement, allowed)))
    flips, safe_flips = map(min, zip(*limits, strict=True))
    return Aim(flips, safe_flips, needs_snr=goal.max_metric_drop is not None)


def _most(loss: Callable[[float], float], limit: float) -> float:
    """The largest share of flips whose loss is within the limit; below 0 if there is none."""
    steps = range(_STEPS + 1)
    return (bisect.bisect_right(steps, limit, key=lambda step: loss(step / _STEPS)) - 1) / _STEPS


def _free_name(folder: Path, stem: str) -> Path:
    numbers = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    files = (folder / f"{stem}-rescued{number}.onnx" for number in numbers)
    return next(f for f in files if not os.path.lexists(f) and not os.path.lexists(f"{f}.data"))
