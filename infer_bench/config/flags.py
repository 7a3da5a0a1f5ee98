"""Every flag, once: the command line, sweep files and the Python API all read this table."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from infer_bench.core.precision import Precision
from infer_bench.core.quantizer import Quantizer
from infer_bench.core.task import HEADS, METRIC_TITLES, RESIZES

Given = dict[str, Any]  # by flag: a list of strings, a string, or True
PRECISION_NAMES = ", ".join(Precision)


@dataclass(frozen=True)
class Role:
    """How the commands treat a flag. The defaults suit one that changes what is measured."""

    in_bundle: bool = False  # it is settled when a bundle is made
    on_host: bool = True  # --host passes it to the other machine
    stored: bool = True  # in run.json, from which --resume takes it
    may_change: bool = False  # on --resume
    compared: bool = True  # `compare` lists it where two runs differ in it
    repeated: bool = True  # in the commands that repeat the pick of `tune`, and start a rescue


SETTING = Role()
MODEL = Role(in_bundle=True, on_host=False)  # a rescued model's file carries it too
DATA = Role(in_bundle=True, on_host=False, may_change=True)  # its hash says if it is the same
TIMING = Role(repeated=False)
SELECTION = Role(compared=False, repeated=False)  # which cells run, and how they are judged
PLACE = Role(on_host=False, stored=False, may_change=True, compared=False)
OUTPUT = replace(PLACE, repeated=False)
BOARD = Role(stored=False)


@dataclass(frozen=True)
class Flag:
    form: Literal["list", "value", "path", "code", "switch"]  # code is `module:function`
    example: str
    help: str
    role: Role = SETTING
    built_in: tuple[str, ...] = ()  # names that a `code` flag takes in place of a function

    def names_code(self, value: object) -> bool:
        return self.form == "code" and str(value).lower() not in self.built_in


MODEL_FLAGS = {
    "model": Flag(
        "list",
        "NAME",
        "catalogue name, all, timm:NAME, torchvision:NAME, hf:ID, hf:FOLDER, FILE.onnx, FILE.pt2 "
        "or module:function (default: lenet5,resnet18)",
        replace(SELECTION, on_host=False),
    ),
    "weights": Flag("path", "FILE", "a checkpoint for the model; no code in it is run", MODEL),
    "weights-key": Flag(
        "value", "NAME", "which of a checkpoint's sets of weights (default: the averaged)", MODEL
    ),
    "variant": Flag(
        "list",
        "LABEL=FILE",
        "another file of the model, as its rival: ONNX, an OpenVINO IR or a TensorRT plan; "
        "repeatable",
        replace(SELECTION, on_host=False),
    ),
    "shape": Flag(
        "list",
        "NAME=3x640x640",
        "one sample's shape, where the model leaves it open; for texts, their length in tokens",
        MODEL,
    ),
}
CELL_FLAGS = {
    "engine": Flag(
        "list",
        "NAME[:key=value]",
        "any that `infer-bench doctor` lists "
        "(default: torch, ort, openvino and trt, as far as present)",
        SELECTION,
    ),
    "precision": Flag("list", "P", f"{PRECISION_NAMES} (a sweep's default: fp32,int8)", SELECTION),
    **{
        str(precision): Flag("switch", "", f"short for --precision {precision}", SELECTION)
        for precision in (Precision.FP32, Precision.FP16, Precision.INT8)
    },
    "batch": Flag("list", "N", "batch sizes (default: 1,8)", SELECTION),
    "threads": Flag("list", "N", "thread counts (default: the usable physical cores)", TIMING),
    "device": Flag(
        "list", "D", "cpu, cuda, cuda:1, gpu or npu (default: each engine's own)", TIMING
    ),
    "timeout": Flag(
        "value",
        "SECONDS",
        "limit on each step of a cell (default: 300, and 3600 for a build)",
        replace(TIMING, may_change=True),
    ),
}
QUANTIZER_FLAGS = {
    "quantizer": Flag(
        "list",
        "NAME",
        f"who makes the INT8 graph: {', '.join(Quantizer)}; several are rivals (default: builtin)",
        SELECTION,
    ),
}
CALLER_FLAGS = {
    "concurrency": Flag(
        "list", "N", "requests at once, which share --threads (default: 1)", TIMING
    ),
    "cpus": Flag("list", "0-3", "pin the workers to these CPUs, or to a NUMA node such as node0"),
}
TRAFFIC_FLAGS = {
    "scenario": Flag(
        "value",
        "NAME",
        "closed: each call follows the last (default); server: find the highest Poisson rate "
        "that holds --max-p99-ms",
        TIMING,
    ),
    "rate": Flag(
        "list", "N", "pace calls at N a second, as a camera does, and count the missed", TIMING
    ),
    "duration": Flag(
        "value", "TIME", "then hold each cell under load for this long, such as 5m", TIMING
    ),
    "pipeline": Flag(
        "switch", "", "also time each cell fed from the image files in --data", TIMING
    ),
}
ACCURACY_FLAGS = {
    "max-top1-drop": Flag(
        "value", "1pt", "loss of top-1 accuracy, in points; needs labels", SELECTION
    ),
    "min-agreement": Flag(
        "value", "SHARE", "of answers that match the reference's, such as 0.98", SELECTION
    ),
    "max-metric-drop": Flag(
        "value", "N", "loss in mAP, mIoU or --metric, or rise in MAE, such as 0.01", SELECTION
    ),
}
FLOOR_FLAGS = {
    "min-top1": Flag(
        "value",
        "90%",
        "the least top-1 accuracy; several models on the same data then get one choice",
        SELECTION,
    ),
    "min-metric": Flag("value", "N", "the least mAP, mIoU or --metric, likewise", SELECTION),
}
SNR_FLAGS = {
    "min-snr": Flag("value", "DB", "the least SNR of outputs that no task scores", SELECTION),
}
GOAL_FLAGS = {
    "objective": Flag(
        "value", "WHAT", "what best means: latency (default) or throughput", SELECTION
    ),
    "max-p50-ms": Flag(
        "value", "MS", "the median call; a limit holds only if its interval does", SELECTION
    ),
    "max-p99-ms": Flag("value", "MS", "the 99th percentile", SELECTION),
    **ACCURACY_FLAGS,
    **FLOOR_FLAGS,
    **SNR_FLAGS,
    "max-memory-mb": Flag("value", "MB", "peak memory, on the host and the device", SELECTION),
}
DEPLOY_FLAGS = {
    "deploy": Flag(
        "path", "DIR", "write the chosen cell there, with a script that runs it", OUTPUT
    ),
}
DATA_FLAGS = {
    "data": Flag(
        "path",
        "PATH",
        "images, a data.yaml, texts in .csv or .jsonl, MNIST files, .npy or .npz to evaluate on",
        DATA,
    ),
    "calib": Flag("path", "PATH", "calibration data (default: a held-out part of --data)", DATA),
    "labels": Flag(
        "path",
        "PATH",
        "a CSV of file names and labels, COCO's JSON, or a folder of YOLO text files or of masks",
        DATA,
    ),
    "classes": Flag("path", "FILE", "class names, in the order of the model's outputs", DATA),
}
PREPROCESS_FLAGS = {
    "size": Flag("value", "HxW", "the picture's size, where the model leaves it open", MODEL),
    "resize": Flag("value", "HOW", ", ".join(RESIZES), MODEL),
    "crop": Flag(
        "value", "SHARE", "of the shorter side that a centre crop keeps, such as 0.875", MODEL
    ),
    "interpolation": Flag("value", "HOW", "nearest, bilinear, bicubic or lanczos", MODEL),
    "scale": Flag(
        "value", "N", "the value of a white pixel before --mean and --std: 1 or 255", MODEL
    ),
    "mean": Flag("list", "M", "subtracted; one value, or one for each channel", MODEL),
    "std": Flag("list", "S", "divided by; one value, or one for each channel", MODEL),
    "bit-depth": Flag("value", "N", "the bits in use in 16-bit pictures, such as 12", MODEL),
    "channels": Flag("value", "ORDER", "rgb or bgr", MODEL),
    "preprocess": Flag(
        "code", "module:function", "your own: a PIL image in, one sample out", MODEL
    ),
}
SCORING_FLAGS = {
    "metric": Flag(
        "code",
        "NAME",
        f"{', '.join(METRIC_TITLES)} or module:function (default: what the labels call for)",
        built_in=tuple(METRIC_TITLES),
    ),
    "head": Flag(
        "code",
        "NAME",
        f"how a detector's outputs become boxes: {', '.join(HEADS)} or module:function "
        "(default: guessed from their shapes)",
        built_in=HEADS,
    ),
    "score-threshold": Flag("value", "SHARE", "boxes that score less are dropped (default: 0.01)"),
    "nms-iou": Flag(
        "value", "SHARE", "a box that overlaps a better one more is dropped (default: 0.65)"
    ),
    "max-detections": Flag("value", "N", "boxes kept for each picture (default: 100)"),
    "ignore-class": Flag("value", "N", "the value of mask pixels that do not count (default: 255)"),
}
RUN_FLAGS = {
    "budget": Flag(
        "value",
        "SECONDS",
        "timing goes past 4 blocks only within this (default: 1.8 s a cell, at least 24)",
        TIMING,
    ),
    "blocks": Flag("value", "N", "exactly this many blocks, whatever the noise", TIMING),
    "max-wait": Flag(
        "value",
        "TIME",
        "how long to wait out a burst of other programs' load; 0 never waits (default: 45s)",
        replace(TIMING, may_change=True, compared=False),
    ),
    "out": Flag("path", "DIR", "the run's folder (default: a new one in runs/)", OUTPUT),
    "resume": Flag("switch", "", "go on with the run in --out", OUTPUT),
    "shard": Flag("value", "I/N", "only part I of N, split by model; I counts from 1", SELECTION),
}
PLACE_FLAGS = {
    "workdir": Flag("path", "DIR", "where models/, engines/ and runs/ are (default: here)", PLACE),
    "bundle": Flag(
        "path",
        "DIR",
        "models and data for another machine: export writes, others read",
        replace(PLACE, stored=True),
    ),
}
HOST_FLAGS = {
    "host": Flag(
        "list",
        "USER@BOARD",
        "sweep there over SSH, and fetch the run and its engines; several work at once",
        PLACE,
    ),
    "host-dir": Flag("value", "DIR", "where to work there (default: ~/.cache/infer-bench)", PLACE),
    "host-python": Flag("value", "PATH", "a ready Python there (default: a venv is made)", PLACE),
    "power-mode": Flag("value", "N", "a Jetson's nvpmodel mode, for this sweep only", BOARD),
    "max-clocks": Flag("switch", "", "pin a Jetson's clocks, for this sweep only", BOARD),
}
BUILD_GROUPS = {
    "models": MODEL_FLAGS,
    "cells": CELL_FLAGS | QUANTIZER_FLAGS,
    "data": DATA_FLAGS,
    "preprocessing": PREPROCESS_FLAGS,
    "scoring": SCORING_FLAGS,
    "places": PLACE_FLAGS,
}
SWEEP_GROUPS = BUILD_GROUPS | {
    "traffic": CALLER_FLAGS | TRAFFIC_FLAGS,
    "the choice": GOAL_FLAGS | DEPLOY_FLAGS,
    "the run": RUN_FLAGS,
    "another machine": HOST_FLAGS,
}
FLAGS = {name: flag for group in SWEEP_GROUPS.values() for name, flag in group.items()}


def reworded(name: str, text: str) -> dict[str, Flag]:
    """A flag with the help that suits another command."""
    return {name: replace(FLAGS[name], help=text)}


def role_of(name: str) -> Role:
    """A command's own flag, such as the --suite of `ops`, counts as a setting."""
    return FLAGS[name].role if name in FLAGS else SETTING


def repeated(given: Given) -> Given:
    """Those that a further command on the same model and data needs too."""
    return {name: value for name, value in given.items() if role_of(name).repeated}


TUNE_GROUPS = SWEEP_GROUPS | {
    "models": MODEL_FLAGS | reworded("model", "one model, as for sweep"),
    "cells": CELL_FLAGS
    | reworded("precision", "the precisions to try (default: all that are native)")
    | reworded("quantizer", f"of {', '.join(Quantizer)}, those to try (default: all present)")
    | reworded("batch", "the batch sizes to try (default: 1; for throughput 1,8,32)")
    | reworded("threads", "the thread counts to try (default: 1, 2, 4 and so on)"),
    "traffic": CALLER_FLAGS
    | reworded("concurrency", "requests at once to try (for throughput: 1, 2, 4…)"),
    "the run": {name: RUN_FLAGS[name] for name in ("max-wait", "out", "resume")}
    | {"budget": Flag("value", "TIME", "for the search and the fresh timing (default: 5m)")},
}
