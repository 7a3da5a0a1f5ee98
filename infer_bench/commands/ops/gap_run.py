"""A run of `ops --suite gap`: the names under which `compare` finds its facts, and its table."""

from infer_bench.commands.ops.cases.suites import GAP
from infer_bench.store.run import Run

SUITE, MODEL = GAP, "resnet18"
SWITCH = "mkldnn"  # the option of an engine that turns its acceleration library on and off
RUNTIME, ENVIRONMENT = "runtime", "environment"  # in the details of a runtime


def is_collected(run: Run) -> bool:
    return run.header.command == "ops" and run.header.request.get("suite") == [SUITE]
