"""What a model's outputs mean on this data, and how they are scored. This is a stored format."""

from dataclasses import dataclass
from typing import Any

from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import TextEnum


class TaskKind(TextEnum):
    CLASSIFICATION = "classification"
    MULTI_LABEL = "multi-label"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    EMBEDDING = "embedding"
    REGRESSION = "regression"
    SIMILARITY = "similarity"  # pairs of texts, each with a score
    RANKING = "ranking"  # queries, each with graded texts


RESIZES = (
    *("crop", "crop-floor", "letterbox", "letterbox-corner", "letterbox-mean"),
    *("stretch", "stretch-crop"),
)
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "opencv")
HEADS = ("yolov5", "yolov8", "yolox", "detr", "detr-sigmoid", "rtdetr", "boxes")
# What --metric may name for each kind. The first is the default.
METRICS = {
    TaskKind.DETECTION: ("map", "map50"),
    TaskKind.SEGMENTATION: ("miou",),
    TaskKind.MULTI_LABEL: ("map",),
    TaskKind.EMBEDDING: ("cosine",),
    TaskKind.REGRESSION: ("mae",),
    TaskKind.SIMILARITY: ("spearman",),
    TaskKind.RANKING: ("ndcg",),
}
BY_ORDER = (TaskKind.SIMILARITY, TaskKind.RANKING)  # these score the order of a model's scores
_NEEDS = {
    "miou": "masks, in --labels FOLDER",
    "cosine": "an embedding as the output, and no labels",
    "mae": "numbers as labels, and trained weights",
    "spearman": "pairs of texts with a score, and a model that gives an embedding or one number",
    "ndcg": "queries with graded texts, and a model that gives an embedding or one number",
}
METRIC_TITLES = {"map": "mAP", "map50": "AP50", "miou": "mIoU", "cosine": "cosine", "mae": "MAE"}
METRIC_TITLES |= {"spearman": "Spearman", "ndcg": "nDCG@10"}
ERROR_METRICS = ("mae",)  # for these, less is better
MATCHED = "matched"  # names the share of a detector's boxes that are the reference's


def is_function(name: str | None) -> bool:
    """A metric or a head is built in, or is the user's `module:function`."""
    return name is not None and ":" in name


def choose_metric(kind: TaskKind | None, asked: str | None) -> str | None:
    fitting = METRICS.get(kind, ()) if kind else ()
    if is_function(asked) or not (asked or fitting):
        return None
    if asked and asked not in fitting:
        needs = _NEEDS.get(asked, "boxes, in --data data.yaml or --labels, and trained weights")
        instead = f". This data calls for {' or '.join(fitting)}" if fitting else ""
        raise UsageError(f"--metric {asked} needs {needs}{instead}")
    return asked or fitting[0]


@dataclass(frozen=True)
class Scoring:
    """The flags on scoring. None means that a flag was not given."""

    metric: str | None = None
    head: str | None = None
    score_threshold: float | None = None
    nms_iou: float | None = None
    max_detections: int | None = None
    ignore_class: int | None = None

    @property
    def function(self) -> str | None:
        return self.metric if is_function(self.metric) else None

    @property
    def settings(self) -> dict[str, Any]:
        """The given flags that decide the answers, by their field of `Task`."""
        return {k: v for k, v in vars(self).items() if v is not None and k != "metric"}


@dataclass(frozen=True)
class Task:
    kind: TaskKind
    outputs: tuple[str, ...]  # the outputs that the answers are read from
    metric: str | None = None  # None: top-1, a user's function, or no labels to score against
    classes: tuple[str, ...] = ()  # names, by the model's class index; empty where unnamed
    label_classes: tuple[int, ...] = ()  # the model's class for each of the labels'; empty: same
    chance: float = 0.0  # the score of an answer that ignores the input
    # Of a detector, one of HEADS or a function. Of a segmenter: chw, hwc, index, probability, logit
    head: str | None = None
    head_hash: str | None = None  # of the function's source
    score_threshold: float = 0.01
    nms_iou: float | None = 0.65  # None: the model's boxes are final
    max_detections: int = 100
    ignore_class: int | None = 255
    notes: tuple[str, ...] = ()
    matches_boxes: bool = False  # without labels, boxes are matched with the reference's

    @property
    def has_scorer(self) -> bool:
        return bool(self.metric or self.matches_boxes)

    @property
    def metric_title(self) -> str:
        return METRIC_TITLES.get(self.metric or "", "top-1")

    def class_name(self, index: int) -> str:
        name = self.classes[index] if 0 <= index < len(self.classes) else ""
        return name or f"class {index}"
