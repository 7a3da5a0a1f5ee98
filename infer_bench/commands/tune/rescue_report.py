"""What a rescue did, in a paragraph."""

from infer_bench.core.records import Prepared
from infer_bench.data.collection import some_of
from infer_bench.models import recipes
from infer_bench.quantize.rescue_aim import Findings, Trial
from infer_bench.quantize.rescue_items import Steering
from infer_bench.reporting.text import counted, listed, printable
from infer_bench.tasks.floors import ENOUGH_ITEMS

_OUTLOOK = {
    "safely": "",
    "barely": "That is near the limit, so the evaluation data may be too little to prove it.",
    "no": "That is the best it found, and is unlikely to keep the limit.",
}


def summarise(found: Findings, calibration: Prepared, steering: Steering) -> str:
    chosen, origin = found.chosen, calibration.origin
    items = "calibration items" if origin == "user" else origin
    floats = "keeps no layer in float"
    if chosen.in_float:
        layers = some_of(chosen.in_float, 8)
        floats = f"keeps {layers} in float ({chosen.float_share:.0%} of the arithmetic)"
    change = _change(found.plain, chosen)
    sentences = [
        f"The rescue tried {_tried(found)}.",
        f"It chose {chosen.choices}, and {floats}.",
        f"It chose on {found.items} {items}, none of them evaluated: there, {change}.",
        _OUTLOOK[found.met],
    ]
    if left_out := calibration.count - len(steering.items):
        sentences.append(f"It left out {left_out} more, which are evaluated too.")
    if steering.task and steering.task.metric and not chosen.score and not _by_cosine(chosen):
        sentences.append(
            f"It could not steer by {steering.task.metric_title}, which needs {ENOUGH_ITEMS} "
            "calibration items with labels like those of --data."
        )
    if chosen.float_share > 0.5:
        sentences.append("With so much in float, a sweep calls it a fallback.")
    if found.out_of_time:
        sentences.append("Its time ran out; a larger --budget may find better.")
    return printable(" ".join(filter(None, sentences)))


def _tried(found: Findings) -> str:
    every = [trial.choices for trial in found.tried]
    methods = dict.fromkeys(each.method for each in every if each.method != recipes.MIN_MAX)
    parts = ["equalising channels"] if any(each.equalise for each in every) else []
    parts += [f"{recipes.METHODS[method]} ranges" for method in methods]
    if not all(each.per_channel for each in every):
        parts.append("per-tensor weights")
    if sets := sum(bool(each.in_float) for each in every):
        parts.append(f"{counted(sets, 'set')} of layers in float")
    return listed(parts or ["the usual recipe"])


def _by_cosine(trial: Trial) -> bool:
    return trial.metric is not None and trial.metric.name == "cosine"


def _change(before: Trial, after: Trial) -> str:
    text = f"the SNR goes from {before.snr_db:.1f} to {after.snr_db:.1f} dB"
    if before.score and (score := after.score):
        text = (
            f"{score.title} goes from {before.score.value:.3f} to {score.value:.3f} "
            f"(FP32's is {score.reference:.3f}), {text}"
        )
    elif before.metric and after.metric and _by_cosine(after):
        text = f"cosine goes from {before.metric.value:.4f} to {after.metric.value:.4f}, {text}"
    if after.flips is None:
        return text
    return f"{text}, and it expects an agreement of about {1 - after.flips:.3f}"
