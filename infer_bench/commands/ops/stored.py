"""What a run holds of the cases of `ops`."""

from infer_bench.core.records import Operators
from infer_bench.store.run import Run


def operators_of(run: Run) -> Operators:
    """Empty, for a run of another command."""
    return run.last(Operators) or Operators(())
