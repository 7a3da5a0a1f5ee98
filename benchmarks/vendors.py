"""Our INT8 against each engine's own quantiser: time on one thread, and accuracy.

    python benchmarks/vendors.py --data DATA --files FILES [--models yolox-nano] [--workdir DIR]

DATA holds photos/ (ImageNet, by WordNet id), coco/ (with data.yaml) and models/yolox_nano.onnx.
vendor_files.py fills FILES. Each model is one sweep, in which every quantiser's graph runs on both
engines. For accuracy alone, or to fill a --workdir's cache before a timed run, give --blocks 2.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import infer_bench
from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import across_blocks
from infer_bench.analysis.result import Result
from infer_bench.commands.compare.accuracy_change import accuracy_change
from infer_bench.core.cell import Status
from infer_bench.core.figures import Estimate
from infer_bench.core.row import Row
from infer_bench.harness import results, run_folder
from infer_bench.store.run import Run

OWN_QUANTIZER = {"ort": "ort", "openvino": "nncf"}
MOST_RATIO, MOST_POINTS = 1.03, 1.0
COLUMNS = (
    *("model", "engine", "its quantiser", "ours, ms", "theirs, ms", "ours ÷ theirs"),
    *("measure, %", "FP32", "ours", "theirs", "ours − theirs", "best vendor's", "targets"),
)


@dataclass(frozen=True)
class Case:
    model: str | Path
    data: Path
    flags: dict[str, Any] = field(default_factory=dict)
    photos: int | None = None  # of `data`, for a slow model; a fifth calibrate


def cases(data: Path, files: Path) -> dict[str, Case]:
    photos, coco = data / "photos", data / "coco"
    halves = {"mean": 0.5, "std": 0.5, "interpolation": "bicubic"}
    boxed = {"resize": "letterbox-corner", "mean": 0, "std": 1}
    return {
        "resnet18": Case("resnet18", photos),
        "mobilenet-v3": Case("mobilenet_v3", photos),
        "efficientnet-lite0": Case(files / "efficientnet_lite0.onnx", photos, halves),
        "inception-v3": Case("inception_v3", photos),
        "yolox-nano": Case(
            data / "models/yolox_nano.onnx",
            coco / "data.yaml",
            boxed | {"head": "yolox", "channels": "bgr", "scale": 255},
        ),
        # Trained at 320 pixels on classes that are not COCO's, so it gets an SNR and no mAP.
        "yolov8n": Case(files / "yolov8n.onnx", coco / "images", boxed | {"size": 320, "scale": 1}),
        "vit-b": Case(
            "timm:vit_base_patch16_224",
            photos,
            {"weights": files / "vit_b.safetensors"},
            photos=120,
        ),
    }


def race(case: Case, workdir: Path, timing: dict[str, float]) -> Result:
    out = run_folder.new_folder(workdir / "runs")
    infer_bench.sweep(
        case.model,
        data=some_photos(case.data, case.photos, workdir) if case.photos else case.data,
        engine=list(OWN_QUANTIZER),
        quantizer=["builtin", *OWN_QUANTIZER.values()],
        int8=True,
        batch=1,
        threads=1,
        workdir=workdir,
        out=out,
        **timing,
        **case.flags,
    )
    return results.read(Run(out))


def some_photos(photos: Path, count: int, workdir: Path) -> Path:
    folder, files = workdir / f"photos-{count}", sorted(photos.glob("*/*"))
    if not folder.exists():
        for file in (files[n * len(files) // count] for n in range(count)):
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, folder / file.parent.name)
    return folder


def lines(name: str, result: Result) -> Iterator[list[str]]:
    """One for each engine, from any sweep that has those quantisers."""
    for engine, quantizer in OWN_QUANTIZER.items():
        rivals = {row.quantizer: row for row in result.rows if row.engine == engine}
        ours, theirs = rivals["builtin"], rivals[quantizer]
        start = [name + (" (untrained)" if ours.untrained else ""), engine, quantizer]
        vendors = [row for row in rivals.values() if row.cell.quantizer and row.samples]
        yield compared(start, ours, theirs, vendors, result)


def time_ratio(ours: Row, theirs: Row, result: Result) -> Estimate:
    logs = pairing.log_ratios(result.run.blocks(ours.cell.group), ours.cell_id, theirs.cell_id)
    return across_blocks(logs, trim=result.run.header.trim)


def compared(
    start: list[str], ours: Row, theirs: Row, vendors: list[Row], result: Result
) -> list[str]:
    if lost := next((row for row in (ours, theirs) if not row.samples), None):
        why = f"{lost.rival_name}: {lost.status}, {lost.reason}".replace("|", "/")
        return [*start, *[""] * (len(COLUMNS) - len(start) - 1), why]
    ratio = time_ratio(ours, theirs, result)
    return [
        *start,
        *(f"{row.p50_ms:.2f}" for row in (ours, theirs)),
        with_interval(ratio, 1, ".3f"),
        *_accuracy(ours, theirs, vendors),
        _verdict(ratio, ours, theirs, vendors),
    ]


def _score(row: Row) -> float | None:
    """In points."""
    agreement = row.agreeing.value if row.agreeing else None
    share = next((each for each in (row.metric, row.top1, agreement) if each is not None), None)
    return None if share is None else 100 * share


def _accuracy(ours: Row, theirs: Row, vendors: list[Row]) -> list[str]:
    """Each score, with its paired change from FP32. The interval between two cells errs wide."""
    if _score(ours) is None or _score(theirs) is None:
        snr = [f"{row.snr_db:.1f}" if row.snr_db is not None else "" for row in (ours, theirs)]
        return ["SNR, dB", "", *snr, "", ""]
    between, both = accuracy_change(theirs, ours, comparisons=1), (ours, theirs)
    if ours.metric is not None:
        measure, fp32, gap = "mAP", ours.metric_ref, between.metric
        scores = [_scored(row, row.metric_change) for row in both]
    elif ours.top1 is not None:
        measure, fp32, gap = "top-1", ours.top1_ref, between.top1
        scores = [_scored(row, row.top1_change) for row in both]
    else:
        measure, fp32, gap = "agreement", 1, between.agreement
        scores = [with_interval(row.agreeing, 100, ".1f") for row in both]
    best = max(vendors, key=lambda row: _score(row) or 0)
    return [
        f"{measure}, {ours.evaluated} items",
        f"{100 * fp32:.1f}",
        *scores,
        with_interval(gap, 100, "+.1f"),
        f"{_score(best):.1f} ({best.quantizer}{'' if best.is_ok else f', {best.status}'})",
    ]


def _scored(row: Row, change: Estimate) -> str:
    return f"{_score(row):.1f}: {with_interval(change, 100, '+.1f')}"


def with_interval(found: Estimate, scale: int, form: str) -> str:
    text = f"{scale * found.value:{form}}"
    if not found.interval:
        return text
    return f"{text} ({scale * found.low:{form}} to {scale * found.high:{form}})"


def _verdict(ratio: Estimate, ours: Row, theirs: Row, vendors: list[Row]) -> str:
    """By the estimates. The intervals beside them say how sure that is."""
    score, rival = _score(ours), _score(theirs)
    judged = score is not None and not ours.untrained
    if ratio.value <= MOST_RATIO:
        found = ["time met"]
    elif judged and score - (rival or 0) > MOST_POINTS:
        found = ["slower, but theirs loses more"]
    elif ours.is_ok and theirs.status == Status.WRONG:
        found = ["slower, but theirs fails the output check"]
    else:
        found = ["time MISSED"]
    if judged:
        behind = max(_score(row) or 0 for row in vendors) - score
        found.append("accuracy met" if behind <= MOST_POINTS else "accuracy MISSED")
    found += [f"{row.rival_name} is {row.status}" for row in (ours, theirs) if not row.is_ok]
    return "; ".join(found)


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    names = list(cases(Path(), Path()))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--files", type=Path, default=Path())
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--workdir", type=Path, help="keeps the cache and the runs")
    parser.add_argument("--budget", type=float, default=45, help="seconds of timing for each model")
    parser.add_argument("--blocks", type=int, help="of timing for each model, in place of --budget")
    options = parser.parse_args()
    timing = {"blocks": options.blocks} if options.blocks else {"budget": options.budget}
    print_row(list(COLUMNS))
    print_row(["---"] * len(COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            case = cases(options.data, options.files)[name]
            try:
                result = race(case, options.workdir or Path(scratch), timing)
            except infer_bench.InferBenchError as error:
                print(f"{name}: {error}", file=sys.stderr)
                continue
            for line in lines(name, result):
                print_row(line)


if __name__ == "__main__":
    main()
