"""What a run holds of the cases of `ops`."""

import re
from dataclasses import replace

from infer_bench.core.records import Failure, Operators
from infer_bench.store.run import Run


def operators_of(run: Run) -> Operators:
    """Empty, for a run of another command."""
    return run.last(Operators) or Operators(())


def upgraded(failure: Failure) -> Failure:
    """Release 0.1.0 stored only the sentence of a case that it skipped. These are its words."""
    if failure.skipped or not failure.reason.startswith("skipped"):
        return failure
    found = re.fullmatch(r"skipped for time: it needs about --budget (\d+)", failure.reason)
    return replace(failure, skipped=True, needs_budget_s=float(found[1]) if found else None)
