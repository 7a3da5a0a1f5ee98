"""The names of a model's classes, from wherever a run has them."""

from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.core.task import Task
from infer_bench.data.class_lists import read_classes
from infer_bench.data.classes import class_names


def names_of_classes(model: Manifest, task: Task | None, class_list: Path | None) -> list[str]:
    """By the model's class index. Empty if nothing names them."""
    if task and any(task.classes):
        return [task.class_name(index) for index in range(len(task.classes))]
    output = model.class_output
    if not output:
        return []
    if output.form == "index" and not output.index_of:
        return read_classes(class_list) if class_list else list(model.labels)
    return class_names(output.width or output.index_of or 2, model.labels, class_list)
