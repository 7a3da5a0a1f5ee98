"""`tune`, for this machine or for hosts."""

from infer_bench.commands.tune import space, workflow
from infer_bench.harness.command import Command

TUNE = Command(workflow.COMMAND, workflow.tune, space.check, space.for_a_bundle)
