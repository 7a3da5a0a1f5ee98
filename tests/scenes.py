"""Pictures of coloured squares, their labels in each format, and models that find them.

A picture is a black grid of 8-pixel cells, some of them red (class 0) or green (class 1).
"""

import json

import numpy as np
from PIL import Image

from tests import graphs

CLASSES = ("red", "green")
WIDTH, HEIGHT = 128, 64  # letterboxed into 64 x 64, a square is one cell of the stride of 8
SQUARE = 16


def scene(seed):
    """Rows of x1, y1, x2, y2 and class. Every seventh picture is empty."""
    random = np.random.default_rng(seed)
    cells = random.choice(32, 3 if seed % 7 else 0, replace=False)
    corners = np.column_stack([cells % 8, cells // 8]) * SQUARE
    return np.column_stack([corners, corners + SQUARE, random.integers(2, size=len(cells))])


def mask_of(boxes):
    """0 is the background, 1 red and 2 green."""
    mask = np.zeros((HEIGHT, WIDTH), "u1")
    for x1, y1, x2, y2, label in boxes:
        mask[y1:y2, x1:x2] = label + 1
    return mask


def write(folder, seeds=range(30), part="val"):
    """In Ultralytics' layout, with masks/ and a COCO file beside it."""
    for kind in ("images", "labels", "masks"):
        (folder / kind / part).mkdir(parents=True)
    images, annotations = [], []
    for seed in seeds:
        boxes, name = scene(seed), f"{seed:04}"
        colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], "u1")
        Image.fromarray(colours[mask_of(boxes)]).save(folder / "images" / part / f"{name}.png")
        Image.fromarray(mask_of(boxes)).save(folder / "masks" / part / f"{name}.png")
        images.append({"id": seed, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT})
        lines = []
        for x1, y1, _, _, label in boxes.tolist():
            centre = (x1 + SQUARE / 2) / WIDTH, (y1 + SQUARE / 2) / HEIGHT
            lines.append(f"{label} {centre[0]} {centre[1]} {SQUARE / WIDTH} {SQUARE / HEIGHT}\n")
            box = {"image_id": seed, "category_id": (3, 7)[label], "bbox": [x1, y1, SQUARE, SQUARE]}
            annotations.append({"id": len(annotations) + 1, **box})
        if lines:
            (folder / "labels" / part / f"{name}.txt").write_text("".join(lines))
    categories = [{"id": 7, "name": "green"}, {"id": 3, "name": "red"}]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / f"{part}.json").write_text(json.dumps(coco))
    (folder / "data.yaml").write_text("path: .\nval: images/val\nnames: [red, green]\n")
    return folder


def detector(file, columns=84, extra=None, prototypes=False):
    """A YOLOv8 head for 64 x 64 pixels of 0 to 1. Only its stride of 8 finds anything.

    `extra` makes further rows from the boxes' centres. The first prototype is the squares' mask.
    """
    text = """
    detector (float[N,3,64,64] image) => (float[N,ROWS,COLUMNS] output0) {
        a = Conv <strides = [8,8], kernel_shape = [8,8]> (image, w, b)
        s = Sigmoid (a)
        flat = Reshape (s, shape)
        padded = Pad (flat, pads)
        output0 = Add (padded, places)
    }""".replace("COLUMNS", str(columns))
    weights = np.full((2, 3, 8, 8), -0.25, "f4")
    weights[0, 0] = weights[1, 1] = 0.25
    places = np.zeros((6, columns), "f4")
    places[0, :64], places[1, :64] = np.indices((8, 8))[::-1].reshape(2, 64) * 8 + 4
    places[2:4] = 8
    if extra:
        places = np.vstack([places, extra(*places[:2])]).astype("f4")
    shape, pads = np.array([0, 2, 64]), np.array([0, 4, 0, 0, len(places) - 6, columns - 64])
    text, bias, more = text.replace("ROWS", str(len(places))), np.full(2, -10, "f4"), {}
    if prototypes:
        conv = "output1 = Conv <strides = [4,4], kernel_shape = [4,4]> (image, v, c)"
        text = text.replace("output0) {", f"output0, float[N,2,16,16] output1) {{ {conv}")
        more = {"v": np.zeros((2, 3, 4, 4), "f4"), "c": np.array([-4, 1], "f4")}
        more["v"][0, :2], more["v"][0, 2] = 1, -2
    return graphs.save(file, text, w=weights, b=bias, shape=shape, pads=pads, places=places, **more)


def segmenter(file):
    """Logits of the background, red and green, at half the resolution of the input."""
    text = """
    segmenter (float[N,3,64,64] image) => (float[N,3,32,32] out) {
        out = Conv <strides = [2,2], kernel_shape = [2,2]> (image, w, b)
    }"""
    weights = np.zeros((3, 3, 2, 2), "f4")
    weights[1, 0] = weights[2, 1] = 0.25
    return graphs.save(file, text, w=weights, b=np.array([0.3, 0, 0], "f4"))
