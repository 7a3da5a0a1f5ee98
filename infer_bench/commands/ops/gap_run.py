"""A run of `ops --suite gap`: the names under which `compare` finds its facts, and its table."""

import textwrap

from infer_bench.analysis.result import Result
from infer_bench.commands.ops.cases.suites import GAP
from infer_bench.commands.ops.row import OperatorRow, operator_rows
from infer_bench.reporting.document import Fit, Line, Section, Table, listing, prose
from infer_bench.reporting.phrases import with_margin
from infer_bench.store.run import Run

SUITE, MODEL = GAP, "resnet18"
SWITCH = "mkldnn"  # the option of an engine that turns its acceleration library on and off
RUNTIME, ENVIRONMENT = "runtime", "environment"  # in the details of a runtime


def is_collected(run: Run) -> bool:
    return run.header.command == "ops" and run.header.request.get("suite") == [SUITE]


def sections(result: Result) -> list[Section]:
    lines = [_line(row) for row in operator_rows(result.rows)]
    table = Table(lines, ("case", "engine", "status"), headers={"case": ""}, fit=Fit())
    reasons = [f"{r.model} on {r.engine}: {r.reason}" for r in result.rows if r.reason]
    return [
        Section(result.run.header.machine.name, [table]),
        listing("Notes", list(dict.fromkeys([*reasons, *result.notes]))),
        prose("Run the same command on the other machine, then: infer-bench compare BASE NEW"),
    ]


def _line(row: OperatorRow) -> Line:
    entries = {
        "case": f"{row.model} probe" if row.suite else row.model,
        "engine": textwrap.fill(row.engine, 24),
        "batch": "" if row.suite else str(row.batch),
        "threads": str(row.threads),
        "p50 ms": with_margin(row.p50) if row.p50_ms else "",
        "status": row.status,
    }
    return Line(entries)
