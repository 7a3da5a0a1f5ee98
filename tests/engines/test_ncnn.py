"""The real pnnx and ncnn, on small graphs, against ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

from infer_bench.core.errors import Unsupported
from infer_bench.engines.base import Job, Target
from infer_bench.engines.ncnn import files, int8
from infer_bench.engines.ncnn.converting import convert
from infer_bench.engines.ncnn.engine import Ncnn
from infer_bench.engines.ncnn.session import FP16_OPTIONS, PARAM_FILE, WEIGHTS_FILE
from infer_bench.models.onnx_file import import_file
from infer_bench.models.ort_session import plain_session
from tests import graphs
from tests.graphs import random_weights

pytest.importorskip("ncnn", reason='needs pip install ".[ncnn]"')
pytestmark = pytest.mark.slow


class Converted:
    def __init__(self, file, **manifest):
        self.folder, self._made = file.parent, 0
        exported, self.files = self.new_folder(), self.new_folder()
        self.model = replace(import_file(file, "net", {}, [], exported), **manifest)
        self.reference = plain_session(exported / "model.onnx")
        convert(exported / "model.onnx", self.model, self.files)

    def new_folder(self):
        self._made += 1
        (folder := self.folder / str(self._made)).mkdir()
        return folder

    def quantised(self, items):
        feeds = [{self.model.inputs[0].name: each[None]} for each in items]
        int8.quantize(self.files, feeds, folder := self.new_folder())
        return folder

    def session(self, precision="fp32", source=None, batch=1, **more):
        source = (source or self.files) / PARAM_FILE
        job = Job(Target("cpu", precision, {}), self.model, source, batch, 1, self.folder, **more)
        Ncnn().build(job, folder := self.new_folder())
        self.artifact = folder
        return Ncnn().load(job, folder)

    def snr_db(self, session, feed):
        (got,), (wanted,) = session(feed), self.reference.run(None, feed)
        return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum())


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Converted(graphs.classifier(tmp_path_factory.mktemp("ncnn") / "net.onnx"))


def converted(tmp_path, text, **weights):
    return Converted(graphs.save(tmp_path / "net.onnx", text, **weights))


def macs_by_precision(session, feed):
    found = {}
    for work in session.evidence(feed).work:
        found[work.precision] = found.get(work.precision, 0) + work.macs
    return found


def test_fp32_is_fp32_in_its_weights_and_its_settings(classifier):
    session, feed = classifier.session(batch=3), {"image": graphs.varied_inputs(3)}
    assert classifier.snr_db(session, feed) > 100  # FP16 weights would give about 70
    assert [session.settings[name] for name in FP16_OPTIONS] == [False] * 3
    assert macs_by_precision(session, feed) == {"fp32": graphs.CLASSIFIER_MACS}
    assert session.evidence(feed).source == "inferred"


def test_an_fp16_artifact_holds_half_the_bytes(classifier):
    session = classifier.session("fp16")
    sizes = [
        (each / WEIGHTS_FILE).stat().st_size for each in (classifier.artifact, classifier.files)
    ]
    assert sizes[0] / sizes[1] == pytest.approx(0.5, abs=0.02)
    assert 45 < classifier.snr_db(session, {"image": graphs.varied_inputs(1)}) < 90


def test_the_files_are_written_back_as_they_were_read(classifier):
    files.write(files.read_with_weights(classifier.files), folder := classifier.new_folder())
    ours, theirs = ((each / WEIGHTS_FILE).read_bytes() for each in (folder, classifier.files))
    assert ours == theirs
    assert files.read_layers(folder) == files.read_layers(classifier.files)


def test_int8_rounds_every_layer_and_keeps_the_answers(classifier):
    session = classifier.session("int8", classifier.quantised(graphs.varied_inputs(32)), batch=8)
    feed = {"image": graphs.varied_inputs(8, seed=1)}
    assert 30 < classifier.snr_db(session, feed) < 60
    assert macs_by_precision(session, feed) == {"int8": graphs.CLASSIFIER_MACS}


def test_a_convolution_hands_on_integers_only_if_all_its_readers_take_them(tmp_path):
    net = converted(
        tmp_path,
        """g (float[N,8,6,6] x) => (float[N,8,6,6] b, float[N,8,6,6] y) {
            a = Conv (x, w1)
            b = Conv (a, w2)
            y = Conv (b, w3) }""",
        **random_weights(w1=(8, 8, 1, 1), w2=(8, 8, 1, 1), w3=(8, 8, 1, 1)),
    )
    items = np.random.default_rng(0).standard_normal((16, 8, 6, 6), "f4")
    folder = net.quantised(items)
    layers = [each for each in files.read_layers(folder) if each.kind == "Convolution"]
    assert [each.number(files.INT8_TERM) > 100 for each in layers] == [True, False, False]
    feed = {"x": items[:1]}
    for got, wanted in zip(
        net.session("int8", folder)(feed), net.reference.run(None, feed), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=0.25)


def test_a_layer_stays_in_float_if_one_scale_would_drown_its_small_channels(tmp_path):
    sizes = np.float32([1000, *[1] * 7]).reshape(8, 1, 1)
    weights = random_weights(w=(8, 1, 3, 3))["w"] / sizes[..., None]
    text = "g (float[N,8,6,6] x) => (float[N,8,4,4] y) { y = Conv <group = 8> (x, w) }"
    net = converted(tmp_path, text, w=weights)
    items = np.random.default_rng(0).standard_normal((8, 8, 6, 6), "f4") * sizes
    assert net.snr_db(net.session("int8", net.quantised(items)), {"x": items[:1]}) > 45


def test_full_inputs_do_not_overflow_a_winograd_kernel(tmp_path):
    """With weights of 127 this sum would be 9.3 million, and the kernel holds 3.7."""
    text = "g (float[N,64,24,24] x) => (float[N,64,22,22] y) { y = Conv (x, w) }"
    net = converted(tmp_path, text, w=np.ones((64, 64, 3, 3), "f4"))
    items = np.ones((2, 64, 24, 24), "f4")
    (output,) = net.session("int8", net.quantised(items))({"x": items[:1]})
    np.testing.assert_allclose(output, 64 * 9, rtol=0.02)


RIGHT = {
    "strided slices": (
        "g (float[N,2,10,11] x) => (float[N,2,3,5] y) { y = Slice (x, a, b, c, d) }",
        {"a": [1, 1], "b": [99, -1], "c": [-2, 3], "d": [3, 2]},
    ),
    "bytes, channels last": (
        """g (uint8[N,9,9,3] x) => (float[N,4,7,7] y) {
            a = Cast <to = 1> (x)
            b = Transpose <perm = [0,3,1,2]> (a)
            y = Conv (b, w) }""",
        random_weights(w=(4, 3, 3, 3)),
    ),
    "tokens": (
        "g (int64[N,5] x) => (float[N,5,4] y) { y = Gather (w, x) }",
        random_weights(w=(50, 4)),
    ),
    "two in, two out, in place": (
        """g (float[N,8] x, float[N,8] z) => (float[N,8] q, float[N,8] y) {
            y = Sub (x, z)
            q = Neg (z) }""",
        {},
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_outputs_have_the_graph_s_order_shapes_and_values(tmp_path, case):
    text, weights = RIGHT[case]
    net, random = converted(tmp_path, text, **weights), np.random.default_rng(0)
    feed = {s.name: random.uniform(0, 40, s.shape_at(3)).astype(s.dtype) for s in net.model.inputs}
    before = {name: array.copy() for name, array in feed.items()}
    outputs = net.session(batch=3)(feed)
    for got, wanted in zip(outputs, net.reference.run(None, before), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3, strict=True)
    np.testing.assert_equal(feed, before)


def test_a_batch_that_is_fixed_in_the_graph_goes_through_in_one_pass(tmp_path):
    net = Converted(graphs.classifier(tmp_path / "net.onnx"), fixed_batch=4)
    session, feed = net.session(batch=4), {"image": graphs.varied_inputs(4)}
    assert len(session.passes(feed)) == 1
    assert net.snr_db(session, feed) > 100
    assert macs_by_precision(session, feed) == {"fp32": graphs.CLASSIFIER_MACS}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("g (float[N,8] x) => (float[N,2] y, int64[N,2] i) { y, i = TopK (x, k) }", "has no TopK"),
        ("g (float[N,2,2,2,2,2] x) => (float[N,2,2,2,2,2] y) { y = Relu (x) }", "cannot run"),
        ("g (float[N,8] x) => (int64[N,1] y) { y = ArgMax <axis = 1> (x) }", "ArgMax"),
    ],
)
def test_what_the_converter_leaves_out_is_unsupported_by_name(tmp_path, text, named):
    with pytest.raises(Unsupported, match=named):
        converted(tmp_path, text, k=[2])


def test_a_batch_is_refused_if_the_outputs_have_no_row_for_each_item(tmp_path):
    net = Converted(graphs.classifier(tmp_path / "net.onnx"), per_item=False)
    with pytest.raises(Unsupported, match="--batch 1"):
        net.session(batch=2)


def test_requests_at_once_are_refused_since_they_would_only_take_turns(classifier):
    with pytest.raises(Unsupported, match="--concurrency"):
        classifier.session(lanes=2)
