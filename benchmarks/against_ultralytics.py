"""Our answers and scores against Ultralytics' own, on the same exported files, with no flags.

    python benchmarks/against_ultralytics.py PYTHON FOLDER [EXPORT ...]

PYTHON is that of an environment with `ultralytics`, which is AGPL and so is no dependency. It
trains small models on generated shapes. Targets: the same answers as `predict`, and a score within
0.01 of `val`'s.
"""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from _sweeps import sweep
from _ultralytics_judge import EXPORTS
from PIL import Image

SCORES = ("metrics/mAP50-95(M)", "metrics/mAP50-95(P)", "metrics/mAP50-95(B)")
SAME_PIXELS, SAME_SCORE, SAME_MASK = 0.05, 1e-3, 0.99
ONE_CELL = "--engine ort --precision fp32 --batch 1 --threads 1 --blocks 1 --max-wait 0"


def same_objects(boxes: tuple, theirs: dict, size: tuple[int, int]) -> int:
    rows, same = np.reshape(theirs["boxes"], (-1, 6)), 0
    rows[:, :4] = rows[:, :4].clip(0, size * 2)  # RT-DETR's may reach past the picture
    for box in boxes if len(rows) else ():
        errors = np.abs(rows[:, :4] - box.corners).max(1) + 1e3 * (rows[:, 5] != box.index)
        n = errors.argmin()
        alike = errors[n] <= SAME_PIXELS and abs(rows[n, 4] - box.score) <= SAME_SCORE
        if "keypoints" in theirs:
            alike &= np.abs(box.keypoints - theirs["keypoints"][n]).max() <= SAME_PIXELS
        if "masks" in theirs:
            bits = np.unpackbits(np.frombuffer(bytes.fromhex(theirs["masks"]), "u1"))
            mask = bits[n * box.mask.size : (n + 1) * box.mask.size].reshape(box.mask.shape) > 0
            alike &= (mask & box.mask).sum() >= SAME_MASK * (mask | box.mask).sum()
        same += bool(alike)
    return same


def compare(folder: Path, name: str) -> str:
    judged, package = json.loads((folder / f"{name}.json").read_text()), name.replace("-", "_")
    flags = f"--model {name}.onnx --data {judged['data']} {ONE_CELL} --deploy shipped/{package}"
    (row,) = sweep(folder, name, flags).result.rows
    if name == "obb":
        return f"{row.status}, and {'not ' * (row.metric is None)}scored"
    model, same, count = importlib.import_module(package).Model(), 0, 0
    for picture, theirs in judged["predict"].items():
        answer = model.answer(picture)
        if "probs" in theirs:
            best = answer.classes[0]
            close = abs(best.score - max(theirs["probs"])) <= SAME_SCORE
            same, count = same + (close and best.index == np.argmax(theirs["probs"])), count + 1
        else:
            same += same_objects(answer.boxes, theirs, Image.open(picture).size)
            count += max(len(answer.boxes), len(theirs["boxes"]))
    key = next((key for key in SCORES if key in judged["val"]), "metrics/accuracy_top1")
    ours, title = (row.top1, "top-1") if row.metric is None else (row.metric, row.metric_title)
    return f"{same} of {count} answers the same; {title} {ours:.4f}, val {judged['val'][key]:.4f}"


if __name__ == "__main__":
    python, workdir, names = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:] or [*EXPORTS]
    judge = Path(__file__).with_name("_ultralytics_judge.py")
    subprocess.run([python, judge, workdir, *names], check=True, stdout=subprocess.DEVNULL)
    (workdir / "shipped").mkdir(exist_ok=True)
    sys.path.insert(0, str(workdir / "shipped"))
    for each in names:
        importlib.invalidate_caches()
        print(f"{each:12} {compare(workdir, each)}", flush=True)
