"""A cell's error by layer, in words and tables."""

import textwrap
from collections.abc import Sequence

from infer_bench.analysis.scores import Score
from infer_bench.commands.explain.layer_errors import Changes, LayerErrors
from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.core.task import TaskKind
from infer_bench.reporting.document import Line, Part, Section, Statement, Table, listing, prose
from infer_bench.reporting.phrases import against_the_reference
from infer_bench.reporting.text import end_of

_ROWS, _STAGE_ROWS = 8, 16
_WORDS = (
    "layer",
    "operator",
    "input",
    "label",
    "reference",
    "this cell",
    "class",
    "what changed",
    "",
)
_HARMLESS_DB = 80
_STANDS_OUT = 0.4  # of all layers' noise
_UNITS = {
    TaskKind.DETECTION: "boxes",
    TaskKind.SEGMENTATION: "pixels",
    TaskKind.MULTI_LABEL: "labels",
}
_RANKED_BY = {
    TaskKind.DETECTION: "Pictures whose boxes changed most, by the score lost, gained or moved",
    TaskKind.SEGMENTATION: "Pictures whose masks changed most, by the share of their pixels",
    TaskKind.MULTI_LABEL: "Flipped labels, by how far their probabilities moved",
    TaskKind.EMBEDDING: "Inputs whose embeddings turned most, by 1 - cosine",
}


def sections(found: LayerErrors, title: str, scores: Sequence[Score] = ()) -> list[Section]:
    changes = found.changes
    answers = [_classes(changes), _changed_items(found, changes)] if changes else [_items(found)]
    return [
        prose(f"{title}: {_answer(found, scores)}"),
        _sensitive(found),
        _stages(found),
        *answers,
        listing("", found.notes, "note:"),
    ]


def _answer(found: LayerErrors, scores: Sequence[Score]) -> str:
    if found.snr_db is None:
        sentences = [f"{found.fault}."]
    else:
        same = found.snr_db >= IDENTICAL_DB
        drift = "equal the reference's" if same else f"have an SNR of {found.snr_db:.1f} dB"
        sentences = [f"the outputs {drift}{_how_many_changed(found)}."]
    sentences += map(against_the_reference, scores)
    if _harmless(found):
        return " ".join(sentences)
    if entry := found.entry:
        sentences.append(f"The drift enters at {entry.layer}.")
    elif found.stages:
        sentences.append("The drift builds up little by little.")
    if found.sensitive:
        worst = found.sensitive[0]
        weights, output = (
            IDENTICAL_DB if db is None else db for db in (worst.weights_snr_db, worst.output_snr_db)
        )
        lead = "The most sensitive layer is"
        if worst.share < _STANDS_OUT:
            lead = "No layer stands out; the most sensitive is"
        cause = "weights" if weights < output else "output"
        sentences.append(
            f"{lead} {worst.layer}, with {worst.share:.0%} of the noise, mostly from its {cause}."
        )
    return " ".join(sentences)


def _how_many_changed(found: LayerErrors) -> str:
    changes = found.changes
    if found.flipped is not None:
        compared = changes.compared if changes else found.evaluated
        return f", and {found.flipped:,} of {compared:,} answers flipped"
    if changes and changes.kind == TaskKind.DETECTION:
        return f", and boxes changed in {len(found.items):,} of {changes.compared:,} pictures"
    if changes and changes.kind == TaskKind.SEGMENTATION:
        pixels = sum(each.reference for each in changes.classes) or 1
        lost = sum(each.lost for each in changes.classes)
        return f", and {100 * lost / pixels:.2g}% of the pixels changed class"
    return ""


def _harmless(found: LayerErrors) -> bool:
    return found.snr_db is not None and found.snr_db >= _HARMLESS_DB


def _sensitive(found: LayerErrors) -> Section:
    lines = [
        {
            "layer": end_of(each.layer, 44),
            "operator": end_of(each.operator, 18),
            "of noise": f"{each.share:.0%}",
            "SNR": _db(each.snr_db),
            "weights": _db(each.weights_snr_db),
            "output": _db(each.output_snr_db),
        }
        for each in found.sensitive[:_ROWS]
    ]
    heading = (
        f"Most sensitive layers: the outputs' SNR in dB with one layer alone in "
        f"{found.precision.upper()} (simulated, {found.sensitivity_items} items)"
    )
    return _section(heading, lines, len(found.sensitive), "layers")


def _stages(found: LayerErrors) -> Section:
    stages, falls, entry = () if _harmless(found) else found.stages, found.falls_db, found.entry
    ends = {0, len(stages) - 1}
    ranked = sorted(range(len(stages)), key=lambda n: (n not in ends, -falls[n]))
    lines = [
        {
            "layer": end_of(stage.layer, 44),
            "operator": end_of(stage.operator, 18),
            "SNR": _db(stage.snr_db),
            "median channel": _db(stage.channel_snr_db),
            "": "<- enters" if stage is entry else "",
        }
        for stage in (stages[n] for n in sorted(ranked[:_STAGE_ROWS]))
    ]
    how = "simulated" if found.stages_simulated else "computed by the engine"
    heading = f"Along the network: SNR in dB after each layer ({how}, {found.stage_items} items)"
    return _section(heading, lines, len(stages), "layers, where it falls less")


def _classes(changes: Changes) -> Section:
    differing = [each for each in changes.classes if each.differing]
    if not differing:
        return Section("", [])
    lines = [
        {
            "class": end_of(each.name, 36),
            "in the reference": f"{each.reference:,}",
            "lost": f"{each.lost:,}",
            "gained": f"{each.gained:,}",
            "changed": f"{each.changed:,}" if changes.kind == TaskKind.DETECTION else "",
        }
        for each in differing[:_ROWS]
    ]
    over = f" that score over {changes.threshold:g}" if changes.threshold else ""
    heading = f"Classes that changed most, in {_UNITS[changes.kind]}{over}"
    return _section(heading, lines, len(differing), "classes")


def _changed_items(found: LayerErrors, changes: Changes) -> Section:
    shown, form = found.items[:_ROWS], ".1%" if changes.kind == TaskKind.SEGMENTATION else "#.3g"
    names = [end_of(item.name, 36) for item in shown]
    room = 78 - max(map(len, ["input", *names]))
    lines = [
        {
            "input": name,
            "change": format(item.change, form),
            "SNR": _db(item.snr_db),
            "what changed": textwrap.shorten(item.how or "", room, placeholder=" …"),
        }
        for name, item in zip(names, shown, strict=True)
    ]
    return _section(_RANKED_BY[changes.kind], lines, len(found.items), "inputs")


def _items(found: LayerErrors) -> Section:
    shown = found.items[:_ROWS]
    if found.flipped is None:
        lines = [{"input": end_of(item.name, 80), "SNR": _db(item.snr_db)} for item in shown]
        return _section("Inputs that drift most", lines, len(lines), "inputs")
    lines = [
        {
            "input": end_of(item.name, 36),
            "label": end_of(item.label or "-", 16),
            "reference": end_of(item.reference or "-", 16),
            "this cell": end_of(item.answer or "-", 16),
            "margin": "" if item.margin is None else f"{item.margin:.3g}",
        }
        for item in shown
    ]
    heading = "Flipped answers"
    if any(item.margin for item in shown):
        heading += ", first those that the reference was surest of"
    return _section(heading, lines, len(found.items), "inputs")


def _section(heading: str, lines: list[dict[str, str]], count: int, what: str) -> Section:
    table = Table([*map(Line, lines)], _WORDS)
    parts: list[Part] = [Statement(heading, tone="caption"), table] if lines else []
    if count > len(lines):
        parts.append(Statement(f"and {count - len(lines):,} more {what}", tone="caption"))
    return Section("", parts)


def _db(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= IDENTICAL_DB - 4:  # two such parts together are 3 dB less
        return "exact" if value > 0 else "NaN"
    return f"{value:.1f}"
