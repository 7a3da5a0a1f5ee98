"""What a reader must know before believing a run's rows."""

from dataclasses import dataclass

from infer_bench.analysis import trust
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run
from infer_bench.tasks.floors import ENOUGH_ITEMS, NEAR_CHANCE

_YOLO_INPUT = "--resize letterbox --channels rgb --scale 1 --mean 0 --std 1"
_USUAL_INPUT = {
    "yolov5": _YOLO_INPUT,
    "yolov8": _YOLO_INPUT,
    "yolox": "--resize letterbox-corner --channels bgr --scale 255",
    "detr": "--resize stretch --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
}


@dataclass(frozen=True)
class Caution:
    text: str
    model: str | None = None  # if it is about one

    def __str__(self) -> str:
        return f"{self.model}: {self.text}" if self.model else self.text


def cautions(run: Run, rows: list[Row]) -> list[Caution]:
    models = {row.model for row in rows}
    found = [_stored(note, models) for note in run.notes]
    found += map(Caution, trust.warnings(run, rows))
    for row in rows:
        if text := _near_chance(run, row):
            found.append(Caution(text, row.model))
    return list(dict.fromkeys(found))


def _near_chance(run: Run, row: Row) -> str | None:
    if row.task and row.labelled and row.metric_title and row.metric_ref is not None:
        if row.metric_ref - row.task.chance >= NEAR_CHANCE:
            return None
        usual = _USUAL_INPUT.get(row.task.head or "")
        hint = f". A {row.task.head} model usually takes {usual}" if usual else ""
        return (
            f"the reference's own {row.metric_title} is {row.metric_ref:.3f}, too low to judge "
            f"cells by. Check the preprocessing, and the order of the classes{hint}"
        )
    if row.top1_ref is None or (row.labelled or 0) < ENOUGH_ITEMS:
        return None
    output = known(run.models[row.cell.model_key].manifest.class_output)
    chance = 1 / (output.width or len(known(row.task).classes))
    if row.top1_ref >= chance + 0.1 * (1 - chance):
        return None
    return (
        f"the reference itself scores {row.top1_ref:.1%}, near chance ({chance:.1%}). "
        "Check the preprocessing, and the order in --classes"
    )


def _stored(note: str, models: set[str]) -> Caution:
    """A run stores a note as one text, which begins with the name of the model it is about."""
    name, _, text = note.partition(": ")
    return Caution(text, name) if name in models else Caution(note)
