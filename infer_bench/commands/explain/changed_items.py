"""The items whose answers differ most from the reference's, and pictures of the first few."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from infer_bench.commands.explain.layer_errors import Changes, ClassChange, Item
from infer_bench.core.drift import snr_db, worst_db
from infer_bench.core.manifest import Manifest, Output
from infer_bench.core.task import Task, TaskKind
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.data.outputs import read_calls, read_items
from infer_bench.standalone.task_runner import answers
from infer_bench.store.files import slug, writing
from infer_bench.tasks import answer_changes
from infer_bench.tasks.answer_changes import CHANGED, GAINED, KEPT, LOST, Difference
from infer_bench.tasks.drift import Comparison
from infer_bench.tasks.scorers import SUMMARIES_FILE, item_outputs, scorer_for
from infer_bench.workers.server import heartbeat

Pair = tuple[Sequence[np.ndarray], Sequence[np.ndarray]]  # the reference's outputs and the cell's
EXACT_DB = 100
_PICTURES, _WORST_ITEMS = 4, 20


@dataclass(frozen=True)
class Gallery:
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


def item_pairs(model: Manifest, reference: Path, actual: Path) -> Iterator[Pair]:
    """Each item's outputs, as a batch of one. One side's last batch may be filled up."""
    return zip(read_items(reference, model), read_items(actual, model), strict=False)


def flipped(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]],
    output: Output,
    names: Sequence[str],
    labels: np.ndarray,
    classes: Sequence[str],
) -> list[Item]:
    """`pairs` are each item's `output`: the reference's and the cell's. The clearest is first."""
    differences, items = {}, {}
    for n, (name, label, (expected, actual)) in enumerate(zip(names, labels, pairs, strict=False)):
        differences[n] = found = answer_changes.of_classes(output, expected, actual, classes)
        if found.answers:
            db = snr_db(expected.ravel().astype("f8"), actual.ravel())
            truth = answers.class_name(classes, label) if label >= 0 else None
            items[n] = Item(name, db, *found.answers, truth, found.amount or None)
    return [items[n] for n, _ in answer_changes.most_changed(differences)]


def by_drift(pairs: Iterable[Pair], names: Sequence[str], outputs: Sequence[Output]) -> list[Item]:
    """The items that drift most, the worst first. Those that hardly drift are left out."""
    figures = [calls_snr_db(outputs, [pair]) for pair in pairs]
    ranked = sorted(zip(names, figures, strict=False), key=lambda each: each[1])
    return [Item(name, db) for name, db in ranked[:_WORST_ITEMS] if db < EXACT_DB]


def calls_snr_db(
    outputs: Sequence[Output], calls: Iterable[Pair], per_item: bool = True, batch: int = 1
) -> float:
    comparison = Comparison(outputs, per_item, labelled=False)
    for expected, actual in calls:
        comparison.add(expected, actual, np.full(batch, UNLABELLED))
    return worst_db(comparison.result())


def rank(sources: Sources, gallery: Gallery | None) -> Ranked:
    """Rank the items of a task whose answers are more than one class. It runs in a worker."""
    task, inputs = sources.task, Inputs(sources.inputs, sources.model.inputs)
    names, differ = inputs.names(), _comparer(sources)
    counts: Counter[tuple[str, int]] = Counter()
    differences: dict[int, Difference] = {}
    items: dict[int, Item] = {}
    worst: list[_Answers] = []
    compared = 0
    for each in _answers(sources, inputs):
        heartbeat(f"{compared}/{inputs.count} compared")
        found = differ(each.expected, each.actual)
        compared += 1
        counts.update(found.counts)
        if found.changed:
            differences[each.index] = found
            items[each.index] = Item(
                names[each.index], each.snr_db, change=found.amount, how=found.text
            )
            worst = heapq.nlargest(_PICTURES, [*worst, each], lambda a: differences[a.index].amount)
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
    ranked = tuple(items[index] for index, _ in answer_changes.most_changed(differences))
    return Ranked(changes, ranked, tuple(notes))


def _answers(sources: Sources, inputs: Inputs) -> Iterator[_Answers]:
    """Each item's answers: from the raw outputs while they last, and then from the summaries."""
    model, files = sources.model, (sources.expected, sources.actual)
    scorer, done = scorer_for(sources.task, model, inputs), 0
    for pair in itertools.islice(item_pairs(model, *files), inputs.count):
        expected, actual = (scorer.answer(done, item_outputs(model, side)) for side in pair)
        yield _Answers(done, expected, actual, calls_snr_db(model.outputs, [pair]))
        done += 1
    summaries = [file.with_name(SUMMARIES_FILE) for file in files]
    # A mask's summary is only its overlap with the labels. Any other is the answer itself.
    if sources.task.kind != TaskKind.SEGMENTATION and all(map(Path.exists, summaries)):
        theirs, ours = (read_calls(file, 2) for file in summaries)
        columns = np.s_[..., : 6 if sources.task.instance_metric else None]
        for (index, wanted), (_, got) in zip(theirs, ours, strict=True):
            if index >= done:
                yield _Answers(int(index), wanted[columns], got[columns], None)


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
    from infer_bench.commands.explain import side_by_side

    task, model = sources.task, sources.model
    picture = side_by_side.original_picture(sources.originals, inputs, inputs.names()[each.index])
    picture = picture or side_by_side.picture_from_input(model, inputs, each.index)
    if task.kind == TaskKind.DETECTION:
        pairs = answer_changes.pair_boxes(each.expected, each.actual, _threshold(task) or 0)
        drawn = side_by_side.boxes(picture, pairs, task.classes, gallery.cell_name)
    else:
        masks = each.expected, each.actual
        drawn = side_by_side.masks(picture, masks, task.classes, gallery.cell_name)
    with writing(gallery.run):
        (gallery.run / file).parent.mkdir(parents=True, exist_ok=True)
        drawn.save(gallery.run / file)
