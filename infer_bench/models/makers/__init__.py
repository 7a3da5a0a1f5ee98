"""A reader for each family of files. Each fills in what those before it left open."""

from collections.abc import Callable

import onnx

from infer_bench.models import metadata
from infer_bench.models.makers import pixel_range, scikit_learn, ultralytics
from infer_bench.models.makers.description import Description

Reader = Callable[[onnx.ModelProto, Description], Description]
_READERS: tuple[Reader, ...] = (ultralytics.read, scikit_learn.read, pixel_range.read)


def describe(model: onnx.ModelProto) -> Description:
    """Our own entry comes first. An export puts there what timm or transformers said."""
    found = Description(**vars(metadata.read(model)))
    for read in _READERS:
        found = read(model, found)
    return found
