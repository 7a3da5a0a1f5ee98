"""The machine, the versions, and the command that repeats each run."""

from infer_bench.analysis.result import Result
from infer_bench.config.request import as_command
from infer_bench.core.row import grouped
from infer_bench.reporting.document import Facts, Section
from infer_bench.reporting.scope import Scope, run_name


def section(scope: Scope) -> Section:
    runs = [_facts(result, source or run_name(result)) for result, source in scope.runs]
    lead = "Each run's machine and versions, and the command that repeats it."
    return Section("Setup", runs, lead)


def _facts(result: Result, title: str) -> Facts:
    header, machine = result.run.header, result.run.header.machine
    checks = [
        f"{rows[0].evaluated} items against {rows[0].reference} "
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
    command = as_command(header.command, header.request)
    return Facts(title, {name: text for name, text in facts.items() if text}, command)
