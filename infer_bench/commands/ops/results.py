"""What a run of `ops` has besides a sweep's: rates in its rows, and the roofline on its page."""

from dataclasses import replace

from infer_bench.analysis.result import Result
from infer_bench.commands.ops import rates, roofline_report
from infer_bench.harness.results import RunKind


def _with_rates(result: Result) -> Result:
    if not result.run.operators.cases:  # it stopped before it had its cases
        return result
    rows = rates.with_rates(result.run, result.rows)
    cautions = [*rates.warnings(rows), *result.cautions]
    return replace(result, rows=[*rows], cautions=cautions, has_verdict=False)


OPS = RunKind(_with_rates, (roofline_report.section, roofline_report.table_of_operators))
