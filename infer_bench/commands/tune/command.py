"""`tune`, for this machine or for hosts."""

from infer_bench.commands.sweep.command import Command
from infer_bench.commands.tune import space, workflow

TUNE = Command(workflow.COMMAND, workflow.tune, space.check, space.for_a_bundle)
