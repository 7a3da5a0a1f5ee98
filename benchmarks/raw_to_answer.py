"""From a raw picture to its answer: the deployed folder against OpenCV scripts, and its accuracy.

`--data` is a folder with photos/ (ImageNet's, by WordNet id), coco/ (with a data.yaml) and
models/yolox_nano.onnx. The enlarged copies of the pictures take 3 GB in the workdir.
"""

import argparse
import itertools
import math
import os
import random
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import psutil
from _opencv_scripts import Classifier, Detector
from _sweeps import sweep
from PIL import Image, ImageOps

from infer_bench.analysis.intervals import across_blocks
from infer_bench.analysis.result import Result
from infer_bench.commands.deploy.workflow import deploy
from infer_bench.core import figures
from infer_bench.core.row import Row
from infer_bench.data.inputs import Inputs
from infer_bench.data.raw_data import RawData
from infer_bench.engines import registry
from infer_bench.harness.measured import Measured
from infer_bench.measure.bench import Loadable
from infer_bench.measure.input_pipeline import Answering, RawBench
from infer_bench.workers.worker import Worker

CELLS = "--engine openvino --precision fp32,int8 --batch 1 --threads 1"
YOLOX = "--head yolox --resize letterbox-corner --channels bgr --scale 255"
FULL_HD, PICTURES, BLOCKS, LOOP_BLOCKS, MANY = (1920, 1080), 24, 20, 8, 5000


def pictures_in(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.rglob("*")) if "masks" not in file.parts)
    return [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".bmp")]


def enlarged(source: Path, target: Path, suffix: str) -> Path:
    """A copy with a short side of 1080. A BMP takes the way that a camera's frame does."""
    if not target.exists():
        shutil.copytree(source, target, copy_function=shutil.copyfile)
        for file in pictures_in(target):
            image = ImageOps.cover(Image.open(file).convert("RGB"), (1080, 1080))
            file.unlink()
            image.save(file.with_suffix(suffix), quality=90)
    return target


def full_hd(source: Path, target: Path) -> list[Path]:
    target.mkdir(exist_ok=True)
    for file in pictures_in(source)[:PICTURES]:
        image = ImageOps.fit(Image.open(file).convert("RGB"), FULL_HD)
        image.save(target / f"{file.stem}.jpg", quality=90)
    return pictures_in(target)


def time_ms(work: Callable[[Any], object], item: Any) -> float:
    start = time.perf_counter()
    work(item)
    return 1e3 * (time.perf_counter() - start)


def race(
    ours: Callable[[Any], object], theirs: Callable[[Any], object], items: Sequence[Any]
) -> str:
    """The two alternate, half the items apart, so that neither warms the cache for the other."""
    blocks: list[tuple[float, float]] = []
    shifted = [*items[len(items) // 2 :], *items[: len(items) // 2]]
    for _ in range(BLOCKS + 1):
        pairs = [
            (time_ms(ours, a), time_ms(theirs, b)) for a, b in zip(items, shifted, strict=True)
        ]
        blocks.append(
            (statistics.median(a for a, _ in pairs), statistics.median(b for _, b in pairs))
        )
    ratio = across_blocks([math.log(a / b) for a, b in blocks[1:]])
    own, other = map(statistics.median, zip(*blocks, strict=True))
    return f"{own:.2f} ms ÷ {other:.2f} ms = {figures.ratio(ratio, '')}"


def against_the_script(model: Any, kind: type, files: Sequence[Path]) -> None:
    lane, name = model.runner.lane(), model.inputs[0].name
    script = kind(lambda array: lane({name: array}))
    paths = [*map(str, files)]
    frames = [*map(cv2.imread, paths)]
    print("  1080p JPEG (target 0.9):", race(model.answer, lambda p: script(cv2.imread(p)), paths))
    reduced = race(model.answer, lambda p: script(cv2.imread(p, cv2.IMREAD_REDUCED_COLOR_4)), paths)
    print("  the same, with the script told to decode at a quarter:", reduced)
    print("  1080p frame (target 1.0):", race(lambda f: model.answer(f, bgr=True), script, frames))


def against_a_loop(model: Any, measured: Measured) -> None:
    """The sweep's own figure, then its worker in turns with the loop, so that drift cancels."""
    inputs = Inputs(measured.evaluation.folder, measured.model.manifest.inputs)
    folder = Path(measured.model.evaluation.folder)
    files = [folder / name for name in inputs.names()]
    later_ms = statistics.median(time_ms(model.answer, file) for file in files)
    engine, logs = registry()[measured.engine.name], []
    cell = Loadable(engine, measured.job(), measured.artifact.folder, inputs.folder)
    answering = Answering(model.deployment, tuple(model.labels), None, RawData("images", folder))
    endless = itertools.cycle(random.Random(0).sample(files, len(files)))
    for block in range(LOOP_BLOCKS):
        with Worker.spawn(None, measured.cell.threads) as worker:
            bench, theirs, ours = worker.create(RawBench, cell, answering), [], []
            bench.call(RawBench.load)
            for _ in range(6):
                turn = bench.call(RawBench.answer_turn, 0.1, block / LOOP_BLOCKS)
                ours += [ns / 1e6 for ns in turn.samples_ns]
                theirs += [time_ms(model.answer, next(endless)) for _ in turn.samples_ns]
        logs.append(math.log(statistics.median(ours) / statistics.median(theirs)))
    in_turns = figures.ratio(across_blocks(logs), "")
    print(f"  answer_ms ÷ a plain loop (target 0.95 to 1.05): {in_turns} in turns")
    print(f"  the sweep's own ÷ a later loop: {measured.row.answer.value / later_ms:.2f}")


def many_files(folder: Path, model: Any, files: Sequence[Path]) -> None:
    for count in (MANY // 10, MANY):
        some, peak = [*itertools.islice(itertools.cycle(files), count)], 0
        start = time.perf_counter()
        with psutil.Popen(
            [sys.executable, folder / "run.py", *some], stdout=subprocess.DEVNULL
        ) as run:
            while run.status() != psutil.STATUS_ZOMBIE:
                peak = max(peak, run.memory_info().rss)
                time.sleep(0.1)
        took_s = time.perf_counter() - start
        print(f"  run.py on {count} JPEGs: {took_s:.1f} s, {peak / 1e6:.0f} MB at the peak")
    print(f"  a plain loop on {MANY}: {sum(time_ms(model.answer, f) for f in some) / 1e3:.1f} s")


def cost(row: Row) -> str:
    """Against the same cell with the makers' preprocessing, in points."""
    before, after = (row.top1, row.fast_top1) if row.top1 else (row.metric, row.fast_metric)
    assert before and after
    return f"{row.precision} {100 * (after - before):+.2f} ({row.preprocessing} ships)"


def deployed(result: Result, workdir: Path, folder: Path) -> tuple[Any, Row]:
    shutil.rmtree(folder, ignore_errors=True)
    deploy([result], folder, workdir)
    row = next(row for row in result.rows if row.chosen)
    return runpy.run_path(str(folder / "run.py"))["Model"](), row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    arguments = parser.parse_args()
    data, workdir = arguments.data.resolve(), arguments.workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    for name, model_flags, inside, kind in (
        ("photos", "--model mobilenet_v2", "", Classifier),
        ("coco", f"--model {data / 'models/yolox_nano.onnx'} {YOLOX}", "data.yaml", Detector),
    ):
        sets = {
            "as they are": data / name,
            "enlarged, as frames": enlarged(data / name, workdir / f"{name}-frames", ".bmp"),
            "enlarged, as JPEG": enlarged(data / name, workdir / f"{name}-large", ".jpg"),
        }
        for number, (title, folder) in enumerate(sets.items()):
            flags = f"{model_flags} {CELLS} --data {folder / inside}"
            result = sweep(workdir, f"{name}-{number}", flags).result
            print(f"{name} {title}:")
            model, row = deployed(result, workdir, workdir / f"{name}-shipped-{number}")
            against_a_loop(model, Measured(result.run, row, workdir))
            print("  fast preprocessing, in points (target over -0.3):", *map(cost, result.rows))
            if number == 0:
                files = full_hd(data / name, workdir / f"{name}-1080p")
                print(f"  {row.rival_name}, whose call takes {row.p50_ms:.2f} ms:")
                against_the_script(model, kind, files)
            if number == 0 and kind is Classifier:
                many_files(workdir / f"{name}-shipped-{number}", model, files)


if __name__ == "__main__":
    main()
