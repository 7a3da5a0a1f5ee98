"""The ways in which models usually want their pictures, and the flags that ask for each."""

from dataclasses import dataclass, replace
from typing import Any

from infer_bench.core.manifest import IMAGENET_MEAN, IMAGENET_STD, Preprocess

Settings = dict[str, Any]  # fields of Preprocess, which are also the names of their flags


@dataclass(frozen=True)
class Outcome:
    """What came of trying them on a user's labelled pictures."""

    winner: Preprocess | None  # None: the assumed preprocessing stays
    note: str = ""


def _range(
    scale: float,
    mean: tuple[float, ...] = (0.0,),
    std: tuple[float, ...] = (1.0,),
    bgr: bool = False,
) -> Settings:
    return {"channels": "bgr" if bgr else "rgb", "scale": scale, "mean": mean, "std": std}


_UNIT, _IMAGENET = _range(1.0), _range(1.0, IMAGENET_MEAN, IMAGENET_STD)
RANGES = (
    _UNIT,
    _IMAGENET,
    _range(255.0),
    _range(1.0, (0.5,), (0.5,)),  # TensorFlow's -1 to 1
    _range(255.0, (103.939, 116.779, 123.68), bgr=True),  # Caffe's, and Keras' ResNets'
    _range(255.0, (123.68, 116.779, 103.939)),
    _range(1.0, (0.1307,), (0.3081,)),  # MNIST's
)
FOR_HEAD = {
    **{head: {"resize": "letterbox", **_UNIT} for head in ("yolov5", "yolov8", "yolov10")},
    "yolox": {"resize": "letterbox-corner", **_range(255.0, bgr=True)},
    "detr": {"resize": "stretch", **_IMAGENET},
    "rtdetr": {"resize": "stretch", **_UNIT},
}


def overridden(own: Preprocess, settings: Settings) -> Preprocess:
    """A mean or deviation meant for another pixel range is not carried over."""
    if settings.get("scale", own.scale) != own.scale:
        own = replace(own, mean=(0.0,), std=(1.0,))
    return replace(own, **settings)


def as_flags(settings: Settings) -> str:
    def text(value: Any) -> str:
        numbers = value if isinstance(value, tuple) else (value,)
        return value if isinstance(value, str) else ",".join(f"{each:g}" for each in numbers)

    return " ".join(f"--{name} {text(value)}" for name, value in settings.items())
