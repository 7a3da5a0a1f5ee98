"""The task's metric for a rescue's candidate: against labels, and against FP32's own boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infer_bench.core.drift import as_db
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric
from infer_bench.core.task import Task, TaskKind
from infer_bench.data.inputs import Inputs
from infer_bench.quantize.rescue_items import Steering
from infer_bench.tasks.scorers import DetectionScorer, Scorer, scorer_for

_CONFIDENT = 0.25  # FP32's boxes from this score on stand in for labels


class Scores:
    """One graph's scores. Those of FP32 come first, and are the `reference` of the others."""

    def __init__(
        self, steering: Steering, model: Manifest, items: Inputs, reference: "Scores | None" = None
    ) -> None:
        task, self._reference = steering.task, reference
        self._scorer: Scorer | None = None
        self._boxes: _AgainstOwnBoxes | None = None
        if task and task.metric and (steering.labelled or task.kind == TaskKind.EMBEDDING):
            self._scorer = scorer_for(task, model, items)
        if task and task.metric and task.kind == TaskKind.DETECTION and items.size(0):
            theirs = reference._boxes if reference else None
            self._boxes = _AgainstOwnBoxes(task, model, items, theirs)

    @property
    def are_kept(self) -> bool:
        return bool(self._scorer or self._boxes)

    def add(self, start: int, outputs: Sequence[np.ndarray]) -> None:
        for scorer in filter(None, (self._scorer, self._boxes)):
            scorer.add(start, outputs)

    def metric(self, with_interval: bool = False) -> Metric | None:
        """The interval takes seconds. Without it, its ends are infinite."""
        ours, theirs = self._scorer, self._reference._scorer if self._reference else None
        if not ours or not theirs or not ours.count:
            return None
        if with_interval or ours.task.kind == TaskKind.EMBEDDING:
            return ours.against(theirs)
        value, expected = ours.score(), theirs.score()
        if math.isnan(expected):
            return None
        return Metric(value, expected, -math.inf, math.inf, ours.task.metric, ours.count)

    def closeness_db(self) -> float | None:
        """The mAP against FP32's own boxes, on the scale of an SNR, or None if it has no boxes."""
        score = self._boxes.score() if self._boxes else math.nan
        # What is lost of it grows with the errors' size, where noise grows with their square.
        return None if math.isnan(score) else as_db((1 - score) ** 2)


class _AgainstOwnBoxes(DetectionScorer):
    needs_labels = False

    def __init__(
        self, task: Task, model: Manifest, inputs: Inputs, reference: "_AgainstOwnBoxes | None"
    ) -> None:
        super().__init__(replace(task, metric="map"), model, inputs)
        self._reference = reference or self

    def truth(self, index: int) -> np.ndarray:
        rows = self._reference._summaries[index]
        rows = rows[rows[:, 4] >= _CONFIDENT].astype("f8")
        return np.column_stack([rows[:, :4], rows[:, 5], np.zeros(len(rows))])
