"""From flags, however they were given, to a checked request. Reads no file."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infer_bench.config import size_limits
from infer_bench.config.flags import FLAGS, Given
from infer_bench.config.host import Host, parse_hosts
from infer_bench.config.objective import Goal, parse_goal, quantity
from infer_bench.config.source import Source, parse_models, with_prefix
from infer_bench.config.traffic import Traffic, parse_traffic, seconds
from infer_bench.config.variant import Variant, parse_variants, split_variants
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import UsageError, unknown_name
from infer_bench.core.precision import Precision
from infer_bench.core.quantizer import Quantizer
from infer_bench.core.task import RESIZES, Scoring

_CPUS = r"\d{1,5}(-\d{1,5})?|(node|numa):?\d{1,4}"
_MAX_WAIT_VARIABLE = "INFER_BENCH_MAX_WAIT"


@dataclass(frozen=True)
class DataSpec:
    data: Path | None = None
    calib: Path | None = None
    labels: Path | None = None
    classes: Path | None = None
    preprocess: str | None = None  # module:function
    several_labels: bool = False  # a classifier's item may have more than one
    bit_depth: int | None = None
    quantities: bool = False  # the labels are numbers to predict, however much like classes


@dataclass(frozen=True)
class Request:
    models: tuple[Source, ...]
    engines: tuple[EngineSpec, ...]  # empty: the usual ones, as far as present
    precisions: tuple[Precision, ...]  # empty: the command's default
    batches: tuple[int, ...]
    threads: tuple[int, ...]
    devices: tuple[str, ...]
    shapes: dict[str, list[tuple[int, ...]]]
    preprocess: dict[str, Any]  # fields of Preprocess that override the model's own
    data: DataSpec
    scoring: Scoring
    budget_s: float | None
    blocks: int | None
    shard: tuple[int, int] | None
    bundle: Path | None
    workdir: Path
    out: Path | None
    resume: bool
    timeout_s: float | None
    max_wait_s: float
    given: Given = field(compare=False)
    hosts: tuple[Host, ...] = ()
    concurrencies: tuple[int, ...] = ()
    cpus: tuple[str, ...] = ()
    traffic: Traffic = field(default_factory=Traffic)
    goal: Goal = field(default_factory=Goal)
    deploy: Path | None = None
    pipeline: bool = False
    quantizers: tuple[Quantizer, ...] = ()  # empty: the command's default
    variants: tuple[Variant, ...] = ()
    bundled_variants: tuple[str, ...] = ()  # labels; empty: all that the bundle has

    @property
    def functions(self) -> dict[str, str]:
        """The user's own `module:function`, by flag."""
        return {
            f: text for f, text in self.given.items() if f in FLAGS and FLAGS[f].names_code(text)
        }

    @property
    def sole_precision(self) -> Precision:
        """The default of a command that takes one precision unless it is given more."""
        return Precision.INT8 if self.quantizers else Precision.FP32


def normalise(values: Mapping[str, Any]) -> Given:
    """Flags in one form, whether they came from a command line, a sweep file or Python."""
    given: Given = {}
    for name, value in values.items():
        if name not in FLAGS:
            raise unknown_name("option", name, FLAGS)
        if value is None or value is False:
            continue
        if name == "variant" and isinstance(value, Mapping):  # of labels to files
            value = [f"{label}={file}" for label, file in value.items()]
        form, items = (
            FLAGS[name].form,
            value if isinstance(value, (list, tuple, range)) else [value],
        )
        if form == "switch":
            if value is not True:
                raise UsageError(f"--{name} is true or false, not '{value}'")
            given[name] = True
            continue
        if any(isinstance(v, bool) or not _is_scalar(v) for v in items):
            raise UsageError(f"--{name} cannot be {value!r}. Give {FLAGS[name].example}")
        if form == "list":
            split = split_variants if name == "variant" else _split
            given[name] = [part for item in items for part in split(str(item))]
        elif len(items) == 1:
            given[name] = str(items[0]).strip()
        if not given.get(name):
            raise UsageError(f"--{name} needs {'a' if form == 'list' else 'one'} value")
    if short := [str(name) for name in Precision if given.pop(name, None)]:
        given["precision"] = given.get("precision", []) + short
    return given


def as_arguments(given: Given) -> list[str]:
    """The command-line words that say the same."""
    words = []
    for name, value in given.items():
        text = ",".join(value) if isinstance(value, list) else value
        words.append(f"--{name}" if value is True else f"--{name}={text}")
    return words


def as_command(command: str, given: Given) -> str:
    """A line to paste into a shell."""
    return shlex.join(["infer-bench", command, *as_arguments(given)])


def make_request(
    given: Given, engines: tuple[EngineSpec, ...], devices: tuple[str, ...]
) -> Request:
    """`engines` and `devices` come parsed, since only the engines know which there are."""

    def path(name: str) -> Path | None:
        return Path(given[name]).expanduser() if name in given else None

    def one(name: str, kind: type, most: float = math.inf) -> Any:
        return _positive(name, given[name], kind, most) if name in given else None

    if "model" in given:  # so that a stored run can be read where the folder is out of sight
        given = given | {"model": [*map(with_prefix, given["model"])]}
    if given.get("resume") and "out" not in given:
        raise UsageError("--resume needs --out: the folder of the run to go on with")
    for name in ("labels", "classes"):
        if name in given and "data" not in given:
            raise UsageError(f"--{name} describes --data, so give that too")
    # A camera's frames and a server's requests come one by one, and holding a cell takes minutes.
    traffic = parse_traffic(given)
    batches = given.get("batch", ["1", "8"] if traffic == Traffic() else ["1"])
    held = ["int8"] if "quantizer" in given else ["fp32"]
    precisions = given.get("precision", held if traffic.duration_s else [])
    for name, text in given.items():
        if name in FLAGS and FLAGS[name].names_code(text) and not re.fullmatch(r".+:[\w.]+", text):
            forms = ", ".join([*FLAGS[name].built_in, "module:function"])
            raise UsageError(f"--{name} {text}: give {forms} or file.py:function")
    scoring = _scoring(given)
    variants, bundled_variants = parse_variants(given.get("variant", []))
    return Request(
        models=_models(
            given.get("model", ["lenet5", "resnet18"]), path("weights"), given.get("weights-key")
        ),
        engines=engines,
        precisions=unique(_precision(text) for text in precisions),
        batches=_counts("batch", batches, size_limits.BATCH),
        threads=_counts("threads", given.get("threads", []), size_limits.THREADS),
        devices=devices,
        shapes=_shapes(given.get("shape", []), given.get("size")),
        preprocess=parse_preprocess(given),
        data=DataSpec(
            path("data"),
            path("calib"),
            path("labels"),
            path("classes"),
            given.get("preprocess"),
            scoring.metric == "map",
            _bit_depth(given["bit-depth"]) if "bit-depth" in given else None,
            scoring.metric == "mae",
        ),
        scoring=scoring,
        budget_s=_budget(given["budget"]) if "budget" in given else None,
        blocks=one("blocks", int, 10_000),
        shard=_shard(given["shard"]) if "shard" in given else None,
        bundle=path("bundle"),
        workdir=path("workdir") or Path(),
        out=path("out"),
        resume="resume" in given,
        timeout_s=one("timeout", float, 1e6),
        max_wait_s=_max_wait(given),
        given=given,
        hosts=parse_hosts(given),
        concurrencies=_counts("concurrency", given.get("concurrency", []), size_limits.THREADS),
        cpus=_check_cpus(given.get("cpus", [])),
        traffic=traffic,
        goal=parse_goal(given),
        deploy=path("deploy"),
        pipeline="pipeline" in given,
        quantizers=unique(_quantizer(text) for text in given.get("quantizer", [])),
        variants=variants,
        bundled_variants=bundled_variants,
    )


def _counts(name: str, texts: list[str], most: int) -> tuple[int, ...]:
    return unique(_positive(name, text, int, most) for text in texts)


def _budget(text: str) -> float:
    return (
        seconds("budget", text)
        if text[-1].isalpha()
        else _positive("budget", text, float, math.inf)
    )


def _max_wait(given: Given) -> float:
    if "max-wait" in given:
        return seconds("max-wait", given["max-wait"], zero=True)
    usual = os.environ.get(_MAX_WAIT_VARIABLE) or "45s"
    return seconds(f"max-wait, from {_MAX_WAIT_VARIABLE},", usual, zero=True)


def _bit_depth(text: str) -> int:
    if not re.fullmatch(r"[89]|1[0-6]", text):
        raise UsageError(f"--bit-depth {text}: give the bits that are in use, from 8 to 16")
    return int(text)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, (str, int, float, os.PathLike)) or hasattr(value, "__index__")


def _split(text: str) -> list[str]:
    whole = os.path.isfile(text)  # noqa: PTH113  (a file's name may hold a comma)
    return [text] if whole else [part.strip() for part in text.split(",") if part.strip()]


def unique(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def _positive(name: str, text: str, kind: type, most: float) -> Any:
    try:
        value = kind(text)
    except ValueError:
        value = 0
    if not 0 < value <= most or value == math.inf:
        wanted = "a whole number from 1" if kind is int else "a number above 0"
        limit = "" if most == math.inf else f", up to {most:,.0f}"
        raise UsageError(f"--{name} {text}: give {wanted}{limit}")
    return value


def one_of(name: str, text: str, choices: Sequence[str]) -> str:
    if text.lower() not in choices:
        raise unknown_name(name, text, choices)
    return text.lower()


def _precision(text: str) -> Precision:
    for precision in Precision:
        if text.lower() in (precision, *precision.traits.aliases):
            return precision
    raise unknown_name("precision", text, Precision)


def _quantizer(text: str) -> Quantizer:
    return Quantizer(one_of("quantizer", text, list(Quantizer)))


def _models(names: list[str], weights: Path | None, key: str | None) -> tuple[Source, ...]:
    models = unique(source for name in names for source in parse_models(name))
    if key and not weights:
        raise UsageError("--weights-key picks from a checkpoint. Give that as --weights")
    if not weights:
        return models
    if len(models) > 1 or models[0].kind in ("onnx", "pt2", "hf"):
        raise UsageError(
            "--weights needs exactly one --model, and one that is an architecture: a catalogue "
            "name, timm:NAME, torchvision:NAME or module:function"
        )
    return (replace(models[0], weights=weights, weights_key=key),)


def _shapes(texts: list[str], size: str | None) -> dict[str, list[tuple[int, ...]]]:
    shapes: dict[str, list[tuple[int, ...]]] = {}
    name = ""
    for text in texts:
        named, equals, sizes = text.rpartition("=")
        name = named if equals else name  # `image=3x320x320,3x640x640` names the input once
        shapes.setdefault(name, []).append(_sizes("shape", sizes))
    if size:
        if "" in shapes:
            raise UsageError("--size and --shape both give the picture's size. Keep one")
        sides = [_sizes("size", text) for text in _split(size)]
        if any(len(each) > 2 for each in sides):
            raise UsageError(f"--size {size}: give one side, or height and width as in 480x640")
        shapes[""] = [(each[0], each[-1]) for each in sides]
    if len({len(each) for each in shapes.values()} - {1}) > 1:
        raise UsageError("--shape: give each input one shape, or the same number of shapes")
    return shapes


def _sizes(flag: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,11}([x×][1-9]\d{0,11})*", text.lower()):
        raise UsageError(f"--{flag} {text}: give sizes from 1, joined by x: {FLAGS[flag].example}")
    sizes = tuple(map(int, re.findall(r"\d+", text)))
    if math.prod(sizes) > size_limits.BATCH_BYTES // 4:
        raise UsageError(
            f"--{flag} {text}: past the limit of {size_limits.BATCH_BYTES >> 30} GiB a call"
        )
    return sizes


def parse_preprocess(given: Given) -> dict[str, Any]:
    choices = {
        "resize": RESIZES,
        "interpolation": ("nearest", "bilinear", "bicubic", "lanczos"),
        "channels": ("rgb", "bgr"),
    }
    found: dict[str, Any] = {n: one_of(n, given[n], c) for n, c in choices.items() if n in given}
    for name, most in (("crop", 1), ("scale", math.inf)):
        if name in given:
            found[name] = _positive(name, given[name], float, most)
    for name in (name for name in ("mean", "std") if name in given):
        try:
            values = found[name] = tuple(map(float, given[name]))
        except ValueError:
            values = ()
        sound = all(math.isfinite(v) and (v > 0 or name == "mean") for v in values)
        if len(values) not in (1, 3) or not sound:
            raise UsageError(
                f"--{name} {','.join(given[name])}: give one number or three, like 0.5"
            )
    if "crop" in found:
        found.setdefault("resize", "crop")
    # For boxes and masks, these two say how the user's function resizes.
    spatial = {"labels", "head"} & set(given) or given.get("data", "").endswith((".yaml", ".yml"))
    needless = [name for name in found if not (spatial and name in ("resize", "crop"))]
    if needless and "preprocess" in given:
        raise UsageError(f"--preprocess does all the preprocessing, so drop --{needless[0]}")
    if max(found.get("mean", (0,)) + found.get("std", ())) > 2:
        found.setdefault("scale", 255.0)  # such a mean or deviation is in pixel values
    return found


def _scoring(given: Given) -> Scoring:
    def name(flag: str) -> str | None:
        text = given.get(flag)
        return text if not text or FLAGS[flag].names_code(text) else text.lower()

    def share(flag: str) -> float | None:
        wanted = "a number from 0 to 1, such as 0.5"
        return quantity(flag, given[flag], {"": 1}, wanted, 1, zero=True) if flag in given else None

    most, ignored = given.get("max-detections"), given.get("ignore-class")
    if ignored and not re.fullmatch(r"-1|[0-9]{1,5}", ignored):
        raise UsageError(f"--ignore-class {ignored}: give a value in the masks, or -1 for none")
    return Scoring(
        metric=name("metric"),
        head=name("head"),
        score_threshold=share("score-threshold"),
        nms_iou=share("nms-iou"),
        max_detections=_positive("max-detections", most, int, 30_000) if most else None,
        ignore_class=int(ignored) if ignored else None,
    )


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard {text}: give I/N, with I from 1 to N, as in 2/4")
    return int(parts[1]), int(parts[2])


def _check_cpus(parts: list[str]) -> tuple[str, ...]:
    for part in parts:
        if not re.fullmatch(_CPUS, part, re.IGNORECASE | re.ASCII):
            raise UsageError(
                f"--cpus {part}: give CPUs such as 0-3,8, or a NUMA node such as node0"
            )
    return tuple(part.lower() for part in parts)
