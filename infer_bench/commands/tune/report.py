"""What `tune` says beside the table: the gain, and the flags that repeat the pick."""

from infer_bench.analysis import pairing
from infer_bench.analysis.choice import is_wide
from infer_bench.analysis.result import Result
from infer_bench.config import flags
from infer_bench.config.command_flags import names_a_module
from infer_bench.config.flags import Given
from infer_bench.config.request import as_command
from infer_bench.config.variant import IN_BUNDLE
from infer_bench.core import figures
from infer_bench.core.records import Tuning
from infer_bench.core.row import Row, known
from infer_bench.harness.request import parse
from infer_bench.reporting.document import Facts, Part, Section, Statement
from infer_bench.reporting.phrases import cell_name
from infer_bench.reporting.progress import duration


def section(result: Result, given: Given) -> Section:
    tuning = known(result.run.last(Tuning))
    text = f"The search timed {tuning.timed} of {tuning.possible} settings in "
    text += f"{duration(tuning.search_s)}; the figures above were measured afresh. "
    if tuning.cut_short:
        text += "The budget ended it early, so raise --budget to try more. "
    parts: list[Part] = [Statement(text + _gain(result, tuning))]
    best = next((row for row in result.rows if row.chosen), None)
    if best and not names_a_module(given):
        command = as_command("sweep", _flags(best, given))
        parts.append(Facts("To repeat the pick:", command=command))
    return Section("", parts)


def _gain(result: Result, tuning: Tuning) -> str:
    rows = {row.cell_id: row for row in result.rows}
    if not tuning.winner or not tuning.untuned:
        return ""
    if tuning.winner == tuning.untuned:
        return "No change of settings beat that engine's usual ones."
    winner, untuned = rows[tuning.winner], rows[tuning.untuned]
    gain = pairing.Pairs(result.run, result.goal.objective).speedup(winner, untuned)
    if not gain or gain.low is None:
        return ""
    text = (
        f"Its fastest, {cell_name(winner)}, is {figures.ratio(gain)} as fast as the best at usual "
        f"settings, {cell_name(untuned)}"
    )
    pair = (winner, untuned)
    level = any(row.chosen for row in pair) and all(row.tied_with_chosen for row in pair)
    if level or pairing.cannot_be_told(gain):
        wide = any(row.undecided_with_chosen for row in pair) if level else is_wide(gain)
        return f"{text}: {'undecided' if wide else 'a tie'}, so no gain is shown."
    return f"{text}." if gain.low > 1 else f"{text}, so no gain is shown."


def _flags(row: Row, given: Given) -> Given:
    axes = {"model": row.model, "engine": row.engine, "precision": str(row.precision)}
    axes |= {"batch": str(row.batch), "threads": str(row.threads)}
    if row.quantizer:
        axes["quantizer"] = str(row.quantizer)
    if row.model_variant:  # beside the original at FP32
        named = (
            each for each in given.get("variant", []) if each.startswith(f"{row.model_variant}=")
        )
        axes |= {"precision": "fp32", "variant": next(named, f"{row.model_variant}={IN_BUNDLE}")}
    if row.device != "cpu":
        axes["device"] = row.device
    if row.concurrency:
        axes["concurrency"] = str(row.concurrency)
    rescued = row.model not in (source.name for source in parse(given).models)
    kept = flags.repeated(given)
    if rescued:  # its file carries the model's settings, but no code, nor how that code resizes
        needed = flags.PREPROCESS_FLAGS.keys() - {"size"} if "preprocess" in given else set()
        kept = {
            name: value
            for name, value in kept.items()
            if flags.role_of(name) != flags.MODEL or name in needed
        }
    return axes | kept
