"""Times of items that keep their own sizes."""

import math

import pytest

from infer_bench.analysis import mean_times, pairing
from infer_bench.core.records import Process, TimedSizes, Turn


def turn(batches, cost, passes=1, mean_items=1, mean_work=30):
    samples = [cost(len(sizes) * max(sizes)) for sizes in batches] * passes
    return Turn(
        samples, sum(samples), 0, sizes=TimedSizes(batches, 99, True, mean_items, mean_work)
    )


def test_the_mean_is_of_all_items_though_the_timed_ones_were_short():
    turns = [turn([[n]], lambda size: 100 + 10 * size, passes=40 // n) for n in (5, 10, 20)]
    assert mean_times.call_ns(turns) == pytest.approx(100 + 10 * 30)


def test_a_short_batch_counts_only_its_real_items():
    turns = [turn([[10] * 8, [10] * 2], lambda work: 800, mean_items=5, mean_work=50)]
    assert (turns[0].items(8), mean_times.item_ns(turns)) == (10, 160)


def test_rivals_are_compared_by_their_means_so_that_a_long_item_counts():
    sizes = (10, 10, 10, 10, 460)
    linear = Process([turn([[n]], lambda size: 1000 + size) for n in sizes])
    steep = Process([turn([[n]], lambda size: 22 * size) for n in sizes])  # faster on 4 of the 5
    assert math.exp(pairing.log_ratio(steep, linear)) == pytest.approx(2)
