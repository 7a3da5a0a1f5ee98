"""The error half of `explain`, on graphs whose fault is known."""

import numpy as np
import pytest

from infer_bench.commands.explain import changed_items
from infer_bench.commands.explain.errors_by_layer import explain_errors
from infer_bench.commands.explain.errors_report import sections
from infer_bench.commands.explain.layer_errors import Item, LayerErrors, Stage
from infer_bench.config import request
from infer_bench.core.manifest import Output
from infer_bench.core.precision import Precision
from infer_bench.core.serialization import from_plain, to_plain
from infer_bench.data.classes import class_names
from infer_bench.harness import planning
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal
from tests import hostile


def render(found, title):
    return terminal.render(sections(found, title))


def explained(folder, **flags):
    data = hostile.inputs(folder / "inputs.npy", 100)
    given = request.normalise({"data": data, "threads": 1, "batch": 3, **flags})
    with working_on(parse(given)) as context:
        return [explain_errors(context, each) for each in planning.plan(context, ["int8"])[0]]


def test_the_hostile_layer_ranks_first_on_both_engines(in_folder):
    model = hostile.network(in_folder / "net.onnx", factor=1000)
    for found in explained(in_folder, model=model, engine="ort,openvino"):
        assert (found.sensitive[0].layer, found.entry.layer) == ("second", "second")
        assert found.sensitive[0].output_snr_db < 5 < 25 < found.sensitive[0].weights_snr_db
        assert not found.stages_simulated and not found.notes
        assert [s.layer for s in found.stages] == ["first", "second", "third", "fourth", "head"]
        # The huge channel hides the loss from the SNR of the whole tensor.
        assert found.stages[1].snr_db > 20 > 3 > found.stages[1].channel_snr_db
        assert found.evaluated == 80 and found.flipped == len(found.items) > 40
        assert from_plain(LayerErrors, to_plain(found)) == found
        text = render(found, "net")
        assert "enters at second" in " ".join(text.split()) and found.items[0].name in text
        assert max(map(len, text.splitlines())) <= 100


def test_an_fp16_overflow_is_traced_to_its_layer(in_folder):
    model = hostile.network(in_folder / "net.onnx", factor=60_000, classes=False)
    (found,) = explained(in_folder, model=model, engine="ort", precision="fp16")
    assert found.sensitive[0].layer == "second"
    assert found.sensitive[0].output_snr_db < 0 and found.flipped is None


def test_flips_are_named_and_ties_are_none():
    pairs = [([3, 1], [1, 2]), ([1, 1], [0, 1]), ([0, 1], [0, 2]), ([0, 9], [1, 0])]
    arrays = [tuple(map(np.array, pair)) for pair in pairs]
    found = changed_items.flipped(
        arrays, Output("y"), "abcd", np.array([0, 0, 0, -1]), ["cat", "dog"]
    )
    assert [(i.name, i.reference, i.answer, i.label, i.margin) for i in found] == [
        ("d", "dog", "cat", None, 9),
        ("a", "cat", "dog", "cat", 2),
    ]


def test_wordnet_ids_are_given_in_words():
    assert class_names(2, ["n01440764", "other"], None) == ["tench", "other"]


@pytest.mark.parametrize(("figures", "entry"), [([38, 33, 29, 24], None), ([38, 9, 2, -20], "1")])
def test_only_a_sharp_fall_is_called_the_entry(figures, entry):
    stages = tuple(Stage(str(n), "Conv", db, db) for n, db in enumerate(figures))
    found = LayerErrors(Precision.INT8, 1, 10, None, 0, (), stages)
    assert (found.entry and found.entry.layer) == entry


def test_names_cannot_steer_the_terminal():
    item = Item("\x1b[2J" + "x" * 200, 3, "a\nb", "\x07", None, 1)
    text = render(LayerErrors(Precision.INT8, 1, 10, None, 1, (item,)), "\x1b[0m")
    assert text.replace("\n", "").isprintable() and max(map(len, text.splitlines())) <= 100
