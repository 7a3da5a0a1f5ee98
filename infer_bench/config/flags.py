"""Every flag, once: the command line, sweep files and the Python API all read this table."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Flag:
    form: str  # list, value or switch
    example: str
    help: str


MODEL_FLAGS = {
    "model": Flag(
        "list",
        "NAME",
        "catalogue name, all, timm:NAME, torchvision:NAME, FILE.onnx, FILE.pt2 or module:function "
        "(default: lenet5,resnet18)",
    ),
    "weights": Flag("value", "FILE", "a checkpoint for the model; no code in it is run"),
    "shape": Flag("list", "NAME=3x640x640", "one sample's shape, where the model leaves it open"),
}
CELL_FLAGS = {
    "engine": Flag(
        "list",
        "NAME[:key=value]",
        "torch, torch-compile, ort, ort-dnnl, ort-acl, ort-cuda, ort-trt, openvino or trt "
        "(default: torch, ort, openvino and trt, as far as present)",
    ),
    "precision": Flag("list", "P", "fp32, tf32, fp16, bf16 or int8 (a sweep's default: fp32,int8)"),
    "fp32": Flag("switch", "", "short for --precision fp32"),
    "fp16": Flag("switch", "", "short for --precision fp16"),
    "int8": Flag("switch", "", "short for --precision int8"),
    "batch": Flag("list", "N", "batch sizes (default: 1,8)"),
    "threads": Flag("list", "N", "thread counts (default: the usable physical cores)"),
    "device": Flag("list", "D", "cpu, cuda, cuda:1, gpu or npu (default: each engine's own)"),
    "timeout": Flag(
        "value", "SECONDS", "limit on each step of a cell (default: 300, and 3600 for a build)"
    ),
}
CALLER_FLAGS = {
    "concurrency": Flag("list", "N", "requests at once, which share --threads (default: 1)"),
    "cpus": Flag("list", "0-3", "pin the workers to these CPUs, or to a NUMA node such as node0"),
}
TRAFFIC_FLAGS = {
    "scenario": Flag(
        "value",
        "NAME",
        "closed: each call follows the last (default); server: find the highest Poisson rate "
        "that holds --max-p99-ms",
    ),
    "rate": Flag("list", "N", "pace calls at N a second, as a camera does, and count the missed"),
    "duration": Flag("value", "TIME", "then hold each cell under load for this long, such as 5m"),
    "pipeline": Flag("switch", "", "also time each cell fed from the image files in --data"),
}
ACCURACY_FLAGS = {
    "max-top1-drop": Flag("value", "1pt", "loss of top-1 accuracy, in points; needs labels"),
    "min-agreement": Flag("value", "SHARE", "of answers that match the reference's, such as 0.98"),
    "max-metric-drop": Flag("value", "N", "loss in --metric"),
}
GOAL_FLAGS = {
    "objective": Flag("value", "WHAT", "what best means: latency (default) or throughput"),
    "max-p50-ms": Flag("value", "MS", "the median call; a limit holds only if its interval does"),
    "max-p99-ms": Flag("value", "MS", "the 99th percentile"),
    **ACCURACY_FLAGS,
    "max-memory-mb": Flag("value", "MB", "the peak memory of the process"),
}
DEPLOY_FLAGS = {
    "deploy": Flag("value", "DIR", "write the chosen cell there, with a script that runs it"),
}
DATA_FLAGS = {
    "data": Flag("value", "PATH", "images, MNIST files, .npy or .npz to evaluate on"),
    "calib": Flag("value", "PATH", "calibration data (default: a held-out part of --data)"),
    "labels": Flag("value", "FILE", "a CSV or text file of file names and their labels"),
    "classes": Flag("value", "FILE", "class names, in the order of the model's outputs"),
}
PREPROCESS_FLAGS = {
    "size": Flag("value", "HxW", "the picture's size, where the model leaves it open"),
    "resize": Flag("value", "HOW", "crop, letterbox or stretch"),
    "crop": Flag("value", "SHARE", "of the shorter side that a centre crop keeps, such as 0.875"),
    "interpolation": Flag("value", "HOW", "nearest, bilinear, bicubic or lanczos"),
    "scale": Flag("value", "N", "the value of a white pixel before --mean and --std: 1 or 255"),
    "mean": Flag("list", "M", "subtracted; one value, or one for each channel"),
    "std": Flag("list", "S", "divided by; one value, or one for each channel"),
    "channels": Flag("value", "ORDER", "rgb or bgr"),
    "preprocess": Flag("value", "module:function", "your own: a PIL image in, one sample out"),
}
RUN_FLAGS = {
    "metric": Flag("value", "module:function", "your own score of the whole set, such as mAP"),
    "budget": Flag(
        "value",
        "SECONDS",
        "timing goes past 4 blocks only within this (default: 2.5 s a cell, at least 40)",
    ),
    "blocks": Flag("value", "N", "exactly this many blocks, whatever the noise"),
    "out": Flag("value", "DIR", "the run's folder (default: a new one in runs/)"),
    "resume": Flag("switch", "", "go on with the run in --out"),
    "shard": Flag("value", "I/N", "only part I of N, split by model; I counts from 1"),
}
PLACE_FLAGS = {
    "workdir": Flag("value", "DIR", "where models/, engines/ and runs/ are (default: here)"),
    "bundle": Flag(
        "value", "DIR", "models and data for another machine: export writes, others read"
    ),
}
HOST_FLAGS = {
    "host": Flag("value", "USER@BOARD", "sweep there over SSH, and fetch the run and its engines"),
    "host-dir": Flag("value", "DIR", "where to work there (default: ~/.cache/infer-bench)"),
    "host-python": Flag("value", "PATH", "a ready Python there (default: a venv is made)"),
    "power-mode": Flag("value", "N", "a Jetson's nvpmodel mode, for this sweep only"),
    "max-clocks": Flag("switch", "", "pin a Jetson's clocks, for this sweep only"),
}
BUILD_GROUPS = {
    "models": MODEL_FLAGS,
    "cells": CELL_FLAGS,
    "data": DATA_FLAGS,
    "preprocessing": PREPROCESS_FLAGS,
    "places": PLACE_FLAGS,
}
SWEEP_GROUPS = BUILD_GROUPS | {
    "traffic": CALLER_FLAGS | TRAFFIC_FLAGS,
    "the choice": GOAL_FLAGS | DEPLOY_FLAGS,
    "the run": RUN_FLAGS,
    "another machine": HOST_FLAGS,
}
TUNE_GROUPS = SWEEP_GROUPS | {
    "models": MODEL_FLAGS
    | {"model": replace(MODEL_FLAGS["model"], help="one model, as for sweep")},
    "cells": CELL_FLAGS
    | {
        "precision": Flag("list", "P", "the precisions to try (default: all that are native)"),
        "batch": Flag("list", "N", "the batch sizes to try (default: 1; for throughput 1,8,32)"),
        "threads": Flag("list", "N", "the thread counts to try (default: 1, 2, 4 and so on)"),
    },
    "traffic": CALLER_FLAGS
    | {"concurrency": Flag("list", "N", "requests at once to try (for throughput: 1, 2, 4…)")},
    "the run": {name: RUN_FLAGS[name] for name in ("metric", "out", "resume")}
    | {"budget": Flag("value", "TIME", "for the search and the fresh timing (default: 5m)")},
}
FLAGS = {name: flag for group in SWEEP_GROUPS.values() for name, flag in group.items()}
