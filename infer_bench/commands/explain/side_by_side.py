"""The reference's answer beside a cell's, as one picture. It needs Pillow, so a worker runs it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from infer_bench.core.manifest import Manifest
from infer_bench.core.row import known
from infer_bench.data.inputs import FINGERPRINTS_FILE, Inputs, fingerprint
from infer_bench.standalone import picture_input
from infer_bench.standalone.task_runner import drawing
from infer_bench.standalone.task_runner.answers import class_name
from infer_bench.tasks.answer_changes import CHANGED, GAINED, KEPT, LOST, BoxPair

_PANEL, _TITLE, _GAP = 640, 30, 8  # pixels
_SATURATION = 0.3  # of the picture, so that the boxes stand out
_MOST_CLASSES = 24  # in a legend
# Told apart with any common colour blindness too.
_COLOURS = {LOST: (220, 30, 30), GAINED: (0, 110, 255), CHANGED: (255, 200, 0), KEPT: (235,) * 3}
_LEGEND = {
    LOST: "lost",
    GAINED: "gained",
    CHANGED: "changed class, place or score",
    KEPT: "the same",
}


def original_picture(folder: str | None, inputs: Inputs, name: str) -> Image.Image | None:
    """The picture as it was read, or None unless the very file that was evaluated is there."""
    if not folder:
        return None
    file = Path(folder, name)
    with contextlib.suppress(OSError):
        evaluated = np.load(inputs.folder / FINGERPRINTS_FILE).tolist()
        if file.is_file() and fingerprint(file.read_bytes()) in evaluated:
            return picture_input.decode(file)
    return None


def picture_from_input(model: Manifest, inputs: Inputs, index: int) -> Image.Image:
    """The picture that the model saw, brought back to its own size."""
    spec, steps = known(model.image_input), known(model.preprocess)
    values = (
        inputs.batch(index, 1)[spec.name]
        .reshape(spec.with_sizes(inputs.sizes(index)).shape)
        .astype("f4")
    )
    if spec.image_layout == "chw":
        values = values.transpose(1, 2, 0)
    if spec.dtype != "uint8":
        values = (values * steps.std + steps.mean) * 255 / steps.scale
    if values.min() < -1 or values.max() > 256:  # the user's --preprocess has another range
        values = 255 * (values - values.min()) / max(np.ptp(values), 1e-9)
    if steps.channels == "bgr":
        values = values[..., ::-1]
    seen = Image.fromarray(values.round().clip(0, 255).astype("u1").squeeze()).convert("RGB")
    left, top, width, height = inputs.placement(index) or (0, 0, *seen.size)
    whole = seen.crop((left, top, left + width, top + height))
    return whole.resize(inputs.size(index) or seen.size, Image.Resampling.BICUBIC)


def boxes(
    picture: Image.Image, pairs: Sequence[BoxPair], names: Sequence[str], cell: str
) -> Image.Image:
    panel = ImageEnhance.Color(_fitted(picture)).enhance(_SATURATION)
    scales = np.tile(np.divide(panel.size, picture.size), 2)

    def outline(box: np.ndarray, fate: str) -> drawing.Outline:
        text = f"{class_name(names, int(box[5]))} {box[4]:.2f}"
        return drawing.Outline((box[:4] * scales).tolist(), text, _COLOURS[fate], fate != KEPT)

    theirs = [outline(pair.expected, pair.fate) for pair in pairs if pair.expected is not None]
    ours = [outline(pair.actual, pair.fate) for pair in pairs if pair.actual is not None]
    left, right = drawing.with_boxes(panel, theirs), drawing.with_boxes(panel, ours)
    legend = [(text, _COLOURS[fate]) for fate, text in _LEGEND.items()]
    return drawing.with_legend(_in_a_row([("reference", left), (cell, right)]), legend)


def masks(
    picture: Image.Image, pair: tuple[np.ndarray, np.ndarray], names: Sequence[str], cell: str
) -> Image.Image:
    panel, (expected, actual) = _fitted(picture), pair
    differs = Image.fromarray(expected != actual).resize(panel.size, Image.Resampling.NEAREST)
    changed = panel.convert("L").point(lambda grey: grey // 2).convert("RGB")
    changed.paste("white", mask=differs)
    panels = [
        ("reference", drawing.with_mask(panel, expected)),
        (cell, drawing.with_mask(panel, actual)),
        ("the pixels that changed, in white", changed),
    ]
    both = np.stack(pair)
    present, counts = np.unique(both[both >= 0], return_counts=True)
    largest = present[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]].tolist()
    legend = [(class_name(names, index), drawing.mask_colour(index)) for index in largest]
    return drawing.with_legend(_in_a_row(panels), legend)


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _PANEL / max(picture.size)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC)


def _in_a_row(panels: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    width, height = panels[0][1].size
    row = Image.new("RGB", (len(panels) * (width + _GAP) - _GAP, height + _TITLE), "white")
    draw, font = ImageDraw.Draw(row), ImageFont.load_default(18)
    for position, (title, panel) in enumerate(panels):
        left = position * (width + _GAP)
        draw.text((left + 4, 4), " ".join(title.split()), "black", font)
        row.paste(panel, (left, _TITLE))
    return row
