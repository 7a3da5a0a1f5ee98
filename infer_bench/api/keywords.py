"""The flags as typed keywords, for editors. A test holds them to the table in config/flags.py."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypedDict


class _Indexed(Protocol):
    """As a torch Dataset is."""

    def __getitem__(self, index: Any, /) -> Any: ...


PathName = str | os.PathLike[str]
Names = str | Sequence[str]
Counts = int | str | Sequence[int]
Number = float | str  # as text it may have a unit, such as "5m" or "1pt"
Numbers = float | str | Sequence[float]
Code = str | Callable[..., Any]
Data = PathName | Iterable[Any] | _Indexed


class _Workdir(TypedDict, total=False):
    workdir: PathName | None
    """Where models/, engines/ and runs/ are. By default, the current folder."""


class BuildKeywords(_Workdir, total=False):
    weights: PathName | None
    """A checkpoint for the model."""
    weights_key: str | None
    """Which of a checkpoint's sets of weights."""
    variant: Names | Mapping[str, PathName] | None
    """Other files of the model, as its rivals: `{"pruned": "pruned.onnx"}`."""
    shape: Names | None
    """One sample's shape, such as "3x224x224", where neither the model nor `data` gives it."""
    engine: Names | None
    """Such as "torch", "ort", "openvino" or "trt"; options follow a colon."""
    precision: Names | None
    """Such as "fp32", "fp16" or "int8"."""
    fp32: bool | None
    """Short for `precision="fp32"`."""
    fp16: bool | None
    """Short for `precision="fp16"`."""
    int8: bool | None
    """Short for `precision="int8"`."""
    batch: Counts | None
    """Batch sizes to measure. They do not depend on a DataLoader's."""
    threads: Counts | None
    """Thread counts. By default, the usable physical cores."""
    device: Names | None
    """Such as "cpu", "cuda" or "cuda:1"."""
    timeout: Number | None
    """Seconds allowed for each step of a cell."""
    quantizer: Names | None
    """Who makes the INT8 graph; several are rivals."""
    data: Data | None
    """What to evaluate on: a path, a Dataset, a DataLoader, `(inputs, labels)` or any iterable."""
    calib: Data | None
    """What to calibrate INT8 on, in the same forms. By default, a held-out part of `data`."""
    batched: bool | None
    """Whether an iterable gives batches or single samples, where its labels do not show it."""
    labels: PathName | Iterable[Any] | None
    """For files, a table or folder of labels. For objects, a label for each sample, in order."""
    classes: PathName | Iterable[str] | None
    """Class names, in the order of the model's outputs. By default, those of the Dataset."""
    size: int | str | None
    """The picture's size, such as 224 or "480x640", where the model leaves it open."""
    resize: str | None
    """One of "crop", "letterbox", "letterbox-corner" and "stretch"."""
    crop: Number | None
    """The share of the shorter side that a centre crop keeps, such as 0.875."""
    interpolation: str | None
    """One of "nearest", "bilinear", "bicubic" and "lanczos"."""
    scale: Number | None
    """The value of a white pixel before `mean` and `std`: 1 or 255."""
    mean: Numbers | None
    """Subtracted from pictures: one value, or one for each channel."""
    std: Numbers | None
    """Pictures are divided by it: one value, or one for each channel."""
    bit_depth: int | str | None
    """The bits in use in 16-bit pictures, such as 12."""
    channels: str | None
    """Either "rgb" or "bgr"."""
    preprocess: Code | None
    """From an RGB PIL image to one sample, such as a torchvision transform."""
    metric: Code | None
    """A built-in one such as "map", or a function from `(outputs, items)` to a number."""
    head: Code | None
    """A built-in one such as "yolov8", or a function from one item's outputs to its boxes."""
    score_threshold: Number | None
    """Boxes that score less are dropped."""
    nms_iou: Number | None
    """A box that overlaps a better one by more is dropped."""
    max_detections: int | str | None
    """Boxes kept for each picture."""
    ignore_class: int | str | None
    """The value of mask pixels that do not count."""
    bundle: PathName | None
    """Models and data that `infer-bench export` packed on another machine."""


class _Run(BuildKeywords, total=False):
    cpus: Counts | Names | None
    """CPUs to pin the workers to, such as "0-3" or "node0"."""
    max_wait: Number | None
    """How long to wait out a burst of other programs' load, such as "2m". 0 never waits."""
    out: PathName | None
    """The run's folder. By default, a new one in runs/."""
    resume: bool | None
    """Go on with the run in `out`."""


class ExplainKeywords(_Run, total=False):
    blocks: int | str | None
    """Exactly this many blocks of timing."""


class CompareKeywords(_Workdir, total=False):
    max_top1_drop: Number | None
    """The most top-1 accuracy to lose, such as "1pt"."""
    min_agreement: Number | None
    """The least share of answers that match the reference's, such as 0.98."""
    max_metric_drop: Number | None
    """The most to lose in mAP, mIoU or `metric`, such as 0.01."""


class ReportKeywords(CompareKeywords, total=False):
    objective: str | None
    """What best means: "latency" or "throughput"."""
    max_p50_ms: Number | None
    """The limit on the median call."""
    max_p99_ms: Number | None
    """The limit on the 99th percentile."""
    min_top1: Number | None
    """The least top-1 accuracy, such as "90%"."""
    min_metric: Number | None
    """The least mAP, mIoU or `metric`."""
    min_snr: Number | None
    """The least SNR in dB of outputs that no task scores, such as 30."""
    max_memory_mb: Number | None
    """The limit on peak memory, on the host and the device together."""
    deploy: PathName | None
    """A new folder for the chosen cell, with a script that runs it."""


class TuneKeywords(_Run, ReportKeywords, total=False):
    concurrency: Counts | None
    """Requests at once, which share `threads`."""
    budget: Number | None
    """How long to go on: seconds, or text such as "5m"."""
    host: Names | None
    """Machines to measure on over SSH, such as "me@board"; several work at once."""
    host_dir: PathName | None
    """Where to work there."""
    host_python: PathName | None
    """A ready Python there. By default, a venv is made."""
    power_mode: int | str | None
    """A Jetson's nvpmodel mode, for this run only."""
    max_clocks: bool | None
    """Pin a Jetson's clocks, for this run only."""


class SweepKeywords(TuneKeywords, ExplainKeywords, total=False):
    scenario: str | None
    """Either "closed", where each call follows the last, or "server", with Poisson arrivals."""
    rate: Numbers | None
    """Pace calls at this many a second, as a camera does."""
    duration: Number | None
    """Then hold each cell under load for this long, such as "5m"."""
    pipeline: bool | None
    """Also time each cell fed from the image files in `data`."""
    shard: str | None
    """Only one part of the models, such as "2/4"."""
