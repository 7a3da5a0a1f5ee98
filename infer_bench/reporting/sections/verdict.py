"""The cell to ship, for each model."""

from dataclasses import asdict

from infer_bench.config.objective import Goal
from infer_bench.reporting import decision
from infer_bench.reporting.document import Section, Statement
from infer_bench.reporting.scope import Scope

_LIMITS = {
    "max_p50_ms": "p50 at most {:g} ms",
    "max_p99_ms": "p99 at most {:g} ms",
    "max_top1_drop": "a top-1 drop of at most {:g} pt",
    "min_agreement": "agreement of at least {:g}",
    "max_metric_drop": "a drop in the metric of at most {:g}",
    "max_memory_mb": "memory of at most {:g} MB",
}


def section(scope: Scope) -> Section:
    goals = list(dict.fromkeys(result.goal for result in scope.results))
    statements = []
    for result, source in scope.runs:
        if not result.rows:
            statements.append(Statement("The run stopped before it had a plan.", source=source))
        own_goal = [_in_words(result.goal)] if len(goals) > 1 else []
        shippable = result.choices if result.has_verdict else []
        for choice in shippable:
            tone = "best" if choice.best else "failed"
            details, model = own_goal + decision.details(choice), choice.rows[0].model
            statements.append(Statement(decision.sentence(choice), details, tone, model, source))
    lead = _in_words(goals[0]) if len(goals) == 1 else "Each run by its own objective and limits."
    return Section("Verdict", lead, statements)


def _in_words(goal: Goal) -> str:
    values = asdict(goal) | {"max_top1_drop": goal.max_top1_drop and 100 * goal.max_top1_drop}
    limits = [
        text.format(values[name]) for name, text in _LIMITS.items() if values[name] is not None
    ]
    within = f", with {', '.join(limits)}" if limits else ""
    return f"For {goal.objective}{within}. Ranges are 95% intervals."
