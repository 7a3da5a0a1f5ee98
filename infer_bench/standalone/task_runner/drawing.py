"""Boxes, masks and legends on pictures."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .answers import KEYPOINT_THRESHOLD, Answer, Box

Colour = tuple[int, ...]
_GOLDEN_RATIO = 0.618034  # steps of it keep any few hues far apart
_MASK_OPACITY = 0.6
_LONGEST_TEXT = 40


@dataclass(frozen=True)
class Outline:
    corners: Sequence[float]
    text: str
    colour: Colour
    bold: bool = True


def class_colour(index: int) -> Colour:
    """A class has the same colour in every picture."""
    shades = colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.85, (1.0, 0.85, 0.7)[index % 3])
    return tuple(round(255 * shade) for shade in shades)


def mask_colour(index: int) -> Colour:
    """Class 0 is mostly the background, and so is dark."""
    return class_colour(index - 1) if index else (40, 40, 40)


def with_answer(picture: Image.Image, answer: Answer) -> Image.Image:
    if answer.mask is not None:
        legend = [(each.name, mask_colour(each.index)) for each in answer.classes]
        return with_legend(with_mask(picture, answer.mask), legend)
    outlines = [
        Outline(box.corners, f"{box.name} {box.score:.2f}", class_colour(box.index))
        for box in answer.boxes
    ]
    return with_boxes(_with_instances(picture, answer.boxes), outlines)


def _with_instances(picture: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    drawn, radius = picture.convert("RGB"), _text_height(picture) // 4
    for box in reversed(boxes):
        colour = class_colour(box.index)
        if box.mask is not None:
            drawn.paste(colour, mask=Image.fromarray(box.mask * np.uint8(255 * _MASK_OPACITY)))
        for x, y, score in [] if box.keypoints is None else box.keypoints.tolist():
            if score > KEYPOINT_THRESHOLD:
                dot = x - radius, y - radius, x + radius, y + radius
                ImageDraw.Draw(drawn).ellipse(dot, colour, "white")
    return drawn


def with_boxes(picture: Image.Image, outlines: Sequence[Outline]) -> Image.Image:
    """Earlier outlines lie on top, and get the best places for their texts."""
    drawn = picture.convert("RGB")
    draw, height = ImageDraw.Draw(drawn), _text_height(picture)
    font = ImageFont.load_default(height)
    tags: list[tuple[Outline, str, tuple[float, ...]]] = []
    for outline in outlines:
        text = _short(outline.text)
        size = draw.textlength(text, font) + 4, height + 4
        taken = [place for _, _, place in tags]
        tags.append((outline, text, _free_place(outline.corners, size, drawn.size, taken)))
    for outline in reversed(outlines):
        corners = np.sort(np.reshape(outline.corners, (2, 2)), 0).clip(0, np.array(drawn.size) - 1)
        width = max(height // (4 if outline.bold else 12), 1)
        draw.rectangle(corners.ravel().tolist(), outline=outline.colour, width=width)
    for outline, text, place in reversed(tags):
        draw.rectangle(place, outline.colour)
        draw.text((place[0] + 2, place[1]), text, _ink_on(outline.colour), font)
    return drawn


def with_mask(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    """Draw on the picture in grey, so that each colour is a class's. Negative pixels stay bare."""
    mask = np.asarray(
        Image.fromarray(mask.astype("i4")).resize(picture.size, Image.Resampling.NEAREST)
    )
    present, positions = np.unique(mask, return_inverse=True)
    colours = np.array([mask_colour(index) for index in present.tolist()], "u1")
    layer = Image.fromarray(colours[positions.reshape(mask.shape)])
    opacity = Image.fromarray(np.where(mask < 0, 0, 255 * _MASK_OPACITY).astype("u1"))
    return Image.composite(layer, picture.convert("L").convert("RGB"), opacity)


def with_legend(picture: Image.Image, entries: Sequence[tuple[str, Colour]]) -> Image.Image:
    height = _text_height(picture)
    font, line = ImageFont.load_default(height), 2 * height
    places: list[tuple[int, int]] = []
    left, top = height // 2, picture.height + height // 2
    for text, _ in entries:
        width = round(font.getlength(_short(text))) + 3 * height
        if places and left + width > picture.width:
            left, top = height // 2, top + line
        places.append((left, top))
        left += width
    drawn = Image.new("RGB", (picture.width, top + line - height // 2), "white")
    drawn.paste(picture)
    draw = ImageDraw.Draw(drawn)
    for (text, colour), (left, top) in zip(entries, places, strict=True):
        draw.rectangle((left, top, left + height, top + height), colour, "black")
        draw.text((left + 1.4 * height, top), _short(text), "black", font)
    return drawn


def _text_height(picture: Image.Image) -> int:
    return max(min(picture.size) // 32, 13)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_TEXT else "..." + text[3 - _LONGEST_TEXT :]


def _ink_on(colour: Colour) -> str:
    return "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 130 else "white"


def _free_place(
    corners: Sequence[float],
    size: tuple[float, float],
    picture: tuple[int, int],
    taken: Sequence[tuple[float, ...]],
) -> tuple[float, ...]:
    """The place at the box's top or bottom edge that covers least of the other texts."""
    (x1, y1, x2, y2), (width, height) = corners, size
    places: list[tuple[float, ...]] = []
    for x in (x1, x2 - width):
        for y in (y1 - height, y1, y2 - height, y2):
            left, top = max(min(x, picture[0] - width), 0), max(min(y, picture[1] - height), 0)
            places.append((left, top, left + width, top + height))

    def covered(place: tuple[float, ...]) -> float:
        others = np.reshape(taken, (-1, 4))
        sides = np.minimum(place[2:], others[:, 2:]) - np.maximum(place[:2], others[:, :2])
        return round(sides.clip(0).prod(1).sum())

    return min(places, key=covered)
