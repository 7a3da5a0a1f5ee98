"""The built-in metrics against libraries', and what they cost on 5,000 pictures.

Targets: within 0.001 of pycocotools and of scikit-learn; the interval in under a minute; flat
memory, and a disk that does not grow with the raw outputs.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _watch import infer_bench, print_ratios
from sklearn.metrics import jaccard_score

from infer_bench.core.manifest import Input, Manifest, Output, Preprocess
from infer_bench.core.task import Task, TaskKind
from infer_bench.data.inputs import Inputs, write_frames, write_inputs, write_targets
from infer_bench.tasks.scorers import scorer_for

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import scenes
from tests.tasks.test_scoring import by_pycocotools, random_boxes

PICTURES, SIDE = 5_000, 100
COMPARED = 1_000  # pictures; the usual calls of pycocotools take minutes on all
MODEL = Manifest(
    (Input("image", "uint8", (1, SIDE, SIDE)),), (Output("y"),), 0, 0, "", Preprocess("stretch")
)
random = np.random.default_rng(0)


def stored(folder: Path, targets: list[np.ndarray]) -> Inputs:
    write_frames(folder, [(SIDE, SIDE, 0, 0, SIDE, SIDE)] * len(targets))
    write_targets(folder, targets)
    write_inputs(folder, (), ((str(n), -1, {}) for n in range(len(targets))))
    return Inputs(folder, ())


def detection(folder: Path) -> None:
    """As many classes, objects and boxes as COCO's validation set gives."""
    truths = []
    for count in random.integers(1, 14, PICTURES):
        classes = random.choice(random.integers(80, size=3), count)
        crowds = random.random(count) < 0.01
        truths.append(np.column_stack([random_boxes(random, count), classes, crowds]))
    inputs = stored(folder, truths)
    task = Task(TaskKind.DETECTION, ("y",), "map", head="boxes", nms_iou=None)
    reference, cell = (scorer_for(task, MODEL, inputs) for _ in range(2))
    found, part = [], scorer_for(task, MODEL, inputs)
    for index, truth in enumerate(truths):
        near = truth[random.integers(len(truth), size=100)]
        errors = random.exponential(6, (100, 1))
        classes = np.where(random.random(100) < 0.6, near[:, 4], random.integers(80, size=100))
        corners = near[:, :4] + np.tile(errors * random.normal(size=(100, 2)), 2)
        rows = np.column_stack([corners, 1 / (1 + errors), classes])
        reference.add(index, [rows[None]])
        rows[:, :4] += random.normal(0, 0.3, (100, 4))
        cell.add(index, [rows[None]])
        if index < COMPARED:
            part.add(index, [rows[None]])
            found.append(part.answer(index, {"y": rows}))
    start, cpu = time.perf_counter(), time.process_time()
    cell.against(reference)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"both scores and the interval: {seconds:.0f} s ({cpu:.0f} s of CPU)")
    ours, theirs = part.against(part), by_pycocotools(found, truths[:COMPARED])
    print(f"mAP {ours.value:.6f}, pycocotools {theirs[0]:.6f}")
    print(f"AP50 {ours.map50:.6f}, pycocotools {theirs[1]:.6f}")


def segmentation(folder: Path) -> None:
    blocks = random.choice([*range(20), 255], (200, 10, 10)).astype("u1")
    masks = blocks.repeat(10, 1).repeat(10, 2)
    task = Task(TaskKind.SEGMENTATION, ("y",), "miou", head="chw")
    scorer, answers = scorer_for(task, MODEL, stored(folder, list(masks))), []
    for index, mask in enumerate(masks):
        logits = 3 * (mask == np.arange(21)[:, None, None]) + random.normal(size=(21, SIDE, SIDE))
        scorer.add(index, [logits[None]])
        answers.append(logits.argmax(0))
    counted = masks != 255
    theirs = jaccard_score(masks[counted], np.array(answers)[counted], average="macro")
    print(f"mIoU {scorer.score():.6f}, scikit-learn {theirs:.6f}")


def sweeps(folder: Path) -> None:
    scenes.detector(folder / "net.onnx", columns=50_000)  # 1.2 MB of outputs an item, as YOLOX's
    flags = ("--model", "net.onnx", "--head", "yolov8", "--resize", "letterbox", "--engine", "ort")
    costs = []
    for count in (PICTURES // 10, PICTURES):
        work, data = folder / f"work{count}", scenes.write(folder / str(count), range(count))
        cell = ("--fp32", "--batch", 8, "--blocks", 1, "--workdir", work)
        costs.append(
            infer_bench("sweep", *flags, *cell, "--data", data / "data.yaml", folder=folder)
        )
        size = sum(file.stat().st_size for file in work.rglob("*") if file.is_file())
        print(f"{count} pictures: {size / 1e6:.0f} MB of disk")
    print_ratios(*costs)


for measure in (detection, segmentation, sweeps):
    if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name))
