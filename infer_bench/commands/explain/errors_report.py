"""A cell's error by layer, as text."""

from infer_bench.commands.explain.layer_errors import LayerErrors
from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.reporting.text import paragraph, printable, table

_ROWS, _STAGE_ROWS = 8, 16
_HARMLESS_DB = 80
_STANDS_OUT = 0.4  # of all layers' noise


def render(found: LayerErrors, title: str) -> str:
    parts = [
        paragraph(f"{title}: {_answer(found)}"),
        _sensitive(found),
        _stages(found),
        _items(found),
        "\n".join(paragraph(f"note: {note}") for note in found.notes),
    ]
    return printable("\n\n".join(filter(None, parts)))


def _answer(found: LayerErrors) -> str:
    if found.snr_db is None:
        sentences = [f"{found.fault}."]
    else:
        same = found.snr_db >= IDENTICAL_DB
        drift = "equal the reference's" if same else f"have an SNR of {found.snr_db:.1f} dB"
        flips = f", and {found.flipped:,} of {found.evaluated:,} answers flipped"
        sentences = [f"the outputs {drift}{flips if found.flipped is not None else ''}."]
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


def _sensitive(found: LayerErrors) -> str:
    if not found.sensitive:
        return ""
    rows = [
        [_short(each.layer, 44), _short(each.operator, 18), f"{each.share:.0%}"]
        + [_db(db) for db in (each.snr_db, each.weights_snr_db, each.output_snr_db)]
        for each in found.sensitive[:_ROWS]
    ]
    heading = (
        f"Most sensitive layers: the outputs' SNR in dB with one layer alone in "
        f"{found.precision.upper()} (simulated, {found.sensitivity_items} items)"
    )
    headers = ["layer", "operator", "of noise", "SNR", "weights", "output"]
    return _section(heading, headers, rows, (0, 1), len(found.sensitive), "layers")


def _stages(found: LayerErrors) -> str:
    stages, falls, entry = found.stages, found.falls_db, found.entry
    if not stages or _harmless(found):
        return ""
    ends = {0, len(stages) - 1}
    ranked = sorted(range(len(stages)), key=lambda n: (n not in ends, -falls[n]))
    rows = [
        [
            _short(stage.layer, 44),
            _short(stage.operator, 18),
            _db(stage.snr_db),
            _db(stage.channel_snr_db),
            "<- enters" if stage is entry else "",
        ]
        for stage in (stages[n] for n in sorted(ranked[:_STAGE_ROWS]))
    ]
    how = "simulated" if found.stages_simulated else "computed by the engine"
    heading = f"Along the network: SNR in dB after each layer ({how}, {found.stage_items} items)"
    headers = ["layer", "operator", "SNR", "median channel", ""]
    return _section(heading, headers, rows, (0, 1, 4), len(stages), "layers, where it falls less")


def _items(found: LayerErrors) -> str:
    shown = found.items[:_ROWS]
    if not shown:
        return ""
    if found.flipped is None:
        rows = [[_short(item.name, 80), _db(item.snr_db)] for item in shown]
        return _section("Inputs that drift most", ["input", "SNR"], rows, (0,), len(rows), "")
    rows = [
        [_short(item.name, 36)]
        + [_short(name or "-", 16) for name in (item.label, item.reference, item.answer)]
        + [f"{item.margin:.3g}"]
        for item in shown
    ]
    heading = "Flipped answers, first those that the reference was surest of"
    headers = ["input", "label", "reference", "this cell", "margin"]
    return _section(heading, headers, rows, (0, 1, 2, 3), len(found.items), "inputs")


def _section(
    heading: str,
    headers: list[str],
    rows: list[list[str]],
    left: tuple[int, ...],
    count: int,
    what: str,
) -> str:
    more = [f"and {count - len(rows):,} more {what}"] if count > len(rows) else []
    return "\n".join([paragraph(heading), table(headers, rows, left), *more])


def _db(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= IDENTICAL_DB - 4:  # two such parts together are 3 dB less
        return "exact" if value > 0 else "NaN"
    return f"{value:.1f}"


def _short(text: str, width: int) -> str:
    """The end of a name says the most."""
    text = " ".join(text.split())
    return text if len(text) <= width else "…" + text[1 - width :]
