from types import SimpleNamespace

import numpy as np
import pytest

from infer_bench.standalone.own_sizes import input_size_for, like_sized, sample_shape


def spec(*sizes, layout=None):
    names = [size if isinstance(size, str) else "" for size in sizes]
    shape = [9 if name else size for name, size in zip(names, sizes, strict=True)]
    return SimpleNamespace(shape=shape, size_names=names if any(names) else (), image_layout=layout)


@pytest.mark.parametrize(
    ("sizes", "given", "wanted"),
    [
        (["t"], (50,), (50,)),
        (["t"], (4, 50), (50,)),
        (["t"], (50, 1), (50,)),
        ([1, "t"], (50,), (1, 50)),
        ([1, "t"], (4, 50), (1, 50)),
        (["t", 80], (1, 80), (1, 80)),
        (["t", 80], (4, 1, 80), (1, 80)),
        (["t", 80], (50, 81), None),
        (["t", 80], (0, 80), None),
        ([3, 4], (7, 1, 3, 4), (3, 4)),
        ([], (7,), ()),
    ],
)
def test_an_array_is_one_sample_or_a_stack(sizes, given, wanted):
    assert sample_shape(given, spec(*sizes)) == wanted


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_every_item_is_in_one_call_with_items_of_like_size(seed, pads):
    lengths = [*np.random.default_rng(seed).geometric(0.05, 200).tolist(), 500]
    calls = like_sized([{"t": n} for n in lengths], 8, pads)
    assert sorted(item for call in calls for item in call) == list(range(201))
    assert max(map(len, calls)) == 8 and calls[-1] == [200]
    padding = sum(lengths[call[-1]] - lengths[item] for call in calls for item in call)
    assert 0 < padding < 0.15 * sum(lengths) if pads else padding == 0


@pytest.mark.parametrize(
    ("sizes", "layout", "wanted"),
    [
        ([3, 48, "w"], "chw", (240, 48)),
        (["h", 50, 1], "hwc", (50, 10)),
        ([3, "h", "w"], "chw", (100, 20)),
    ],
)
def test_a_picture_keeps_its_proportions(sizes, layout, wanted):
    assert input_size_for((100, 20), spec(*sizes, layout=layout)) == wanted
