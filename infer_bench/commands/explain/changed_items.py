"""The worker task that ranks items by how much their answer changed, and draws the first few."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from infer_bench.commands.explain import answer_changes, flips
from infer_bench.commands.explain.answer_changes import CHANGED, GAINED, KEPT, LOST, Difference
from infer_bench.commands.explain.layer_errors import Changes, ClassChange, Item
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import Task, TaskKind
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import read_calls
from infer_bench.standalone.task_runner import answers, decoding
from infer_bench.store.files import slug, writing
from infer_bench.tasks.scorers import SUMMARIES_FILE, scorer_for
from infer_bench.workers.server import heartbeat

_PICTURES = 4


@dataclass(frozen=True)
class Gallery:
    """Where one cell's pictures go."""

    run: Path
    subfolder: str
    cell_name: str


@dataclass(frozen=True)
class Sources:
    model: Manifest
    task: Task
    inputs: Path
    originals: str | None  # the folder that the pictures were read from
    expected: Path  # the reference's outputs, and the cell's. Each may have summaries beside it
    actual: Path


@dataclass(frozen=True)
class Ranked:
    changes: Changes
    items: tuple[Item, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Answers:
    index: int
    expected: np.ndarray
    actual: np.ndarray
    snr_db: float | None


def rank(sources: Sources, gallery: Gallery | None) -> Ranked:
    task, inputs = sources.task, Inputs(sources.inputs, sources.model.inputs)
    names, differ = inputs.names(), _comparer(sources)
    counts: Counter[tuple[str, int]] = Counter()
    items: dict[int, Item] = {}
    worst: list[_Answers] = []
    compared = 0

    def change(index: int) -> float:
        return items[index].change or 0

    for each in _answers(sources, inputs):
        heartbeat(f"{compared}/{inputs.count} compared")
        difference = differ(each.expected, each.actual)
        compared += 1
        counts.update(difference.counts)
        if difference.amount:
            item = Item(names[each.index], each.snr_db)
            items[each.index] = replace(item, change=difference.amount, how=difference.text)
            worst = heapq.nlargest(_PICTURES, [*worst, each], lambda kept: change(kept.index))
    notes = []
    if gallery and task.kind in (TaskKind.DETECTION, TaskKind.SEGMENTATION):
        try:
            for place, each in enumerate(worst, 1):
                file = f"{gallery.subfolder}/{place}-{slug(Path(names[each.index]).stem)}.png"
                _draw(sources, inputs, each, gallery, file)
                items[each.index] = replace(items[each.index], picture=file)
        except ImportError:  # as on a board
            notes.append("to have the pictures that changed most drawn, run: pip install pillow")
    if compared < inputs.count:
        notes.append(f"the outputs are large, so answers were compared on {compared} items only")
    changes = Changes(task.kind, compared, _threshold(task), _by_class(counts, task))
    ranked = tuple(items[index] for index in sorted(items, key=change, reverse=True))
    return Ranked(changes, ranked, tuple(notes))


def _answers(sources: Sources, inputs: Inputs) -> Iterator[_Answers]:
    """From the raw outputs, as far as they were kept, and then from what was scored."""
    model, files = sources.model, (sources.expected, sources.actual)
    scorer, done = scorer_for(sources.task, model, inputs), 0
    names = [output.name for output in model.outputs]

    def answer(index: int, arrays: Sequence[np.ndarray]) -> np.ndarray:
        outputs = dict(zip(names, arrays, strict=True))
        return scorer.answer(index, decoding.item_outputs(outputs, 0, model.per_item))

    for expected, actual in itertools.islice(flips.item_pairs(model, *files), inputs.count):
        snr_db = flips.item_snr_db(model.outputs, expected, actual)
        yield _Answers(done, answer(done, expected), answer(done, actual), snr_db)
        done += 1
    summaries = [file.with_name(SUMMARIES_FILE) for file in files]
    # A mask's summary is only its overlap with the labels. Any other is the answer itself.
    if sources.task.kind != TaskKind.SEGMENTATION and all(map(Path.exists, summaries)):
        theirs, ours = (read_calls(file, 2) for file in summaries)
        for (index, wanted), (_, got) in zip(theirs, ours, strict=True):
            if index >= done:
                yield _Answers(int(index), wanted, got, None)


def _threshold(task: Task) -> float | None:
    if task.kind == TaskKind.DETECTION:
        return max(answers.BOX_THRESHOLD, task.score_threshold)
    return answers.LABEL_THRESHOLD if task.kind == TaskKind.MULTI_LABEL else None


def _comparer(sources: Sources) -> Callable[[np.ndarray, np.ndarray], Difference]:
    task, outputs = sources.task, sources.model.outputs
    if task.kind == TaskKind.DETECTION:
        return lambda expected, actual: answer_changes.of_boxes(
            answer_changes.pair_boxes(expected, actual, _threshold(task) or 0), task.classes
        )
    if task.kind == TaskKind.SEGMENTATION:
        return lambda expected, actual: answer_changes.of_masks(expected, actual, task.classes)
    if task.kind == TaskKind.EMBEDDING:
        return answer_changes.of_embeddings
    position = [output.name for output in outputs].index(task.outputs[0])
    calls = read_calls(sources.expected, len(outputs))
    logits = any(answers.are_logits(call[position]) for call in calls)
    return lambda expected, actual: answer_changes.of_labels(
        answers.probabilities(expected, logits), answers.probabilities(actual, logits), task.classes
    )


def _by_class(counts: Counter[tuple[str, int]], task: Task) -> tuple[ClassChange, ...]:
    found = [
        ClassChange(
            name=task.class_name(index),
            reference=counts[KEPT, index] + counts[LOST, index] + counts[CHANGED, index],
            lost=counts[LOST, index],
            gained=counts[GAINED, index],
            changed=counts[CHANGED, index],
        )
        for index in sorted({index for _, index in counts})
    ]
    return tuple(sorted(found, key=lambda each: -each.differing))


def _draw(sources: Sources, inputs: Inputs, each: _Answers, gallery: Gallery, file: str) -> None:
    from infer_bench.commands.explain import backdrop, side_by_side

    task, model = sources.task, sources.model
    picture = backdrop.original(sources.originals, sources.inputs, inputs.names()[each.index])
    picture = picture or backdrop.from_input(model, inputs, each.index)
    if task.kind == TaskKind.DETECTION:
        pairs = answer_changes.pair_boxes(each.expected, each.actual, _threshold(task) or 0)
        drawn = side_by_side.boxes(picture, pairs, task.classes, gallery.cell_name)
    else:
        masks = each.expected, each.actual
        drawn = side_by_side.masks(picture, masks, task.classes, gallery.cell_name)
    with writing(gallery.run):
        (gallery.run / file).parent.mkdir(parents=True, exist_ok=True)
        drawn.save(gallery.run / file)
