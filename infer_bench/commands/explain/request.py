"""The request of `explain`, made from its flags."""

from dataclasses import replace
from pathlib import Path

from infer_bench.config.flags import Given
from infer_bench.config.request import Request
from infer_bench.core.errors import UsageError
from infer_bench.harness import preflight


def resolve(given: Given, module: Path | None = None) -> Request:
    from infer_bench.harness import run_folder  # late, so that `check` answers at once
    from infer_bench.harness.command import with_module

    request = run_folder.resolve(given, "explain")
    if "batch" not in request.given:
        request = replace(request, batches=(1,), given={"batch": ["1"]} | request.given)
    check(request)
    return with_module(request, module)


def check(request: Request) -> None:
    named = "model" in request.given
    if (named or not request.bundle) and len(request.models) != 1:
        raise UsageError("explain takes one model. Give one, as in --model resnet18")
    preflight.check(request)
