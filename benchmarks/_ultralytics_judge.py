"""Ultralytics' side of against_ultralytics.py. It runs in an environment that has `ultralytics`.

    python _ultralytics_judge.py FOLDER [EXPORT ...]

For each export it leaves EXPORT.onnx, and in EXPORT.json what `predict` and `val` make of that.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIZE, NAMES = 128, ("disc", "bar", "wedge")
COUNTS = {"train": 256, "val": 200}
# The architecture, its labels, the epochs, and the export's arguments.
EXPORTS = {
    "detect": ("yolo26n", "detect", 25, {}),
    "nms-free": ("yolo26n", "detect", 25, {"nms": False}),
    "nms": ("yolo26n", "detect", 25, {"nms": True, "conf": 0.01}),
    "dynamic": ("yolo26n", "detect", 25, {"dynamic": True}),
    "segment": ("yolo11n-seg", "segment", 20, {}),
    "segment-nms": ("yolo11n-seg", "segment", 20, {"nms": True, "conf": 0.01}),
    "pose": ("yolo11n-pose", "pose", 20, {}),
    "pose-nms": ("yolo11n-pose", "pose", 20, {"nms": True, "conf": 0.01}),
    "classify": ("yolo11n-cls", "classify", 20, {}),
    "obb": ("yolo11n-obb", "obb", 1, {}),
    "rtdetr": ("yolov8n-rtdetr", "detect", 15, {}),
}


def outline(label: int, centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    disc = np.column_stack([np.cos(angles), np.sin(angles)])
    corners = (disc, [(-1, -1), (1, -1), (1, 1), (-1, 1)], [(0, -1), (1, 1), (-1, 1)])
    return centre + half * np.array(corners[label])


def label_line(task: str, label: int, centre: np.ndarray, half: np.ndarray) -> str:
    points = [(*(centre + half * step), 2) for step in ((0, -1), (1, 1), (-1, 1), (0, 0))]
    numbers = {
        "detect": [*centre, *2 * half],
        "segment": outline(label, centre, half).ravel(),
        "pose": [*centre, *2 * half, *np.ravel(points)],
        "obb": outline(1, centre, half).ravel(),
    }
    return " ".join([str(label), *(f"{n:.5f}" for n in numbers[task])]) + "\n"


def write_shapes(folder: Path, task: str) -> Path:
    random = np.random.default_rng(0)
    for part, count in COUNTS.items():
        for number in range(count):
            size = np.array([(320, 240), (301, 173), (200, 280)][number % 3])
            picture = Image.fromarray(random.integers(0, 90, (*size[::-1], 3), "u1"))
            lines, label = [], 0
            for cell in random.permutation(4)[: 1 if task == "classify" else random.integers(1, 4)]:
                label, half = int(random.integers(3)), random.uniform(0.12, 0.22, 2)
                centre = np.array(divmod(cell, 2)) / 2 + 0.25 + random.uniform(-0.02, 0.02, 2)
                colour = random.integers(60, 200, 3) + 55 * (np.arange(3) == label)
                if task == "classify":
                    centre = (centre + 0.5) / 2
                else:
                    lines.append(label_line(task, label, centre, half))
                points = (outline(label, centre, half) * size).ravel().tolist()
                ImageDraw.Draw(picture).polygon(points, tuple(colour.tolist()))
            place = folder / part / NAMES[label] if task == "classify" else folder / "images" / part
            place.mkdir(parents=True, exist_ok=True)
            picture.save(place / f"{number:03}.png")
            if lines:
                (folder / "labels" / part).mkdir(parents=True, exist_ok=True)
                (folder / "labels" / part / f"{number:03}.txt").write_text("".join(lines))
    if task == "classify":
        return folder
    text = f"path: {folder}\ntrain: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n"
    if task == "pose":  # its usual sigmas would forgive nearly any error
        text += "kpt_shape: [4, 3]\nkpt_oks_sigmas: [0.05, 0.05, 0.05, 0.05]\n"
    (folder / "data.yaml").write_text(text)
    return folder / "data.yaml"


def small_rtdetr(folder: Path) -> str:
    """Its usual decoder would take an hour to train here."""
    from ultralytics.nn.tasks import yaml_model_load

    layers, file = yaml_model_load("yolov8n-rtdetr.yaml"), folder / "small-rtdetr.yaml"
    layers["head"][-1][-1] += [32, 30, 4, 2, 2, 64, 0.0]  # width, queries, points, heads, layers...
    file.write_text(json.dumps(layers | {"scales": {"n": layers["scales"]["n"]}}))
    return str(file)


def judge(folder: Path, name: str) -> None:
    from ultralytics import RTDETR, YOLO

    architecture, task, epochs, arguments = EXPORTS[name]
    load = RTDETR if "rtdetr" in architecture else YOLO
    data, file = write_shapes(folder / task, task), folder / f"{name}.onnx"
    common = {"data": str(data), "imgsz": SIZE, "workers": 0, "plots": False, "project": folder}
    weights = folder / architecture / "weights" / "last.pt"
    if not weights.exists():
        load(small_rtdetr(folder) if load is RTDETR else f"{architecture}.yaml").train(
            **common,
            **{"name": architecture, "epochs": epochs, "batch": 8, "nbs": 8, "val": False},
            **{"optimizer": "AdamW", "lr0": 0.002, "warmup_epochs": 0, "mosaic": 0, "amp": False},
        )
    shutil.move(load(weights).export(format="onnx", imgsz=SIZE, **arguments), file)
    model = load(file) if load is RTDETR else load(file, task=task)
    scores = model.val(**common, conf=0.01, iou=0.7, batch=1, rect=False).results_dict
    answers = {}
    for picture in sorted((folder / task).glob("**/val/**/*.png"))[::4]:
        (result,) = model.predict(picture, imgsz=SIZE, rect=False, retina_masks=True, verbose=False)
        parts = {key: getattr(result, key) for key in ("boxes", "keypoints", "probs")}
        answer = {key: part.data.tolist() for key, part in parts.items() if part is not None}
        if result.masks is not None:
            answer["masks"] = np.packbits(result.masks.data.numpy() > 0).tobytes().hex()
        answers[str(picture)] = answer
    found = {"data": str(data), "val": scores, "predict": answers}
    file.with_suffix(".json").write_text(json.dumps(found, default=float))


if __name__ == "__main__":
    workdir = Path(sys.argv[1]).resolve()
    settings = workdir / "settings"
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (settings / "Ultralytics" / "Arial.ttf").touch()  # or it would be downloaded
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    os.environ["YOLO_CONFIG_DIR"] = str(settings)
    for each in sys.argv[2:] or EXPORTS:
        if not (workdir / f"{each}.json").exists():
            judge(workdir, each)
