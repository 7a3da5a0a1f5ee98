import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infer_bench.analysis.intervals import across_blocks, percentile
from infer_bench.tasks.proportions import paired_difference


def test_the_interval_across_blocks_is_students():
    logs = [0.1, 0.3, 0.2, 0.25, 0.12]
    expected = np.exp(stats.ttest_1samp(logs, 0).confidence_interval(0.95))
    found = across_blocks(logs)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_one_block_gives_no_interval():
    found = across_blocks([math.log(2)])
    assert (found.value, found.low, found.high) == (pytest.approx(2), None, None)


def test_a_percentile_needs_five_samples_beyond_it():
    assert percentile(np.arange(499), 99) is None
    assert percentile(np.arange(501), 99) == 495
    assert percentile(np.arange(49), 90) is None


@pytest.mark.parametrize("items", [10, 500])
def test_with_no_change_the_paired_interval_has_wilsons_width(items):
    edge = 1.959964**2 / (items + 1.959964**2)
    found = paired_difference(0, 0, items)
    assert (found.low, found.high) == pytest.approx((-edge, edge), rel=1e-5)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(1, 1000))
def test_the_paired_interval_excludes_zero_exactly_when_mcnemars_test_does(gained, lost, same):
    found = paired_difference(gained, lost, gained + lost + same)
    assert -1 <= found.low < found.value < found.high <= 1
    significant = abs(gained - lost) > 1.959964 * math.sqrt(gained + lost)
    assert (found.low > 0 or found.high < 0) == significant


def test_the_paired_interval_covers_the_true_change():
    draws = np.random.default_rng(0).multinomial(400, [0.01, 0.03, 0.96], size=600)
    found = [paired_difference(gained, lost, 400) for gained, lost, _ in draws.tolist()]
    assert 0.93 <= np.mean([each.low <= -0.02 <= each.high for each in found]) <= 0.98
