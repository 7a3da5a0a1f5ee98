"""What a graph's makers say about it, in the same terms whoever they are."""

from dataclasses import dataclass, field

from infer_bench.config.source import Shapes
from infer_bench.core.task import BoxRules
from infer_bench.models.metadata import OnnxMetadata


@dataclass(frozen=True)
class Description(OnnxMetadata):
    """The further fields are read from the makers' own entries every time, so are never stored."""

    usual_shapes: Shapes = field(default_factory=dict)  # for sizes that the graph leaves open
    stride: int = 1  # a picture's sides are multiples of it
    white: float | None = None  # the value of a white pixel, if the graph itself normalises
    box_rules: BoxRules | None = None  # this and the next are as in Manifest
    unread_answers: str | None = None
    notes: tuple[str, ...] = ()
