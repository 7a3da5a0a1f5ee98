"""Find the few roundings that each spoil a model's outputs alone, in few runs.

The noise of roundings adds up, so a group that does little harm together holds no such one. Only
the most harmful groups are split further.
"""

import math
from collections.abc import Callable, Sequence

from infer_bench.quantize.sensitivity import Site

_SOUND_DB, _HARMFUL_DB = 30, 20  # what one rounding alone leaves
_STANDS_OUT_DB, _NARROW = 3, 27
_PARTS, _MOST_SUSPECTS = 3, 4


def find(sites: Sequence[Site], snr_db: Callable[[list[Site]], list[float]]) -> list[Site]:
    """The worst comes first. `sites` are in the graph's order, and `snr_db` tries each alone."""
    found, groups = [], _split(sites)
    while groups:
        figures = snr_db([_together(group) for group in groups])
        ranked = sorted(zip(figures, groups, strict=True), key=lambda pair: pair[0])
        suspects = []
        for figure, group in (pair for pair in ranked if pair[0] < _HARMFUL_DB):
            if len(group) == 1:
                found.append((figure, group[0]))
            elif not _is_noisy_by_width(len(group), figure, max(figures)):
                suspects.append(group)
        groups = [part for group in suspects[:_MOST_SUSPECTS] for part in _split(group)]
    return [site for _, site in sorted(found, key=lambda pair: pair[0])]


def _is_noisy_by_width(width: int, snr_db: float, best_db: float) -> bool:
    """Whether a group is no worse than its neighbours, nor than so many sound roundings may be."""
    least_db = max(best_db - _STANDS_OUT_DB, _SOUND_DB - 10 * math.log10(width))
    return width > _NARROW and snr_db >= least_db


def _together(group: Sequence[Site]) -> Site:
    changes = {tensor: change for site in group for tensor, change in site.changes.items()}
    return Site(group[0].layer, group[0].part, changes)


def _split(group: Sequence[Site]) -> list[Sequence[Site]]:
    size = math.ceil(len(group) / _PARTS) or 1
    return [group[start : start + size] for start in range(0, len(group), size)]
