"""What `tune` says beside the table: the gain, and the flags that repeat the pick."""

from infer_bench.analysis import choice, pairing
from infer_bench.analysis.result import Result
from infer_bench.commands.request import parse
from infer_bench.config import flags
from infer_bench.config.flags import Given
from infer_bench.config.request import as_command
from infer_bench.config.variant import IN_BUNDLE
from infer_bench.core.records import Tuning
from infer_bench.core.row import Row, known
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
    if best := next((row for row in result.rows if row.chosen), None):
        command = as_command("sweep", _flags(best, given))
        parts.append(Facts("To repeat the pick:", command=command))
    return Section("", parts)


def _gain(result: Result, tuning: Tuning) -> str:
    run, rows = result.run, {row.cell_id: row for row in result.rows}
    winner, untuned = tuning.winner, tuning.untuned
    if not winner or not untuned:
        return ""
    if winner == untuned:
        return "No change of settings beat that engine's usual ones."
    cells = (rows[winner].cell, rows[untuned].cell)
    costs = {c.id: pairing.log_costs(run.blocks(c.group), c, result.goal.objective) for c in cells}
    gain = choice.gain(costs, winner, untuned, run.header.trim)
    if not gain or gain.low is None:
        return ""
    verdict = "" if gain.low > 1 else ", so no gain is shown"
    return (
        f"Its winner, {cell_name(rows[winner])}, is {gain.value:.2f}× ({gain.low:.2f} to "
        f"{gain.high:.2f}) as fast as the best at usual settings, "
        f"{cell_name(rows[untuned])}{verdict}."
    )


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
