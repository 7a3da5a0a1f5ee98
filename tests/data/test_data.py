import gzip
import os
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from infer_bench import UsageError
from infer_bench.config.request import DataSpec
from infer_bench.core.manifest import Input, Manifest, Output, Preprocess
from infer_bench.data import images
from infer_bench.data.collection import Unreadable
from infer_bench.data.inputs import CALIBRATION, EVALUATION, Inputs
from infer_bench.data.prepare import prepare
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.picture_input import to_pixels

PLAIN = Preprocess("stretch", mean=(0,), std=(1,), scale=255)
PICTURE = Input("image", "float32", (3, 8, 8))


def model(*inputs, width=2):
    outputs = (Output("logits", "classes", width),)
    return Manifest(inputs or (PICTURE,), outputs, 1, 1, "the ONNX file", PLAIN)


def prepared(folder, manifest=None, part=EVALUATION, **spec):
    manifest = manifest or model()
    artifact = prepare(folder / "work", DataSpec(**spec), manifest, part)
    return Inputs(artifact.folder, manifest.inputs), artifact.details


def photos(folder, count, classes=("cat", "dog")):
    """Picture n is a flat grey of n, in class n % 2."""
    for n in range(count):
        file = folder / classes[n % len(classes)] / f"{n:03}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (n,) * 3).save(file)
    return folder


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.JPG", Image.new("L", (32, 32), 128), (128, 128, 128)),
        ("cmyk.jpeg", Image.new("CMYK", (32, 32), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.fromarray(np.full((32, 32), 0x8080, "uint16")), (128, 128, 128)),
        ("clear.png", Image.new("RGBA", (32, 32), (0, 0, 0, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", (32, 32), "blue").convert("P"), (0, 0, 255)),
        ("phone.HEIC", Image.new("RGB", (32, 32), (200, 100, 50)), (200, 100, 50)),
    ],
)
def test_pictures_decode_to_what_a_person_sees(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert images.decode(tmp_path / name).getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_a_photo_taken_sideways_is_turned_upright(tmp_path):
    sideways, exif = Image.new("RGB", (40, 20)), Image.Exif()
    sideways.paste("white", (0, 0, 20, 20))
    exif[0x0112] = 6  # its left edge is the top
    sideways.save(tmp_path / "a.jpg", exif=exif)
    upright = images.decode(tmp_path / "a.jpg")
    assert upright.size == (20, 40)
    assert upright.getpixel((10, 5))[0] > 250 > 5 > upright.getpixel((10, 35))[0]


def test_a_picture_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 20000 20000 255 ")
    with pytest.raises(Unreadable, match="exceeds limit"):
        images.decode(tmp_path / "huge.ppm")


@pytest.mark.parametrize("size", [(301, 200), (97, 413), (224, 224)])
def test_preprocessing_gives_timms_own_tensor(size):
    import timm

    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype="uint8"))
    expected = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95)(image)
    spec, steps = Input("x", "float32", (3, 224, 224)), Preprocess("crop", 0.95, "bicubic")
    actual = normalise(to_pixels(image, spec, steps), spec, steps)
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-6)


def test_letterbox_bgr_and_nhwc():
    spec, steps = Input("x", "uint8", (8, 16, 3)), Preprocess("letterbox", channels="bgr")
    pixels = to_pixels(Image.new("RGB", (50, 50), (10, 20, 30)), spec, steps)
    assert pixels[4, :, 0].tolist() == [114] * 4 + [30] * 8 + [114] * 4


def test_stray_files_are_passed_over_and_corrupt_ones_named(tmp_path):
    data = photos(tmp_path / "my photos" / "val", 4, ("chat é", "dog"))
    for stray in (".DS_Store", "dog/._000.png", "dog/Thumbs.db", "notes.txt", "__MACOSX/a.png"):
        (data / stray).parent.mkdir(exist_ok=True)
        (data / stray).write_text("x")
    (data / "dog/cut.png").write_bytes((data / "dog/001.png").read_bytes()[:45])
    inputs, details = prepared(tmp_path, data=data.parent, calib=data)
    assert inputs.batch(0, 4)["image"][:, 0, 0, 0].tolist() == [0, 2, 1, 3]
    assert inputs.labels.tolist() == [0, 0, 1, 1]
    assert "1 unreadable evaluation images left out: val/dog/cut.png" in details.notes[-1]


def test_a_class_folder_that_cannot_be_listed_is_refused(tmp_path, monkeypatch):
    data, scandir = photos(tmp_path / "data", 2), os.scandir

    def guarded(path):  # permissions do not bind root, who runs the tests in CI
        if str(path).endswith("dog"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(UsageError, match="dog: Permission denied"):
        prepared(tmp_path, data=data)


def test_links_are_followed_and_loops_end(tmp_path):
    data, cache = photos(tmp_path / "data", 1), photos(tmp_path / "cache", 4)
    (data / "dog").symlink_to(cache / "dog")
    (data / "cat/link.png").symlink_to(cache / "cat/002.png")
    (data / "cat/up").symlink_to(tmp_path)
    (cache / "dog/back").symlink_to(data)
    (data / "bird").symlink_to(tmp_path / "not fetched")
    inputs, details = prepared(tmp_path, data=data)
    assert list(inputs.names()) == ["cat/000.png", "cat/link.png", "dog/001.png", "dog/003.png"]
    assert inputs.labels.tolist() == [0, 0, 1, 1]
    assert "1 links lead nowhere (bird)" in details.notes[0]


@pytest.mark.parametrize("splits", [("train", "val", "test"), ("set/Training", "set/test")])
def test_a_root_of_splits_is_evaluated_on_one_and_calibrated_on_another(tmp_path, splits):
    for count, split in enumerate(splits, 3):
        photos(tmp_path / "data" / split, count)
    inputs, details = prepared(tmp_path, data=tmp_path / "data")
    assert inputs.labels.tolist() == [0, 0, 1, 1]
    assert f"accuracy is measured on {splits[1]}" in details.notes[0]
    inputs, details = prepared(tmp_path, part=CALIBRATION, data=tmp_path / "data")
    assert inputs.count == 3 and f"calibrated on {splits[0]}" in details.notes[0]


def test_arrays_have_splits_too(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, count in (("train", 5), ("val", 2)):
        np.save(data / f"{name}.npy", np.zeros((count, 3, 8, 8), "f4"))
    parts = (prepared(tmp_path, part=part, data=data)[0] for part in (EVALUATION, CALIBRATION))
    assert [inputs.count for inputs in parts] == [2, 5]


def test_train_may_be_a_class(tmp_path):
    inputs, _ = prepared(tmp_path, data=photos(tmp_path / "data", 4, ("car", "train")))
    assert inputs.labels.tolist() == [0, 0, 1, 1]


def save_deep_png(file, values):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(
        ">IIBBBBB", *values.shape[1::-1], 16, 2 if values.ndim == 3 else 0, 0, 0, 0
    )
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_twelve_bits_in_sixteen_are_noticed_and_can_be_read(tmp_path, shape):
    (data := tmp_path / "data").mkdir()
    save_deep_png(data / "scan.png", np.full(shape, 0xABC))
    inputs, details = prepared(tmp_path, data=data)
    assert inputs.batch(0, 1)["image"].max() == pytest.approx(0x0A)
    assert "hold 12-bit values" in details.notes[0] and "--bit-depth 12" in details.notes[0]
    assert details.guesses == {"bit-depth": "the bit depth (16)"}
    inputs, details = prepared(tmp_path, data=data, bit_depth=12)
    assert inputs.batch(0, 1)["image"] == pytest.approx(0xAB)
    assert (details.notes, details.bit_depth) == ((), 12)
    assert "clipped" in prepared(tmp_path, data=data, bit_depth=10)[1].notes[0]


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_is_called_one(tmp_path, form):
    archive = shutil.make_archive(tmp_path / "packed", form, photos(tmp_path / "data", 1))
    with pytest.raises(UsageError, match=r"is an archive\. Unpack it"):
        prepared(tmp_path, data=Path(archive))


def test_calibration_items_are_held_out_of_the_evaluation(tmp_path):
    data = photos(tmp_path / "data", 50)
    evaluated, held = (
        set(prepared(tmp_path, part=part, data=data)[0].names())
        for part in (EVALUATION, CALIBRATION)
    )
    assert (len(evaluated), len(held), evaluated & held) == (40, 10, set())


def test_inputs_are_prepared_once_and_again_when_a_file_changes(tmp_path):
    spec = DataSpec(data=photos(tmp_path / "data", 3))
    first = prepare(tmp_path, spec, model(), EVALUATION)
    assert prepare(tmp_path, spec, model(), EVALUATION).build_s == first.build_s
    Image.new("RGB", (8, 8), "red").save(spec.data / "cat/000.png")
    assert prepare(tmp_path, spec, model(), EVALUATION).hash != first.hash


def test_a_flat_folder_takes_its_labels_from_a_file(tmp_path):
    data = photos(tmp_path / "data", 3, classes=[""])
    assert prepared(tmp_path, data=data)[1].labelled == 0
    (tmp_path / "labels.csv").write_text("002.png;0\n000.png;1\n")
    inputs, details = prepared(tmp_path, data=data, labels=tmp_path / "labels.csv")
    assert inputs.labels.tolist() == [1, -1, 0]
    assert "1 items have no label" in details.notes[0]


def test_a_users_preprocessing_serves_both_parts(tmp_path):
    (tmp_path / "my_steps.py").write_text(
        "import numpy\n"
        "def run(image): return numpy.full((3, 8, 8), -1.0 - image.getpixel((0, 0))[0])"
    )
    spec = {"data": photos(tmp_path / "data", 2), "preprocess": f"{tmp_path}/my_steps.py:run"}
    for part in (EVALUATION, CALIBRATION):
        batch = prepared(tmp_path, part=part, **spec)[0].batch(0, 3)["image"]
        assert batch[:, 0, 0, 0].tolist() == [-1, -2, -1]


DIGITS = model(Input("x", "float32", (1, 8, 8)), width=10)


@pytest.fixture
def mnist(tmp_path):
    for part, count in (("t10k", 3), ("train", 2)):
        header = np.array([0x803, count, 8, 8], ">u4").tobytes()
        pictures = header + bytes([count]) * (count * 64)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pictures))
        labels = np.array([0x801, count], ">u4").tobytes() + bytes(range(7, 7 + count))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(labels)
    return tmp_path


def test_mnist_is_evaluated_on_its_test_part_and_calibrated_on_the_other(mnist):
    assert prepared(mnist, DIGITS, data=mnist)[0].labels.tolist() == [7, 8, 9]
    assert prepared(mnist, DIGITS, CALIBRATION, data=mnist)[0].batch(0, 1)["x"].max() == 2


def test_mnist_labels_are_not_used_for_a_model_of_other_classes(mnist):
    assert prepared(mnist, model(width=1000), data=mnist)[1].labelled == 0


def test_a_cut_off_mnist_file_is_refused(mnist):
    file = mnist / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UsageError, match="cut off"):
        prepared(mnist, DIGITS, data=mnist)


TOKENS = (Input("ids", "int64", (3,)), Input("threshold", "float32", (), batch_axis=None))


def test_arrays_go_to_inputs_by_name(tmp_path):
    ids = np.asfortranarray(np.arange(12, dtype="int32").reshape(4, 3))
    np.savez_compressed(tmp_path / "a.npz", threshold=0.5, ids=ids, labels=[1, 0, 0, 1])
    inputs, _ = prepared(tmp_path, model(*TOKENS), data=tmp_path / "a.npz")
    feed = inputs.batch(3, 2)
    assert (feed["ids"].tolist(), feed["ids"].dtype) == ([[9, 10, 11], [0, 1, 2]], "int64")
    assert (feed["threshold"].shape, feed["threshold"]) == ((), 0.5)
    assert inputs.labels.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": np.zeros((2, 4), int), "threshold": 1.0}, "shape 2x4, but 'ids' takes Nx3"),
        ({"ids": np.zeros((2, 3)), "threshold": 1.0}, "is float64, but 'ids' takes int64"),
        ({"tokens": np.zeros((2, 3), int)}, "the model takes ids, threshold"),
        ({"ids": np.array([{}]), "threshold": 1.0}, "pickled objects"),
    ],
)
def test_arrays_that_do_not_fit_name_the_cause(tmp_path, arrays, words):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UsageError, match=words):
        prepared(tmp_path, model(*TOKENS), data=tmp_path / "a.npz")


def test_pictures_are_streamed_not_held(tmp_path):
    large = model(Input("image", "float32", (3, 224, 224)))
    data = photos(tmp_path / "data", 250)
    tracemalloc.start()
    inputs, _ = prepared(tmp_path, large, data=data)
    for start in range(inputs.count):
        inputs.batch(start, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shutil.rmtree(tmp_path / "work")
    assert peak < inputs.count * 3 * 224 * 224 / 4


@pytest.mark.parametrize(
    "text",
    [
        "000.png,ant|bee\n001.png,cow\n002.png,cow; ant\n",
        "file,tags\n000.png,ant bee\n001.png,cow\n002.png,ant cow\n",
        "000.png,\"ant, bee\"\n001.png,cow\n002.png,\"['ant', 'cow']\"\n",
        "000.png,ant\n000.png,bee\n001.png,cow\n002.png,ant\n002.png,cow\n",
        "000.png,ant,bee\n001.png,cow\n002.png,ant,cow\n",
        "file,ant,bee,cow\n000.png,1,1,0\n001.png,0,0,1\n002.png,1,0,1\n",
    ],
)
def test_several_labels_an_item_read_the_same_however_they_were_written(tmp_path, text):
    (tmp_path / "labels.csv").write_text(
        text + ("003.png,0,1,0" if ",0" in text else "003.png,bee")
    )
    data = photos(tmp_path / "data", 4, classes=[""])
    inputs, _ = prepared(tmp_path, model(width=3), data=data, labels=tmp_path / "labels.csv")
    assert [inputs.target(n).tolist() for n in range(3)] == [[0, 1], [2], [0, 2]]


def test_a_few_cells_with_two_labels_do_not_change_the_metric(tmp_path):
    rows = [
        f"{n:03}.png,{'ant|bee' if n == 7 else ('ant', 'bee', 'cat')[n % 3]}" for n in range(30)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    spec = {"data": photos(tmp_path / "data", 30, classes=[""]), "labels": tmp_path / "labels.csv"}
    with pytest.raises(UsageError, match=r"1 of 30 items .* 007.png \(ant, bee\)"):
        prepared(tmp_path, model(width=3), **spec)
    assert prepared(tmp_path, model(width=3), several_labels=True, **spec)[1].kind == "multi-label"


def test_calibration_items_have_their_labels_too(tmp_path):
    inputs, _ = prepared(tmp_path, part=CALIBRATION, data=photos(tmp_path / "data", 50))
    assert inputs.labels.tolist() == [name.startswith("dog") for name in inputs.names()]


def test_a_classifier_s_data_keeps_the_hashes_of_the_first_release(tmp_path):
    """Runs gate against each other only on data of the same hash."""
    for n in range(50):
        file = tmp_path / "data" / ("cat", "dog")[n % 2] / f"{n:03}.bmp"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (n,) * 3).save(file)
    spec = DataSpec(data=tmp_path / "data")
    hashes = [prepare(tmp_path, spec, model(), part).hash for part in (EVALUATION, CALIBRATION)]
    assert hashes == ["513219b73f161537", "02a5d06c77b59212"]


def test_files_of_an_unknown_type_among_the_pictures_are_counted(tmp_path):
    data = photos(tmp_path / "data", 4)
    (data / "dog/003.png").rename(data / "dog/003.dng")
    (data / "LICENSE").write_text("x")
    (note, _) = prepared(tmp_path, data=data)[1].notes
    assert "1 files are of no type of picture that is read, and were left out (dog/003.dng)" in note
