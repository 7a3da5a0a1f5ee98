"""A choice in words: one sentence, and the lines that back it."""

from infer_bench.analysis.choice import Choice
from infer_bench.core.row import Row, known
from infer_bench.core.status import Status
from infer_bench.reporting.document import Statement
from infer_bench.reporting.phrases import cell_name, figure, model_title

NO_PLAN = "The run stopped before it had a plan."
_MOST_NAMED = 8
_UNSEEN = 0.0005  # in three decimals


def statement(choice: Choice, source: str = "") -> Statement:
    tone = "best" if choice.best else "failed"
    return Statement(_sentence(choice), _details(choice), tone, choice.rows[0].model, source)


def _sentence(choice: Choice) -> str:
    model, best = model_title(choice.rows[0]), choice.best
    if not best:
        if any(row.status == Status.PENDING for row in choice.rows):
            return f"{model}: not finished."
        return f"{model}: no cell {'keeps the limits' if choice.goal.has_limits else 'qualifies'}."
    text = f"{model}: ship {cell_name(best)}, at {_performance(best, choice.goal.objective)}"
    if not best.is_baseline and (best.speedup_lo or 0) > 1:
        text += f", {best.speedup:.2f}× as fast as {best.baseline}"
    return f"{text}."


def _details(choice: Choice) -> list[str]:
    lines, objective = [], choice.goal.objective
    if choice.best and choice.best.metric_title:
        lines.append(_accuracy(choice.best))
    if choice.best and choice.best.tied_with_chosen is None:
        lines.append("One block is too few to be sure.")
    if choice.tied:
        names = [cell_name(row) for row in choice.tied[:_MOST_NAMED]]
        if rest := len(choice.tied) - len(names):
            names.append(f"and {rest} more")
        lines.append(f"Tied with it: {', '.join(names)}.")
    for row, why in choice.faster:
        lines.append(
            f"Faster, but ruled out: {cell_name(row)}, {_performance(row, objective)}: {why}."
        )
    if nearest := choice.nearest:
        lines.append(
            f"Nearest: {cell_name(nearest)}, {_performance(nearest, objective)}: "
            f"{nearest.ruled_out}."
        )
    return lines


def _accuracy(row: Row) -> str:
    if row.metric_name == "cosine":
        return f"Its cosine similarity to the reference is {row.metric:.4f}."
    text = f"Its {row.metric_title} is {row.metric:.3f}"
    low, high = known(row.metric_change.interval)
    if max(-low, high) < _UNSEEN:
        return f"{text}, as is the reference's."
    return f"{text}, against the reference's {row.metric_ref:.3f} ({low:+.3f} to {high:+.3f})."


def _performance(row: Row, objective: str) -> str:
    if row.max_rate:
        return f"{figure(row.max_rate)} requests a second ({figure(row.max_rate_hi)} fails)"
    found, unit = (row.p50, "ms") if objective == "latency" else (row.items_a_second, "items/s")
    text = f"{figure(found.value)} {unit}"
    if found.low:
        text += f" ({figure(found.low)} to {figure(found.high)})"
    return f"{text}, missing {row.missed} of {row.frames} frames" if row.frames else text
