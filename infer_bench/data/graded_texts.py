"""Pairs of texts with a score, and queries with graded texts.

A group is what gets one score: a pair, or a query with its texts. An embedder takes each text of a
group as an item of its own, and any other model takes a pair as one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Manifest
from infer_bench.core.task import TaskKind
from infer_bench.data import regression
from infer_bench.data.collection import Annotations, Collection
from infer_bench.data.inputs import fingerprint
from infer_bench.standalone.text_runner.cells import fold
from infer_bench.standalone.text_runner.text_input import DOCUMENT, QUERY, Prompted, Text
from infer_bench.standalone.text_runner.text_tables import Texts

_KINDS = {"spearman": TaskKind.SIMILARITY, "ndcg": TaskKind.RANKING}
_TRUTHS = {"true": "1", "false": "0"}
_EXACT_IN_A_FLOAT = 2**53


@dataclass(frozen=True)
class _Item:
    name: str
    text: Text
    group: int
    grade: float | None
    is_query: bool = False  # the others of its group are compared with its embedding


def with_grades(
    collection: Collection, found: Texts, model: Manifest, metric: str | None
) -> Collection:
    embeds = bool(model.embedding_output) and found.are_pairs
    labels = [_TRUTHS.get(str(label).lower(), label) for label in collection.labels or ()]
    grades = regression.numbers_of(labels, collection.names, strictly=False)
    kind = _kind(found, grades, model, metric) if grades and not model.untrained else None
    if not kind and not embeds:
        return collection
    if kind and grades:
        regression.numbers_of(labels, collection.names, strictly=True)
    elif collection.labels and not metric:
        collection.notes.append("its labels are not taken for scores, so they are not used")
    grades = grades if kind and grades else [None] * len(found.texts)
    groups = _groups(found.texts, by_query=kind == TaskKind.RANKING)
    rows = [*map(_Item, collection.names, found.texts, groups, grades)]
    if kind == TaskKind.RANKING:
        rows = _rankable(rows, collection.notes)
    items = _apart(rows, found.headings, kind) if embeds else rows

    def target(index: int) -> np.ndarray | None:
        item = items[index]
        return None if item.grade is None else np.array([item.group, item.is_query, item.grade])

    return replace(
        collection,
        names=[item.name for item in items],
        read=lambda index: items[index].text,
        content=lambda index: content_of(items[index].text) + b"%d" % (embeds * items[index].group),
        labels=None,
        annotations=Annotations(kind, target),
        groups=[item.group for item in items],
    )


def content_of(text: Text) -> bytes:
    parts = (text.text, text.prompt) if isinstance(text, Prompted) else text
    return (parts if isinstance(parts, str) else "\0".join(parts)).encode(errors="replace")


def _kind(
    found: Texts, grades: Sequence[float | None], model: Manifest, metric: str | None
) -> TaskKind | None:
    output, embeds = model.class_output, bool(model.embedding_output)
    gives_a_score = output and (output.names_a_class or (metric and output.width == 2))
    if not (found.are_pairs if embeds else gives_a_score):
        return None
    if metric or not found.are_pairs:
        kind = _KINDS.get(metric or "")
        return kind if found.are_pairs or kind == TaskKind.SIMILARITY else None
    if "premise" in map(fold, found.headings):  # entailment's numbers stand for classes
        return None
    rows = Counter(pair[0] for pair in found.texts)
    repeated = sum(count for count in rows.values() if count > 1)
    if repeated > len(found.texts) / 2 and not found.are_twins:
        return TaskKind.RANKING
    two_classes = len({*grades} - {None}) <= 2 and model.problem != TaskKind.REGRESSION
    return None if two_classes and not embeds else TaskKind.SIMILARITY


def _groups(texts: Sequence[Text], by_query: bool) -> list[int]:
    """A group's number follows from its content, so that two runs' groups can be paired."""
    groups, seen = [], Counter[bytes]()
    for text in texts:
        content = content_of(text[0] if by_query and isinstance(text, tuple) else text)
        seen[content] += not by_query
        groups.append(fingerprint(content + b"%d" % seen[content]) % _EXACT_IN_A_FLOAT)
    return groups


def _rankable(rows: list[_Item], notes: list[str]) -> list[_Item]:
    if low := next((row for row in rows if (row.grade or 0) < 0), None):
        raise UsageError(f"the grade of {low.name} is {low.grade:g}. For nDCG, grades start at 0")
    texts = Counter(row.group for row in rows if row.grade is not None)
    lone = {group for group, count in texts.items() if count == 1}
    if len(lone) == len(texts):
        raise UsageError(
            "--metric ndcg: no query has two graded texts. Give a row for each text of a query, "
            "with the query in each"
        )
    if unanswered := texts.keys() - lone - {row.group for row in rows if row.grade}:
        notes.append(f"{len(unanswered)} queries have no text graded above 0, so their nDCG is 0")
    return [replace(row, grade=None) if row.group in lone else row for row in rows]


def _apart(rows: list[_Item], headings: Sequence[str], kind: TaskKind | None) -> list[_Item]:
    items, seen = [], set()
    graded = {row.group for row in rows if row.grade is not None}
    for row in rows:
        assert isinstance(row.text, tuple)
        first, second = (
            map(Prompted, row.text, (QUERY, DOCUMENT)) if kind == TaskKind.RANKING else row.text
        )
        if row.group not in seen:
            grade = 0 if row.group in graded else None
            items.append(_Item(f"{row.name} ({headings[0]})", first, row.group, grade, True))
        items.append(_Item(f"{row.name} ({headings[1]})", second, row.group, row.grade))
        seen.add(row.group)
    return items
