"""Runs one of the built-in steps in this process."""

from infer_bench.pipeline import worker_tasks
from infer_bench.pipeline.registry import step_named


def convert(graph, model, recipe, calibration, folder):
    step = step_named(recipe)
    items = calibration if step.needs_calibration else None
    return worker_tasks.run(worker_tasks.SentStep.of(step), graph, model, {}, items, folder)
