"""A choice in words: one sentence, and the lines that back it."""

from infer_bench.analysis.choice import Choice
from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting.phrases import cell_name, figure, model_title

_MOST_NAMED = 8


def sentence(choice: Choice) -> str:
    model, best = model_title(choice.rows[0]), choice.best
    if not best:
        if any(row.status == Status.PENDING for row in choice.rows):
            return f"{model}: not finished."
        return f"{model}: no cell {'keeps the limits' if choice.goal.has_limits else 'qualifies'}."
    text = f"{model}: ship {cell_name(best)}, at {performance(best, choice.goal.objective)}"
    if best.baseline not in (None, rival_name(best)) and (best.speedup_lo or 0) > 1:
        text += f", {best.speedup:.2f}× as fast as {best.baseline}"
    return f"{text}."


def details(choice: Choice) -> list[str]:
    lines, objective = [], choice.goal.objective
    if choice.best and choice.best.tied_with_chosen is None:
        lines.append("One block is too few to be sure.")
    if choice.tied:
        names = [cell_name(row) for row in choice.tied[:_MOST_NAMED]]
        rest = len(choice.tied) - len(names)
        lines.append(f"Tied with it: {', '.join(names)}{f', and {rest} more' * bool(rest)}.")
    for row, why in choice.faster:
        lines.append(
            f"Faster, but ruled out: {cell_name(row)}, {performance(row, objective)}: {why}."
        )
    if row_nearest := choice.nearest:
        lines.append(
            f"Nearest: {cell_name(row_nearest)}, {performance(row_nearest, objective)}: "
            f"{row_nearest.ruled_out}."
        )
    return lines


def performance(row: Row, objective: str) -> str:
    if row.max_rate:
        return f"{figure(row.max_rate)} requests a second ({figure(row.max_rate_hi)} fails)"
    name, unit = ("p50{}_ms", "ms") if objective == "latency" else ("throughput{}", "items/s")
    value, low, high = (figure(row[name.format(end)]) for end in ("", "_lo", "_hi"))
    text = f"{value} {unit}" + (f" ({low} to {high})" if low else "")
    return f"{text}, missing {row.missed} of {row.frames} frames" if row.frames else text
