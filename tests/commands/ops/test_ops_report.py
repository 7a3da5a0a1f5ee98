"""What `ops` says of the cases that it skipped."""

import pytest

from infer_bench.commands.ops import report
from infer_bench.commands.report.runs import read
from infer_bench.core.cell import Status
from infer_bench.core.records import Failure
from infer_bench.store.run import Run
from tests import gap_runs, runs


@pytest.mark.parametrize(
    ("reason", "skipped", "needs_budget_s"),
    [
        ("skipped for time: it needs about --budget 430", True, 430),
        ("skipped for memory: it needs about 9.1 GB, and 2.0 GB is free", True, None),
        ("skipped: no case ran at this precision", True, None),
        ("no peak at this precision", False, None),
    ],
)
def test_a_format_1_failure_gets_its_fields_from_its_sentence(
    tmp_path, reason, skipped, needs_budget_s
):
    run = Run.create(tmp_path, {}, runs.MACHINE, "ops")
    run.append(Failure("id", Status.UNSUPPORTED, reason))
    found = runs.as_format_1(run).failures["id"]
    assert (found.skipped, found.needs_budget_s, found.reason) == (skipped, needs_budget_s, reason)


def test_budgets_are_listed_cheapest_first_whatever_the_wording(tmp_path):
    run = gap_runs.operators(tmp_path).run
    for cell, budget_s in zip(run.plan.cells[2:], (1200, 90), strict=True):
        run.append(Failure(cell.id, Status.UNSUPPORTED, "", skipped=True, needs_budget_s=budget_s))
    gemm = next(section for section in report.sections(read(run)) if section.title == "gemm")
    (footnote,) = gemm.parts[-1].items
    assert footnote.endswith("1000x1x1000 (90), 600x600x600 (1200)")
