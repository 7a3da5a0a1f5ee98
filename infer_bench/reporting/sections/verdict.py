"""The cell to ship, for each model."""

from dataclasses import replace

from infer_bench.config.objective import Goal
from infer_bench.reporting import decision, next_step
from infer_bench.reporting.document import Part, Section, Statement
from infer_bench.reporting.scope import Scope


def section(scope: Scope) -> Section:
    goals = list(dict.fromkeys(result.goal for result in scope.results))
    sources = {result.folder: source for result, source in scope.runs}
    parts: list[Part] = [
        Statement(decision.NO_PLAN, source=source)
        for result, source in scope.runs
        if not result.rows
    ]
    for result, said in decision.statements(scope.results):
        own_goal = [_in_words(result.goal)] if len(goals) > 1 else []
        parts.append(
            replace(said, details=[*own_goal, *said.details], source=sources[result.folder])
        )
    parts += next_step.for_originals(scope.results)
    lead = _in_words(goals[0]) if len(goals) == 1 else "Each run by its own objective and limits."
    return Section("Verdict", parts, lead)


def _in_words(goal: Goal) -> str:
    points = None if goal.max_top1_drop is None else 100 * goal.max_top1_drop
    floor = None if goal.min_top1 is None else 100 * goal.min_top1
    limits = {
        "p50 at most {:g} ms": goal.max_p50_ms,
        "p99 at most {:g} ms": goal.max_p99_ms,
        "a top-1 drop of at most {:g} pt": points,
        "agreement of at least {:g}": goal.min_agreement,
        "a drop in the metric of at most {:g}": goal.max_metric_drop,
        "top-1 of at least {:g}%": floor,
        "a metric of at least {:g}": goal.min_metric,
        "an SNR of at least {:g} dB": goal.min_snr,
        "memory of at most {:g} MB": goal.max_memory_mb,
    }
    given = ", ".join(text.format(limit) for text, limit in limits.items() if limit is not None)
    within = f", with {given}" if given else ""
    return f"For {goal.objective}{within}. Ranges are 95% intervals."
