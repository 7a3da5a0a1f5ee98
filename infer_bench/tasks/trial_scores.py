"""One preprocessing's score on a few labelled pictures, and whether it clearly beats another."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from infer_bench.core.manifest import Manifest
from infer_bench.core.row import known
from infer_bench.core.task import ERROR_METRICS, Task
from infer_bench.data.inputs import Inputs
from infer_bench.tasks.bootstrap import paired_change
from infer_bench.tasks.drift import answers_position, read_answers
from infer_bench.tasks.floors import NEAR_CHANCE, lead_over_chance
from infer_bench.tasks.scorers import scorer_for

_LUCKY_DEVIATIONS = 3  # the best of some twenty useless settings rarely gets so far above chance


class Attempt:
    """Items are run only as a score needs them."""

    def __init__(
        self, task: Task, model: Manifest, items: Inputs, run: Callable[[int], Sequence[np.ndarray]]
    ) -> None:
        self.task, self.preprocess, self.run = task, known(model.preprocess), run
        self._model, self._items, self._done = model, items, 0
        self._scorer = scorer_for(task, model, items) if task.metric else None
        self._ranks = np.zeros(items.count, int)  # of a classifier's labels among its answers
        self._order = list(range(items.count))
        if not self._scorer:  # they are sorted by class
            np.random.default_rng(0).shuffle(self._order)

    def score(self, most: int | None = None) -> float:
        """The task's metric, on `most` items at least, or else on all."""
        for index in self._order[self._done : most]:
            self._add(index, self.run(index))
            self._done += 1
        if self._scorer:
            return self._scorer.score()
        return float(np.mean(self._ranks[self._ranks > 0] == 1))

    def lead(self, most: int | None = None) -> float:
        """More is better. A classifier's ranks tell settings apart with fewer items than top-1."""
        score = self.score(most)
        if not self._scorer:
            score = float(np.mean(1 / self._ranks[self._ranks > 0]))
        return lead_over_chance(self.task, score) if math.isfinite(score) else -math.inf

    def share_of(self, best: "Attempt") -> float:
        """The share of the best one's lead over chance that this has too."""
        ours, theirs = (lead_over_chance(each.task, each.score()) for each in (self, best))
        return ours / theirs if theirs > 0 else 1

    def class_mean(self) -> float:
        self.score()
        right, labels = self._ranks == 1, self._items.labels
        return float(np.mean([right[labels == each].mean() for each in np.unique(labels)]))

    @property
    def beats_chance(self) -> bool:
        chance = self.task.chance
        spread = 0 if self._scorer else math.sqrt(chance * (1 - chance) / self._items.count)
        lead = lead_over_chance(self.task, self.score())
        return lead >= max(NEAR_CHANCE, min(_LUCKY_DEVIATIONS * spread, 1 - chance))

    def clearly_beats(self, other: "Attempt") -> bool:
        """The paired 95% interval on the difference must exclude 0."""
        if self.lead() <= other.lead():
            return False
        if self._scorer and other._scorer:
            metric = self._scorer.against(other._scorer)
            return metric.delta_hi < 0 if self.task.metric in ERROR_METRICS else metric.delta_lo > 0
        gains = 1 / self._ranks - 1 / other._ranks
        change = paired_change(lambda w: float(np.average(gains, weights=w)), len(gains), 1e-9)
        return known(change.low) > 0

    def against(self, assumed: "Attempt | None") -> str:
        text = f"{self.task.metric_title} {self.score():.3g}"
        return f"{text}, against {assumed.score():.3g} as assumed" if assumed else text

    def _add(self, index: int, outputs: Sequence[np.ndarray]) -> None:
        if self._scorer:
            self._scorer.add(index, outputs)
            return
        position = known(answers_position(self._model.outputs, labelled=True))
        output, row = self._model.outputs[position], outputs[position][:1]
        label = self._items.labels[index]
        if output.width:  # a tie, or a score that is no number, counts against it
            self._ranks[index] = output.width - np.sum(row.ravel() < row.ravel()[label])
        else:
            self._ranks[index] = 1 if read_answers(output, row, row, 1)[0][0] == label else 2
