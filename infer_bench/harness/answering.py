"""The settings by which the deployed code takes raw items and reads outputs."""

import itertools
from dataclasses import replace
from typing import Any

from infer_bench import engines
from infer_bench.core.errors import InferBenchError
from infer_bench.core.items import unpack
from infer_bench.core.task import BY_ORDER, Task, TaskKind
from infer_bench.data.arrays import LABEL_KEYS
from infer_bench.data.folders import ARRAY_SUFFIXES, IMAGE_SUFFIXES, TEXT_SUFFIXES
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.harness.measured import Measured
from infer_bench.standalone.task_runner.answers import (
    BOX_THRESHOLD,
    LABEL_THRESHOLD,
    Reading,
    are_logits,
)
from infer_bench.standalone.text_runner.text_input import DOCUMENT, QUERY
from infer_bench.tasks.drift import answers_position
from infer_bench.tasks.heads import reading_of
from infer_bench.workers import user_code

_SAMPLED_CALLS = 100


def settings(measured: Measured, has_labels: bool, fast: bool) -> dict[str, Any]:
    """The part of deployment.json that is not the engine's. `has_labels`: classes have names."""
    manifest, data = measured.model.manifest, measured.model.evaluation
    function = measured.run.header.request.get("preprocess")
    by_flags = manifest.image_input and not function and not lacks_its_function(measured)
    other_files = TEXT_SUFFIXES if manifest.tokenizer else ARRAY_SUFFIXES
    had_pictures = data.preprocessed_by in ("flags", "function") or bool(data.folder)
    kind = measured.model.task.kind if measured.model.task else None
    return {
        "per_item": manifest.per_item,
        "bit_depth": data.bit_depth,
        "label_keys": LABEL_KEYS,
        "takes_texts": bool(manifest.tokenizer),
        "most_tokens": _most_tokens(measured) if manifest.tokenizer else None,
        "prompts": manifest.prompts,
        "pair_prompts": [QUERY, DOCUMENT] if kind == TaskKind.RANKING else ["", ""],
        "similarity": manifest.similarity,
        "file_suffixes": IMAGE_SUFFIXES if function or by_flags else other_files,
        "preprocess": manifest.preprocess if by_flags else None,
        "fast_preprocessing": fast,
        "preprocess_function": function and _as_deployed(function),
        "resizing": manifest.preprocess,  # also of a --preprocess, for the way back to the picture
        "measured_on_arrays": data.origin == "user" and not had_pictures,
        "answer": _reading(measured, has_labels),
    }


def lacks_its_function(measured: Measured) -> bool:
    """A bundle holds what its --preprocess made, and not the code."""
    by_function = measured.model.evaluation.preprocessed_by == "function"
    return by_function and "preprocess" not in measured.run.header.request


def _most_tokens(measured: Measured) -> int | None:
    """An engine that is built for a range of sizes takes no longer text."""
    job = measured.job()
    is_limited = job.buckets or engines.named(measured.engine.name).builds_per_batch
    return max(job.sizes.most.values()) if job.sizes and is_limited else None


def _reading(measured: Measured, has_labels: bool) -> Reading:
    model, task = measured.model.manifest, measured.model.task
    if not model.per_item and measured.cell.batch > 1:
        return Reading("shapes")
    if task and task.kind == TaskKind.DETECTION:
        return _of_detector(task, model.picture_size)
    if task and task.kind == TaskKind.SEGMENTATION:
        return Reading("mask", task.outputs[0], head=task.head or "", input_size=model.picture_size)
    if model.problem == TaskKind.MULTI_LABEL:
        return Reading("labels", model.outputs[0].name, LABEL_THRESHOLD, logits=True)
    if model.problem == TaskKind.REGRESSION:
        return Reading("numbers" if model.outputs[0].width else "number", model.outputs[0].name)
    if task and task.kind == TaskKind.MULTI_LABEL:
        logits = _gives_logits(measured, task.outputs[0])
        return Reading("labels", task.outputs[0], LABEL_THRESHOLD, logits)
    embeds = task and task.kind in (TaskKind.EMBEDDING, *BY_ORDER) and model.embedding_output
    if task and embeds and len(model.outputs) == 1:
        return Reading("embedding", task.outputs[0])
    if task and task.kind == TaskKind.REGRESSION:
        one_number = len(model.outputs) == 1 and model.outputs[0].names_a_class
        return Reading("number", task.outputs[0]) if one_number else Reading("shapes")
    labelled = task is not None and task.kind == TaskKind.CLASSIFICATION
    position = answers_position(model.outputs, labelled)
    if position is not None and (output := model.outputs[position]).names_a_class:
        threshold = None if output.form == "index" else LABEL_THRESHOLD
        return Reading(output.form or "", output.name, threshold, score=output.score or "")
    named = labelled or has_labels
    for output in model.outputs:
        if output.width and (output.kind == "classes" or named):
            return Reading("scores", output.name)
    if len(model.outputs) == 1 and model.outputs[0].names_a_class:
        return Reading("number", model.outputs[0].name)
    return Reading("shapes", task.outputs[0] if task and embeds else "")


def _as_deployed(function: str) -> str:
    """`path/file.py:name` is `file:name`, once its file is in code/."""
    module, colon, name = function.rpartition(":")
    return f"{user_code.module_name(module)}{colon}{name}"


def _of_detector(task: Task, size: tuple[int, int]) -> Reading:
    return replace(
        reading_of(task),
        threshold=max(BOX_THRESHOLD, task.score_threshold),
        head=_as_deployed(task.head or ""),
        input_size=size,
        every_class=False,  # a user wants each object once
    )


def _gives_logits(measured: Measured, name: str) -> bool:
    names = [output.name for output in measured.model.manifest.outputs]
    position = names.index(name)
    recorded = measured.run.checks[measured.cell.id].self_test
    seen = [unpack(recorded.outputs[position].parts[0].values)] if recorded else []
    if reference := next(measured.references(), None):
        calls = read_calls(reference.folder / OUTPUTS_FILE, len(names))
        seen += [call[position] for call in itertools.islice(calls, _SAMPLED_CALLS)]
    if not seen:
        raise InferBenchError(
            f"the reference's outputs are not in {measured.workdir}, so it is not known whether "
            f"'{name}' holds logits. Give the sweep's --workdir, or sweep again"
        )
    return any(map(are_logits, seen))
