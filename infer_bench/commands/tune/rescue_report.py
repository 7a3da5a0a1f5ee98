"""What a rescue did, in a paragraph."""

from infer_bench.data.collection import some_of
from infer_bench.models import recipes
from infer_bench.quantize.rescue_aim import Findings, Trial
from infer_bench.reporting.text import counted, listed, printable

_OUTLOOK = {
    "safely": "",
    "barely": "That is near the limit, so the evaluation data may be too little to prove it.",
    "no": "That is the best it found, and is unlikely to keep the limit.",
}


def summarise(found: Findings, origin: str, seen_twice: int) -> str:
    """`origin` is that of the calibration items; `seen_twice` of them are evaluated too."""
    chosen, items = found.chosen, "calibration items" if origin == "user" else origin
    floats = "keeps no layer in float"
    if chosen.in_float:
        layers = some_of(chosen.in_float, 8)
        floats = f"keeps {layers} in float ({chosen.float_share:.0%} of the arithmetic)"
    unseen = f"{seen_twice} of which are evaluated too" if seen_twice else "none of them evaluated"
    sentences = [
        f"The rescue tried {_tried(found)}.",
        f"It chose {chosen.choices}, and {floats}.",
        f"It chose on {found.items} {items}, {unseen}: there, {_change(found.plain, chosen)}.",
        _OUTLOOK[found.met],
    ]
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


def _change(before: Trial, after: Trial) -> str:
    text = f"the SNR goes from {before.snr_db:.1f} to {after.snr_db:.1f} dB"
    if after.flips is None:
        return text
    return f"{text}, and it expects an agreement of about {1 - after.flips:.3f}"
