"""The entries that Ultralytics' exporter writes into an ONNX file. They are untrusted."""

import ast
import re
from dataclasses import replace
from typing import Any

import onnx

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import Preprocess
from infer_bench.core.task import BoxRules
from infer_bench.data.label_files import tidy_name
from infer_bench.models import output_kinds, signature
from infer_bench.models.makers.description import Description

_LETTERBOX = Preprocess("letterbox", interpolation="opencv", mean=(0.0,), std=(1.0,))
_CROP = Preprocess("crop", 1.0, mean=(0.0,), std=(1.0,))
_RULES = BoxRules(0.7, 300, max_per_class=None, every_class=True, exact_scale=True)
_WITH_BOXES = ("detect", "segment", "pose")
_UNREAD = {"obb": "oriented boxes", "depth": "depth maps"}


def read(model: onnx.ModelProto, known: Description) -> Description:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    if not {"names", "stride"} <= entries.keys() or not signature.real_inputs(model.graph):
        return known
    try:
        known = replace(known, labels=known.labels or _names(entries["names"]))
        # YOLOv5's own repository writes no more than those two.
        return _of_task(entries, model.graph, known) if "task" in entries else known
    except (ValueError, TypeError, SyntaxError, RecursionError, KeyError) as error:
        raise UsageError(
            f"its Ultralytics metadata cannot be read ({one_line(error, 100)}). Export it again"
        ) from error


def _of_task(entries: dict[str, str], graph: onnx.GraphProto, known: Description) -> Description:
    task, size = entries["task"], _numbers(entries["imgsz"]) if "imgsz" in entries else ()
    image, channels = signature.real_inputs(graph)[0].name, int(entries.get("channels", 3))
    preprocess = _LETTERBOX
    if task == "classify":
        preprocess = _CROP if len(set(size)) < 2 else replace(_CROP, resize="stretch")
    elif task in _WITH_BOXES:
        head, rules = _boxes(entries, graph)
        if head == "rtdetr":
            preprocess = replace(_LETTERBOX, resize="stretch")
        if known.head in (None, head):
            known = replace(known, head=head, box_rules=rules)
    elif task != "semantic":
        unread = _UNREAD.get(task, f"answers for '{tidy_name(task)[:40]}'")
        note = f"it gives {unread}, which are not scored. Its raw outputs are compared, and shipped"
        known = replace(known, unread_answers=unread, notes=(note,))
    if not known.preprocess:
        note = f"as an Ultralytics '{tidy_name(task)[:40]}' model, it gets: {preprocess}"
        known = replace(known, preprocess=preprocess, preprocess_assumed=False)
        known = replace(known, notes=(note, *known.notes))
    return replace(
        known,
        usual_shapes={image: (channels, *size)} if size else {},
        stride=1 if task == "classify" else max(int(entries["stride"]), 1),
    )


def _boxes(entries: dict[str, str], graph: onnx.GraphProto) -> tuple[str, BoxRules]:
    """Older files do not say that their boxes are final, so the graph is asked."""
    rules = replace(_RULES, has_masks=entries["task"] == "segment")
    if entries["task"] == "pose":
        rules = replace(rules, keypoint_shape=_numbers(entries["kpt_shape"]))
        if rules.keypoint_shape[1] not in (2, 3):
            raise ValueError(f"kpt_shape is {entries['kpt_shape']}")
    output, final = graph.output[0].name, replace(rules, nms_iou=None, every_class=False)
    if _is_rtdetr(entries, graph):
        return "rtdetr", final
    arguments = ast.literal_eval(entries.get("args", "{}"))
    says_final = entries.get("end2end") == "True" or dict(arguments).get("nms") is True
    if says_final or output in output_kinds.selected(graph):
        return "yolov10", final
    return "yolov8", rules


def _is_rtdetr(entries: dict[str, str], graph: onnx.GraphProto) -> bool:
    named = re.search("rt-?detr", entries.get("head") or entries.get("description", ""), re.I)
    deformable = {"GridSample", "TopK"} <= {node.op_type for node in graph.node}
    return bool(named) or (deformable and "head" not in entries)


def _names(text: str) -> tuple[str, ...]:
    given: Any = ast.literal_eval(text)
    by_number = dict(enumerate(given)) if isinstance(given, list) else dict(given)
    by_number = {int(number): name for number, name in by_number.items()}
    names = tuple(tidy_name(str(by_number[number])) for number in range(len(by_number)))
    are_stand_ins = all(name in (str(n), f"class{n}") for n, name in enumerate(names))
    return () if are_stand_ins else names


def _numbers(text: str) -> tuple[int, int]:
    given = ast.literal_eval(text)
    first, second = map(int, (given, given) if isinstance(given, int) else given)
    if min(first, second) < 1:
        raise ValueError(f"{text} is no size")
    return first, second
