"""A cell's error by layer, for the terminal."""

from infer_bench.commands.explain.layer_errors import LayerErrors
from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.reporting.document import Line, Part, Section, Statement, Table, listing, prose
from infer_bench.reporting.text import end_of

_ROWS, _STAGE_ROWS = 8, 16
_WORDS = ("layer", "operator", "input", "label", "reference", "this cell", "")
_HARMLESS_DB = 80
_STANDS_OUT = 0.4  # of all layers' noise


def sections(found: LayerErrors, title: str) -> list[Section]:
    return [
        prose(f"{title}: {_answer(found)}"),
        _sensitive(found),
        _stages(found),
        _items(found),
        listing("", found.notes, "note:"),
    ]


def _answer(found: LayerErrors) -> str:
    if found.snr_db is None:
        sentences = [f"{found.fault}."]
    else:
        same = found.snr_db >= IDENTICAL_DB
        drift = "equal the reference's" if same else f"have an SNR of {found.snr_db:.1f} dB"
        if found.flipped is not None:
            drift += f", and {found.flipped:,} of {found.evaluated:,} answers flipped"
        sentences = [f"the outputs {drift}."]
    if _harmless(found):
        return sentences[0]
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
            "margin": f"{item.margin:.3g}",
        }
        for item in shown
    ]
    heading = "Flipped answers, first those that the reference was surest of"
    return _section(heading, lines, len(found.items), "inputs")


def _section(heading: str, lines: list[dict[str, str]], count: int, what: str) -> Section:
    parts: list[Part] = [Statement(heading), Table([*map(Line, lines)], _WORDS)] if lines else []
    if count > len(lines):
        parts.append(Statement(f"and {count - len(lines):,} more {what}"))
    return Section("", parts)


def _db(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= IDENTICAL_DB - 4:  # two such parts together are 3 dB less
        return "exact" if value > 0 else "NaN"
    return f"{value:.1f}"
