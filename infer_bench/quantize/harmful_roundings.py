"""Finds the few roundings that each spoil a model's outputs alone, in a bounded number of runs.

The noise of roundings adds up, so a group that does little harm together holds no such one. Only
the harmful groups are split further.
"""

import math
from collections.abc import Callable, Sequence

from infer_bench.quantize.sensitivity import Site

# A sound rounding alone leaves 30 dB or more.
_HARMFUL_DB = 20
_STANDS_OUT_DB, _NARROW = 3, 27
_PARTS, _MOST_GROUPS = 3, 36


def find(sites: Sequence[Site], snr_db: Callable[[list[Site]], list[float]]) -> list[Site]:
    """The worst first. `sites` are in the graph's order, and `snr_db` tries each of some alone."""
    found, left, groups = [], _MOST_GROUPS, _split(sites)
    while groups:
        left -= len(groups)
        figures = snr_db([_together(group) for group in groups])
        ranked = sorted(zip(figures, groups, strict=True), key=lambda pair: pair[0])
        suspects = []
        for figure, group in (pair for pair in ranked if pair[0] < _HARMFUL_DB):
            if len(group) == 1:
                found.append((figure, group[0]))
            # Wide groups that are all as noisy are so by the number of their roundings.
            elif len(group) <= _NARROW or figure < max(figures) - _STANDS_OUT_DB:
                suspects.append(group)
        # What is left must last to the bottom, so only the worst groups of a round go on.
        affordable = suspects[: min(left // _PARTS, _PARTS)]
        groups = [part for group in affordable for part in _split(group)]
    return [site for _, site in sorted(found, key=lambda pair: pair[0])]


def _together(group: Sequence[Site]) -> Site:
    changes = {tensor: change for site in group for tensor, change in site.changes.items()}
    return Site(group[0].layer, group[0].part, changes)


def _split(group: Sequence[Site]) -> list[Sequence[Site]]:
    size = math.ceil(len(group) / _PARTS) or 1
    return [group[start : start + size] for start in range(0, len(group), size)]
