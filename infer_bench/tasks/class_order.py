"""Whether a model has two classes the other way round than their labels were numbered."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from infer_bench.core.manifest import Manifest
from infer_bench.core.row import known
from infer_bench.tasks.drift import answers_position, read_answers

FAR_BELOW_CHANCE = 0.4  # the mean of the two classes' shares of right answers
_FALSE_ALARMS = 0.005  # the share of useless models that could gain by a swap, at most
_MOST_OF_A_CLASS = 50


def are_swapped(
    model: Manifest, labels: np.ndarray, run: Callable[[int], Sequence[np.ndarray]]
) -> bool:
    """`run` gives the outputs of the call that starts at an item."""
    position, right, items = known(answers_position(model.outputs, True)), [], []
    for label in (0, 1):
        own = np.flatnonzero(labels == label)
        probed = own[:: math.ceil(len(own) / _MOST_OF_A_CLASS) or 1].tolist()
        rows = (run(index)[position][:1] for index in probed)
        answers = [read_answers(model.outputs[position], row, row, 1)[0][0] for row in rows]
        right.append(answers.count(label))
        items.append(len(probed))
    if not all(items) or (right[0] / items[0] + right[1] / items[1]) / 2 > FAR_BELOW_CHANCE:
        return False
    return _chance_of_so_few(right, items) <= _FALSE_ALARMS


def _chance_of_so_few(right: Sequence[int], items: Sequence[int]) -> float:
    """Fisher's exact test: how often answers that ignore the item have so few right."""
    firsts = right[0] + items[1] - right[1]  # how often the answer is the first class
    ways = (math.comb(items[0], n) * math.comb(items[1], firsts - n) for n in range(right[0] + 1))
    return sum(ways) / math.comb(sum(items), firsts)
