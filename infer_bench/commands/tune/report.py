"""What `tune` says beside the table: the gain, and the flags that repeat the pick."""

import shlex
from typing import TYPE_CHECKING

from infer_bench.analysis import choice, pairing
from infer_bench.commands.request import parse
from infer_bench.config import flags
from infer_bench.config.flags import Given
from infer_bench.config.request import as_arguments
from infer_bench.core.records import Tuning
from infer_bench.core.row import Row
from infer_bench.reporting.phrases import cell_name
from infer_bench.reporting.progress import duration
from infer_bench.reporting.text import paragraph, printable

if TYPE_CHECKING:
    from infer_bench.analysis.result import Result


def render(result: "Result", given: Given) -> str:
    tuning = result.run.last(Tuning)
    assert tuning
    text = f"The search timed {tuning.timed} of {tuning.possible} settings in "
    text += f"{duration(tuning.search_s)}; the figures above were measured afresh. "
    if tuning.cut_short:
        text += "The budget ended it early, so raise --budget to try more. "
    lines = [paragraph(text + _gain(result))]
    if best := next((row for row in result.rows if row.chosen), None):
        lines += ["To repeat the pick:", f"  infer-bench sweep {shlex.join(_flags(best, given))}"]
    return printable("\n".join(lines))


def _gain(result: "Result") -> str:
    run, rows = result.run, {row.cell_id: row for row in result.rows}
    tuning = run.last(Tuning)
    assert tuning
    winner, untuned = tuning.winner, tuning.untuned
    if not winner or not untuned:
        return ""
    if winner == untuned:
        return "No change of settings beat that engine's usual ones."
    cells = (cell for cell in run.plan.cells if cell.id in (winner, untuned))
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


def _flags(row: Row, given: Given) -> list[str]:
    axes = ["model", "engine", "precision", "batch", "threads"]
    axes += ["device"] * (row.device != "cpu") + ["concurrency"] * bool(row.concurrency)
    rescued = row.model not in (source.name for source in parse(given).models)
    kept = {name: value for name, value in given.items() if flags.role_of(name).repeated}
    if rescued:  # its file carries the model's settings, but no code
        kept = {
            name: value
            for name, value in kept.items()
            if flags.role_of(name) != flags.MODEL or flags.FLAGS[name].form == "code"
        }
    return as_arguments({axis: str(row[axis]) for axis in axes} | kept)
