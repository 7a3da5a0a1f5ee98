"""Hugging Face models: a sweep's scores beside those of `transformers` on the same items.

    python against_transformers.py WORKDIR vit PHOTOS 100       a folder for each WordNet id
    python against_transformers.py WORKDIR detr COCO 32         images/val, labels/val, data.yaml
    python against_transformers.py WORKDIR distilbert texts.csv 200      columns text and label

Further flags go to the sweep. Target: the same top-1, and mAP within 0.001 at the same size.
"""

import contextlib
import csv
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml
from _sweeps import sweep
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from infer_bench.data.classes import imagenet_ids
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.harness.measured import Measured

VIT, DETR = "google/vit-base-patch16-224", "facebook/detr-resnet-50"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CALIBRATED_ON = 16

work, which, source = Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]).resolve()
count, flags = int(sys.argv[4]), " ".join(sys.argv[5:]) or "--engine ort --fp32"
torch.set_grad_enabled(False)
torch.set_num_threads(1)


def swept(model: str, data: Path, calibration: Path) -> Measured:
    """With --calib, no item is held out of the evaluation."""
    given = f"--model hf:{model} --data {data} --calib {calibration} {flags}"
    result = sweep(work, which, f"{given} --batch 1 --threads 1 --blocks 1").result
    first = next(row for row in result.rows if row.evaluated)
    print(f"{first.evaluated} items; the sweep's reference: {first.metric_ref or first.top1_ref}")
    for row in result.rows:
        print(f"  {row.engine} {row.precision}: {row.metric or row.top1} ({row.status})")
    return Measured(result.run, first, work)


def copied(files: list[Path], root: Path, target: Path) -> Path:
    for file in files:
        (target / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / file.relative_to(root))
    return target


def compare_classes(measured: Measured, logits: list[torch.Tensor], labels: list[int]) -> None:
    calls = read_calls(next(measured.references()).folder / OUTPUTS_FILE, 1)
    ours, theirs = np.concatenate([call[0] for call in calls]), torch.cat(logits).numpy()
    print(f"transformers {transformers.__version__}: {np.mean(theirs.argmax(1) == labels)}")
    print(f"the same class for {np.sum(ours.argmax(1) == theirs.argmax(1))} of {len(labels)}")
    print(f"largest difference in a logit: {np.abs(ours - theirs).max():.2g}")


def vit() -> None:
    photos = sorted(source.glob("*/*"))
    files = photos[:: len(photos) // count][:count]
    others = [file for file in photos if file not in files][:CALIBRATED_ON]
    measured = swept(
        VIT, copied(files, source, work / "photos"), copied(others, source, work / "other-photos")
    )
    model = transformers.AutoModelForImageClassification.from_pretrained(VIT)
    processor = transformers.AutoImageProcessor.from_pretrained(VIT)
    pictures = (Image.open(file).convert("RGB") for file in files)
    logits = [model(**processor(images=each, return_tensors="pt")).logits for each in pictures]
    compare_classes(measured, logits, [imagenet_ids().index(file.parent.name) for file in files])


def distilbert() -> None:
    with source.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    work.mkdir(parents=True, exist_ok=True)
    for name, part in (("texts.csv", rows[:count]), ("other-texts.csv", rows[count:] or rows)):
        with (work / name).open("w", encoding="utf-8", newline="") as stream:
            cells = ([row["text"], row["label"]] for row in part)
            csv.writer(stream).writerows([["text", "label"], *cells])
    measured = swept(DISTILBERT, work / "texts.csv", work / "other-texts.csv")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    logits = [model(**tokenizer(row["text"], return_tensors="pt")).logits for row in rows[:count]]
    labels = [model.config.label2id[row["label"].upper()] for row in rows[:count]]
    compare_classes(measured, logits, labels)


def detr() -> None:
    pictures = sorted(source.glob("images/val/*"))
    files = pictures[:count]
    texts = [source / "labels/val" / f"{file.stem}.txt" for file in files]
    data = copied(
        [*files, *filter(Path.exists, texts), source / "data.yaml"], source, work / "coco"
    )
    others = copied(pictures[count:][:CALIBRATED_ON], source, work / "other-coco")
    width, height = swept(DETR, data / "data.yaml", others).model.manifest.picture_size
    model = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    names = yaml.safe_load((source / "data.yaml").read_text())["names"]
    images, truths = [Image.open(file).convert("RGB") for file in files], []
    for number, (image, text) in enumerate(zip(images, texts, strict=True)):
        for line in text.read_text().splitlines() if text.exists() else []:
            label, *box = map(float, line.split())
            x, y, w, h = np.multiply(box, image.size * 2)
            category = model.config.label2id[names[int(label)]]
            truths.append(_entry(number, category, [x - w / 2, y - h / 2, w, h]))
    sizes = {f"{height}x{width}": {"size": {"height": height, "width": width}}, "its own sizes": {}}
    for title, size in sizes.items():
        found = []
        for number, image in enumerate(images):
            outputs = model(**processor(images=image, return_tensors="pt", **size))
            (boxes,) = processor.post_process_object_detection(outputs, 0.01, [image.size[::-1]])
            columns = (boxes[key].tolist() for key in ("scores", "labels", "boxes"))
            for score, label, (x1, y1, x2, y2) in zip(*columns, strict=True):
                found.append(_entry(number, label, [x1, y1, x2 - x1, y2 - y1]) | {"score": score})
        score = mean_precision(found, truths, len(images))
        print(f"transformers {transformers.__version__} at {title}: {score:.4f}", flush=True)


def _entry(image: int, category: int, box: list[float]) -> dict:
    return {"image_id": image, "category_id": category, "bbox": box, "area": box[2] * box[3]}


def mean_precision(found: list[dict], truths: list[dict], images: int) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(images)],
            "categories": [{"id": n} for n in {each["category_id"] for each in truths}],
            "annotations": [each | {"id": n, "iscrowd": 0} for n, each in enumerate(truths, 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


{"vit": vit, "detr": detr, "distilbert": distilbert}[which]()
