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
    *("stretch", "stretch-crop", "squash-crop", "border-crop"),
)
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "opencv")
HEADS = ("yolov5", "yolov8", "yolov10", "yolox", "detr", "detr-sigmoid", "rtdetr", "boxes")
FINAL_HEADS = ("yolov10", "detr", "detr-sigmoid", "rtdetr")  # their boxes need no NMS
MASK_MAP, POSE_MAP = "mask-map", "pose-map"
INSTANCE_METRICS = (MASK_MAP, POSE_MAP)  # these need more of an object than its box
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
    MASK_MAP: "a model that gives a mask for each box, and labels with outlines",
    POSE_MAP: "a model that gives keypoints for each box, and labels with as many",
    "miou": "masks, in --labels FOLDER",
    "cosine": "an embedding as the output, and no labels",
    "mae": "numbers as labels, and trained weights",
    "spearman": "pairs of texts with a score, and a model that gives an embedding or one number",
    "ndcg": "queries with graded texts, and a model that gives an embedding or one number",
}
METRIC_TITLES = {"map": "mAP", "map50": "AP50", "miou": "mIoU", "cosine": "cosine", "mae": "MAE"}
METRIC_TITLES |= {"spearman": "Spearman", "ndcg": "nDCG@10"}
METRIC_TITLES |= {MASK_MAP: "mask mAP", POSE_MAP: "pose mAP"}
ERROR_METRICS = ("mae",)  # for these, less is better
MATCHED = "matched"  # names the share of a detector's boxes that are the reference's


def is_function(name: str | None) -> bool:
    """A metric or a head is built in, or is the user's `module:function`."""
    return name is not None and ":" in name


def choose_metric(kind: TaskKind | None, asked: str | None, only: str | None = None) -> str | None:
    """`only` is one of INSTANCE_METRICS, if that is what the answers are scored by."""
    fitting = (only,) if only else METRICS.get(kind, ()) if kind else ()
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
class BoxRules:
    """How a detector's makers read and score its boxes. The fields are `Task`'s."""

    nms_iou: float | None = 0.65
    max_detections: int = 1000
    max_per_class: int | None = 100  # as pycocotools keeps
    every_class: bool = False
    exact_scale: bool = False
    has_masks: bool = False
    keypoint_shape: tuple[int, ...] = ()

    @property
    def instance_metric(self) -> str | None:
        return MASK_MAP if self.has_masks else POSE_MAP if self.keypoint_shape else None


@dataclass(frozen=True)
class Task:
    kind: TaskKind
    outputs: tuple[str, ...]  # the outputs that the answers are read from
    metric: str | None = None  # None: top-1, a user's function, or no labels to score against
    classes: tuple[str, ...] = ()  # names, by the model's class index; empty where unnamed
    # The model's class for each of the labels', or -1 if it has none. Empty if they are the same.
    label_classes: tuple[int, ...] = ()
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
    max_per_class: int | None = None  # of the `max_detections` in a picture
    every_class: bool = False  # for the score, a box counts for each class over the threshold
    exact_scale: bool = False  # a letterbox is undone by its rounded sides, and not by its scale
    has_masks: bool = False  # for each box
    keypoint_shape: tuple[int, ...] = ()  # for each box: how many, and 3 if they have scores, or 2
    instance_metric: str | None = None  # `metric`, if it is one of INSTANCE_METRICS
    keypoint_sigmas: tuple[float, ...] = ()  # of each keypoint, as pycocotools has them

    @property
    def has_scorer(self) -> bool:
        return bool(self.metric or self.matches_boxes)

    @property
    def metric_title(self) -> str:
        return METRIC_TITLES.get(self.metric or "", "top-1")

    @property
    def scoring_rules(self) -> dict[str, object]:
        """The settings that change a score though the outputs stay the same, by their titles."""
        if self.kind != TaskKind.DETECTION:
            return {"ignored class": self.ignore_class}
        kept = f"{self.max_detections:,} a picture"
        if self.max_per_class:
            kept = f"{self.max_per_class} of each class, and {kept}"
        classes = "all over the threshold" if self.every_class else "the best"
        return {"score threshold": self.score_threshold, "boxes kept": kept, "box classes": classes}

    def class_name(self, index: int) -> str:
        name = self.classes[index] if 0 <= index < len(self.classes) else ""
        return name or f"class {index}"
