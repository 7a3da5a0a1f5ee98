"""The machine, the versions, and the command that repeats each run."""

from infer_bench.analysis.result import Result
from infer_bench.config.request import as_command
from infer_bench.core.grouping import grouped
from infer_bench.reporting.document import Facts, Section
from infer_bench.reporting.next_step import replaced_limits, report_command
from infer_bench.reporting.scope import Scope, run_name
from infer_bench.reporting.text import counted

_TAKE_LIMITS = ("sweep", "tune")


def section(scope: Scope) -> Section:
    runs = [_facts(result, source or run_name(result)) for result, source in scope.runs]
    lead = "Each run's machine and versions, and the command that repeats it and its verdict."
    return Section("Setup", runs, lead)


def _facts(result: Result, title: str) -> Facts:
    header, machine = result.run.header, result.run.header.machine
    checks = [
        f"{counted(rows[0].evaluated, 'item')} against {rows[0].reference} "
        f"({', '.join(dict.fromkeys(row.model for row in rows))})"
        for rows in grouped(result.rows, lambda row: (row.evaluated, row.reference))
        if rows[0].evaluated
    ]
    runtimes = result.run.plan.runtimes.items()
    vendors = (f"{r.quantizer} {r.quantizer_version}" for r in result.rows if r.quantizer_version)
    facts = {
        "started": header.started,
        "machine": f"{machine.name}, {machine.memory_mb / 1000:.1f} GB",
        "CPU features": " ".join(machine.cpu_features),
        "governor": ", ".join(machine.governors),
        "system": machine.system,
        "versions": f"infer-bench {header.infer_bench}, Python {machine.python}",
        "engines": "; ".join(f"{name}: {r.version} {r.hardware}".strip() for name, r in runtimes),
        "quantisers": "; ".join(dict.fromkeys(vendors)),
        "checked on": "; ".join(checks),
    }
    return Facts(title, {name: text for name, text in facts.items() if text}, _command(result))


def _command(result: Result) -> str:
    """The command has the goal by which the run was judged, which `report` may have replaced."""
    header, replaced = result.run.header, replaced_limits(result)
    if not replaced or header.command in _TAKE_LIMITS:
        return as_command(header.command, header.request | replaced)
    judging = report_command(run_name(result), replaced)
    return f"{as_command(header.command, header.request)}\n{judging}"
