"""Streaming models and decoders, which take the state that their last call gave."""

import re
import shlex

import numpy as np
import pytest

from infer_bench.config.source import ALL_OPEN
from infer_bench.data.arrays import array_files, array_shapes
from infer_bench.harness.request import parse
from tests import graphs
from tests.models.test_onnx_files import Imported, first_doubled, ints, refusal, take  # noqa: F401

# ruff: noqa: F811

DENOISER = """g (float[1,64] block, float[{layers},1,32] {state})
    => (float[1,64] out, float[{layers},1,32] next) {{
    step = Unsqueeze (block, zero)
    own = Slice ({state}, zero, one, zero)
    steps, last = GRU <hidden_size = 32> (step, w, r, "", "", own)
    next = Add ({state}, last)
    flat = Squeeze (last, zero)
    out = MatMul (flat, back) }}"""
DENOISER_WEIGHTS = {"zero": ints(0), "one": ints(1)}
DENOISER_WEIGHTS |= graphs.random_weights(w=(1, 96, 64), r=(1, 96, 32), back=(32, 64))

# One layer of attention, with 3 heads of 8 values. The ports are named as Optimum names them.
DECODER = """g (int64[batch_size,{tokens}] input_ids, int64[batch_size,total] attention_mask,
    int64[batch_size,{tokens}] position_ids,
    float[batch_size,3,past_sequence_length,8] key, float[batch_size,3,past_sequence_length,8] value
    ) => (float[?,?,50] logits, float[?,3,?,8] keys, float[?,3,?,8] values) {{
    words = Gather (table, input_ids)
    places = Gather (positions, position_ids)
    x = Add (words, places)
    split = Reshape (x, heads)
    q = Transpose <perm = [0,2,1,3]> (split)
    keys = Concat <axis = 2> (key, q)
    values = Concat <axis = 2> (value, q)
    turned = Transpose <perm = [0,1,3,2]> (keys)
    raw = MatMul (q, turned)
    seen = Cast <to = 1> (attention_mask)
    wide = Unsqueeze (seen, middle)
    masked = Mul (raw, wide)
    weights = Softmax (masked)
    mixed = MatMul (weights, values)
    back = Transpose <perm = [0,2,1,3]> (mixed)
    joined = Reshape (back, whole)
    logits = MatMul (joined, head) }}"""
KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"


def decoder(file, tokens="sequence_length", total="past_sequence_length + 1"):
    text = re.sub(r"\b(key|value)\b", r'"past_key_values.0.\1"', DECODER.format(tokens=tokens))
    sizes = {"heads": ints(0, 0, 3, 8), "whole": ints(0, 0, 24), "middle": ints(1, 2)}
    weights = graphs.random_weights(table=(50, 24), positions=(512, 24), head=(24, 50))
    return graphs.save(file, text.replace("total", f'"{total}"'), **sizes, **weights)


def flags_in(message):
    return shlex.split(re.search(r"Give it: (.*?)(\. Or .*)?$", message.strip())[1])


def shapes_in(message):
    shapes = parse({"model": ["m.onnx"], "shape": flags_in(message)[1::2]}).shapes
    return {name: each for name, (each,) in shapes.items()}


def call_shapes(model, batch=1):
    return [array.shape for array in model.feed(batch).values()]


@pytest.mark.parametrize(
    ("inputs", "axes", "batch"),
    [
        ("float[1,257,1,2] x, float[2,1,16,16,33] conv_cache, float[2,3,1,1,16] a", [0, 1, 2], 1),
        ("float[1,64] x, float[3,1,16,16] in2", [0, 1], 1),
        ("float[2,1,32] in1, float[1,64] x", [1, 0], 1),
        ("float[1,64] x, float[2,8,32] in2", [0, None], 1),
        ("float[10,1,8] x, float[2,1,32] h0", [1, 1], 1),
        ("float[4,64] x, float[2,4,32] h0", [0, 1], 4),
        ("float[4,64] x, float[1,64] window", [0, None], 4),
        ("float[N,64] x, float[2,1,32] state", [0, None], 1),
        ("float[N,39,8] x, int64[2,N] cached_len, float[2,16,N,8] cached_key", [0, 1, 2], 1),
        ("float[N,39,8] x, float[1,N,16,16] cached_attn", [0, 1], 1),
    ],
)
def test_a_state_s_layers_are_no_batch_and_it_is_no_picture(take, inputs, axes, batch):
    mixing = "{ m = ReduceMean <axes = [0]> (x) y = Add (x, m) }"  # so the batch stays as declared
    manifest = take(f"g ({inputs}) => (float[] y) {mixing}").manifest
    assert [spec.batch_axis for spec in manifest.inputs] == axes
    assert (manifest.fixed_batch, manifest.image_input) == (batch, None)


@pytest.mark.parametrize(
    "inputs", ["float[N,3,16,16] state, float[N,4] x", "float[3,7] x, float[1,3,16,16] pixels"]
)
def test_a_picture_is_not_taken_for_a_state(take, inputs):
    assert take(first_doubled(inputs)).manifest.image_input.shape == (3, 16, 16)


@pytest.mark.parametrize(("layers", "state"), [(1, "h"), (1, "in2"), (2, "cache"), (2, "in2")])
def test_a_denoiser_takes_one_block_a_call_and_gives_no_embedding(take, layers, state):
    manifest = take(DENOISER.format(layers=layers, state=state), **DENOISER_WEIGHTS).manifest
    assert (manifest.fixed_batch, manifest.embedding_output) == (1, None)


@pytest.mark.parametrize(
    ("takes", "name", "body", "embeds"),
    [
        ("N,64", "y", "y = MatMul (x, same)", False),
        ("N,64", "embedding", "embedding = MatMul (x, same)", True),
        ("N,64", "y", "y = MatMul (x, half)", True),
        ("N,64", "enhanced", "enhanced = MatMul (x, half)", False),
        ("N,8,40", "y", "a = Conv (x, mono) b = Tanh (a) y = Flatten (b)", False),
        ("N,8,40", "y", "a = ConvTranspose <strides = [4]> (x, up) y = Flatten (a)", False),
    ],
)
def test_a_signal_is_no_embedding(take, takes, name, body, embeds):
    weights = graphs.random_weights(same=(64, 64), half=(64, 32), mono=(1, 8, 3), up=(8, 1, 4))
    manifest = take(f"g (float[{takes}] x) => (float[] {name}) {{ {body} }}", **weights).manifest
    assert bool(manifest.embedding_output) == embeds


def test_a_state_that_comes_back_is_not_the_answer(take):
    text = """g (float[N,64] x, float[N,40] h) => (float[N,40] next, float[N,1] speech) {
        a = MatMul (x, w) next = Add (a, h) b = MatMul (next, one) speech = Sigmoid (b) }"""
    manifest = take(text, **graphs.random_weights(w=(64, 40), one=(40, 1))).manifest
    assert manifest.class_output.name == "speech"


@pytest.mark.parametrize("tokens", ["sequence_length", 1])
@pytest.mark.parametrize(
    "total",
    ["past_sequence_length + 1", "total_sequence_length", "sequence_length", "?"],
)
def test_the_flags_that_are_suggested_for_a_decoder_work(tmp_path, tokens, total):
    file = decoder(tmp_path / "m.onnx", tokens, total)
    message = refusal(Imported, file)
    model = Imported(file, shapes_in(message))
    assert call_shapes(model, 2) == [(2, 1), (2, 129), (2, 1), (2, 3, 128, 8), (2, 3, 128, 8)]
    assert (model.manifest.fixed_batch, model.manifest.image_input) == (None, None)
    assert "--shape data" in message
    assert Imported(file, ALL_OPEN).manifest.outputs[1].size_names[2]


@pytest.mark.parametrize(
    ("shapes", "mask", "past"),
    [
        ({"input_ids": (5,), KEY: (3, 20, 8)}, 25, 20),
        ({"input_ids": (5,), KEY: (3, 0, 8)}, 5, 0),
        ({"input_ids": (5,), "attention_mask": (12,)}, 12, 7),
        ({"input_ids": (5,), "attention_mask": (5,)}, 5, 0),
    ],
)
def test_a_decoder_s_mask_covers_its_past_and_its_tokens(tmp_path, shapes, mask, past):
    model = Imported(decoder(tmp_path / "m.onnx"), shapes)
    assert call_shapes(model)[1:] == [(1, mask), (1, 5), (1, 3, past, 8), (1, 3, past, 8)]


def test_suggested_flags_fit_those_that_were_given(tmp_path):
    file, given = decoder(tmp_path / "m.onnx"), {"attention_mask": (40,)}
    model = Imported(file, given | shapes_in(refusal(Imported, file, given)))
    assert call_shapes(model)[:4] == [(1, 1), (1, 40), (1, 1), (1, 3, 39, 8)]


def test_a_size_has_one_guess_and_an_odd_name_is_quoted(take):
    text = """g (float[N,T] x, float[N,4,T,S] "it's[0]") => (float[] y) { y = Add (x, x) }"""
    assert shapes_in(refusal(take, text)) == {"x": (128,), "it's[0]": (4, 128, 320)}


def test_only_a_state_may_be_empty(tmp_path):
    message = refusal(Imported, decoder(tmp_path / "m.onnx"), {"input_ids": (0,), KEY: (3, 4, 8)})
    assert "input 'input_ids' would be empty" in message


def test_only_sizes_at_which_the_model_runs_are_suggested(take):
    text = "g (float[N,T] x) => (float[N,8] y) { y = MatMul (x, w) }"
    assert shapes_in(refusal(take, text, **graphs.random_weights(w=(480, 8)))) == {"x": (480,)}
    message = refusal(take, text, **graphs.random_weights(w=(77, 8)))
    assert message.endswith("fill in the sizes that it was made for: --shape x=?")


def test_an_empty_past_is_taken_from_a_flag_and_from_arrays(tmp_path):
    assert shapes_in(f"Give it: --shape {KEY}=3x0x8") == {KEY: (3, 0, 8)}
    ids, past = np.ones((4, 5), int), np.zeros((4, 3, 0, 8), "f4")
    arrays = {"input_ids": ids, "attention_mask": ids, "position_ids": ids, KEY: past, VALUE: past}
    np.savez(tmp_path / "d.npz", **arrays)
    file = decoder(tmp_path / "m.onnx")
    specs = Imported(file, hints=array_shapes(tmp_path / "d.npz")).manifest.inputs
    items = array_files(tmp_path / "d.npz", specs)
    assert (len(items.names), items.read(3)[KEY].shape) == (4, (3, 0, 8))
