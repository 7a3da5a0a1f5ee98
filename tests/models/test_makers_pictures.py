"""Models of pictures are read as their makers read them. The maker's own code is the judge."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import ImageFilter

from infer_bench.config.source import parse_models
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import GRAPH_FILE, Input, Preprocess
from infer_bench.data import samples
from infer_bench.models import hf_files, networks, processors, torch_file
from infer_bench.models.ort_session import quiet_session
from infer_bench.models.steps import ExportHuggingFace
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.fast_pictures import FastPreprocessing
from infer_bench.standalone.picture_input import placement, to_pixels
from infer_bench.standalone.task_runner import decoding, masks

hf = pytest.importorskip("transformers", reason='needs pip install ".[hf]"')

from infer_bench.models import hf_detectors, hf_pictures  # noqa: E402
from tests.models import hf_models  # noqa: E402
from tests.models.hf_models import edit, network_of  # noqa: E402

PHOTO = samples.sample_photos(seed=5).read(3)
# With each pixel doubled, resizing rounds little. A random detector would magnify that.
WIDE, TALL = (PHOTO.resize((128, 128)).resize(size, 0) for size in ((256, 128), (128, 256)))
SQUARE = {"height": 128, "width": 128}
PADDING = {"size": {"max_height": 128, "max_width": 128}, "pad_size": SQUARE, "do_pad": True}


def fed(picture, shape, how):
    spec = Input("x", "float32", tuple(shape))
    return normalise(to_pixels(picture, spec, how), spec, how)


def levels_apart(picture, theirs, how):
    error = np.abs(fed(picture, theirs.shape, how) - np.asarray(theirs)).mean()
    return error * max(how.std) * 255 / how.scale


def timm_transform(config):
    return timm.data.create_transform(**timm.data.resolve_data_config(config))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("CLIP", {}),
        ("DeiT", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("EfficientNet", {"image_std": [0.479, 0.473, 0.474], "resample": 0}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"include_top": False, "do_center_crop": True}),
        ("RTDetr", {}),
        ("RTDetr", PADDING),
        ("Detr", PADDING),
        ("RfDetr", {"size": SQUARE}),
        ("TimmWrapper", {"pretrained_cfg": {"crop_mode": "squash", "crop_pct": 0.875}}),
        ("TimmWrapper", {"pretrained_cfg": {"crop_pct": 0.95}}),
    ],
)
def test_pictures_get_the_processors_own_pixels(name, settings):
    processor = getattr(hf, f"{name}ImageProcessor")(**settings)
    found = hf_pictures.from_processor(processor, {})
    theirs = processor(images=PHOTO, return_tensors="pt").pixel_values[0]
    assert found.shape == theirs.shape
    assert levels_apart(PHOTO, theirs, found.preprocess) < 0.3
    assert (found.notes, found.assumed) == ((), False)


def test_a_processor_that_cannot_be_followed_exactly_is_noted():
    free = hf_pictures.from_processor(hf.DetrImageProcessor(), {})
    assert free.shape == (3, 800, 800)
    assert "stretched to 800x800" in free.notes[0]
    roomy = hf.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}, pad_size=SQUARE)
    found = hf_pictures.from_processor(roomy, {})
    assert found.preprocess.resize == "letterbox-mean" and "leave room" in found.notes[0]
    small = hf.DeiTImageProcessor(size={"height": 256, "width": 300})
    assert "gives other pixels" in hf_pictures.from_processor(small, {}).notes[0]


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "maxvit_rmlp_pico_rw_256.sw_in1k", "volo_d5_448.sail_in1k"]
)
def test_a_timm_model_gets_timms_own_pixels(name):
    read, config = networks._architecture("timm", name), timm.models.get_pretrained_cfg(name)
    assert levels_apart(PHOTO, timm_transform(config.to_dict())(PHOTO), read.preprocess) < 0.01
    assert (read.preprocess.mean, read.preprocess.std) == (config.mean, config.std)


@pytest.mark.parametrize("crop", [0.85, 0.9, 0.95, 1.0, 1.15])
@pytest.mark.parametrize(
    ("mode", "resize"), [("center", "crop"), ("squash", "squash-crop"), ("border", "border-crop")]
)
def test_each_of_timms_crop_modes_is_a_resize(mode, resize, crop):
    config = {"input_size": (3, 64, 64), "crop_mode": mode, "crop_pct": crop}
    how, spec = Preprocess(resize, crop, "bicubic"), Input("x", "float32", (3, 64, 64))
    for picture in (WIDE, TALL, PHOTO):
        theirs = timm_transform(config)(picture)
        assert levels_apart(picture, theirs, how) < 0.001
        smooth = picture.filter(ImageFilter.GaussianBlur(8))  # OpenCV treats detail otherwise
        fast = FastPreprocessing(spec, how).sample(np.asarray(smooth), smooth.size, False)
        assert levels_apart(smooth, fast, how) < 1
    found = processors.of_timm(config)  # it is exact, or it says that it is not
    assert found.assumed == (levels_apart(PHOTO, theirs, found.preprocess) > 0.5)


def our_boxes(run, model, shape, picture):
    """`model` is a network or a manifest."""
    size, how = tuple(shape[:0:-1]), model.preprocess
    logits, shares = (np.asarray(each)[0] for each in run(fed(picture, shape, how)[None]))
    rows = decoding.HEADS[model.head]({"logits": logits, "boxes": shares}, size, 3, 0)
    place = placement(picture.size, size, how)
    corners = decoding.on_picture(rows[:, :4], how.resize, size, place, picture.size)
    return in_order(np.hstack([corners, rows[:, 4:]]))


def boxes_of_network(network, picture):
    def run(pixels):
        return torch_file.run(network.module, [torch.from_numpy(pixels)])

    return our_boxes(run, network, network.examples["pixel_values"].shape[1:], picture)


def makers_boxes(folder, picture, target=None, **settings):
    model = hf.AutoModelForObjectDetection.from_pretrained(folder)
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    with torch.no_grad():
        result = model(**processor(images=picture, return_tensors="pt", **settings))
    (found,) = processor.post_process_object_detection(result, 0, [target or picture.size[::-1]])
    rows = np.column_stack([found[key] for key in ("boxes", "scores", "labels")])
    return in_order(rows[np.argsort(-rows[:, 4])[: result.logits.shape[1]]])


def in_order(rows):
    return rows[np.lexsort((rows[:, 0], rows[:, 5]))]


def assert_same_boxes(ours, theirs):
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], atol=1)
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], atol=0.003)


@pytest.mark.parametrize(
    ("family", "settings", "head", "resize"),
    [
        ("Detr", PADDING, "detr", "letterbox-mean"),
        ("ConditionalDetr", PADDING, "detr-sigmoid", "letterbox-mean"),
        ("DeformableDetr", PADDING, "detr-sigmoid", "letterbox-mean"),
        ("RTDetr", {"size": SQUARE}, "detr-sigmoid", "stretch"),
        ("RfDetr", {"size": SQUARE}, "detr-sigmoid", "stretch"),
    ],
)
def test_a_detectors_boxes_are_its_makers(tmp_path, family, settings, head, resize):
    processor = getattr(hf, f"{family}ImageProcessor")(**settings)
    network = network_of(hf_models.detr_like(tmp_path, family, processor))
    assert (network.head, network.preprocess.resize) == (head, resize)
    for picture in (WIDE, TALL):
        assert_same_boxes(boxes_of_network(network, picture), makers_boxes(tmp_path, picture))


def test_a_detector_that_ignores_its_mask_has_boxes_on_the_padded_picture(tmp_path):
    """That is where its processor puts the labels that it is trained on."""
    processor = hf.RTDetrImageProcessor(**PADDING)
    whole = {"bbox": [0, 0, *WIDE.size], "category_id": 0, "area": 1}
    trained_on = processor(WIDE, annotations={"image_id": 0, "annotations": [whole]}).labels[0]
    assert (trained_on["boxes"][0, 2:] * 256).tolist() == [*WIDE.size]
    network = network_of(hf_models.detr_like(tmp_path, "RTDetr", processor))
    assert_same_boxes(boxes_of_network(network, WIDE), makers_boxes(tmp_path, WIDE, (256, 256)))


def test_a_detector_of_any_size_is_exported_with_its_mask(tmp_path):
    processor = hf.DetrImageProcessor(size={"shortest_edge": 128, "longest_edge": 256})
    folder = hf_models.detr_like(tmp_path / "saved", "Detr", processor)
    (source,) = parse_models(str(folder))
    model = ExportHuggingFace({}, source, {}, hf_files.locate(source, True)).run(None, tmp_path)
    assert "fitted into 128x128 and padded" in model.notes[0] and model.fixed_batch is None
    session = quiet_session(tmp_path / GRAPH_FILE)
    for picture in (WIDE, TALL):
        ours = our_boxes(
            lambda x: session.run(None, {"pixel_values": x}), model, (3, 128, 128), picture
        )
        assert_same_boxes(ours, makers_boxes(folder, picture, **PADDING))


def test_only_the_last_rows_and_columns_of_the_mean_colour_are_padding():
    pixels = torch.zeros(2, 3, 4, 8)
    pixels[0, 1, 2, 3], pixels[0, 2, 3, 7] = 0.035, 0.017  # two levels from the mean, and one
    mask, shares = hf_detectors.unpadded_part(pixels, Preprocess())
    assert mask[0, :3, :4].all() and mask.sum((1, 2)).tolist() == [12, 1]
    assert shares[0].tolist() == [[0.5, 0.75, 0.5, 0.75]]


@pytest.mark.parametrize("key", ["do_reduce_labels", "reduce_labels", None])
def test_a_segmenter_says_whether_its_masks_are_shifted(tmp_path, key):
    edit(hf_models.segmenter(tmp_path) / "preprocessor_config.json", **{key: True} if key else {})
    network = network_of(tmp_path)
    assert network.stated.get("reduces_labels", False) == bool(key)
    assert network.labels == ("wall", "sky", "tree")
    processor = hf.AutoImageProcessor.from_pretrained(tmp_path)
    model = hf.AutoModelForSemanticSegmentation.from_pretrained(tmp_path)
    result = model(**processor(images=WIDE, return_tensors="pt"))
    (theirs,) = processor.post_process_semantic_segmentation(result, [WIDE.size[::-1]])
    pixels = torch.from_numpy(fed(WIDE, (3, 64, 64), network.preprocess))
    scores = torch_file.run(network.module, [pixels[None]])[0][0].numpy()
    ours = masks.mask_on_picture(scores, "chw", (64, 64), (0, 0, 64, 64), WIDE.size)
    assert np.mean(ours == theirs.numpy()) > 0.99


def fine_tuned(folder, names, **settings):
    own = {"input_size": (settings.get("in_chans", 3), 48, 48), "crop_mode": "squash"}
    own |= {
        "crop_pct": 0.8,
        "mean": (0.3,) * own["input_size"][0],
        "std": (0.2,) * own["input_size"][0],
    }
    model = timm.create_model("test_efficientnet", pretrained_cfg_overlay=own, **settings).eval()
    timm.models.save_for_hf(model, folder, {"label_names": names}, safe_serialization=True)
    return model, parse_models(str(folder))[0]


@pytest.mark.parametrize(
    ("names", "settings", "labels"),
    [
        (["ant", "bee"], {"num_classes": 2}, ("ant", "bee")),
        ({"1": "bee"}, {"num_classes": 2, "in_chans": 1}, ("", "bee")),
        (None, {"num_classes": 0}, ()),
    ],
)
def test_a_timm_folder_keeps_its_weights_classes_and_pixels(tmp_path, names, settings, labels):
    model, source = fine_tuned(tmp_path, names, **settings)
    network = networks.of_timm_folder(hf_files.locate(source, True), source, {})
    assert (network.labels, network.preprocess_assumed) == (labels, False)
    assert network.output_names == (("logits",) if labels else ("embeddings",))
    picture = PHOTO.convert("L") if "in_chans" in settings else PHOTO
    theirs = timm_transform(model.pretrained_cfg)(picture)
    ours = torch.from_numpy(fed(PHOTO, network.examples["input"].shape[1:], network.preprocess))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(network.module(ours[None]), model(theirs[None]))
    assert hf_files.takes_texts(source, False) is False


@pytest.mark.parametrize(
    "changes", [{"architecture": "absent"}, {"model_args": {"num_classes": 5}}, {"num_classes": 5}]
)
def test_a_timm_folder_that_would_answer_at_random_is_refused(tmp_path, changes):
    _, source = fine_tuned(tmp_path, None, num_classes=2)
    config = json.loads((tmp_path / "config.json").read_text()) | {"model_args": {}}
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(UsageError, match="cannot load it"):
        networks.of_timm_folder(hf_files.locate(source, True), source, {})


def test_a_segmenter_that_collects_hidden_states_runs_after_it_is_saved(tmp_path):
    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
    config = hf.SegformerConfig(**sizes, decoder_hidden_size=8)
    model, pixels = hf.SegformerForSemanticSegmentation(config).eval(), torch.ones(1, 3, 32, 32)
    wanted = model(pixels).logits
    torch_file.save(model, tmp_path / "module.pt")
    with pytest.MonkeyPatch.context() as patch:  # as in a process that has built no model
        home = hf.utils.output_capturing
        patch.setattr(home, "_CAN_RECORD_REGISTRY", type(home._CAN_RECORD_REGISTRY)())
        assert torch.equal(torch_file.load(tmp_path / "module.pt")(pixels).logits, wanted)
