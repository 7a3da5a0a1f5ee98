"""The commands that make a run, and how their flags become a request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench.analysis.result import Result
from infer_bench.config.flags import Given
from infer_bench.config.request import Request
from infer_bench.config.source import MODULE_PREFIX
from infer_bench.harness import preflight, run_folder


@dataclass(frozen=True)
class Command:
    name: str
    run: Callable[[Request], Result]
    check: Callable[[Request], None] | None = None
    for_a_bundle: Callable[[Request], Request] | None = None  # widens what is sent to a host

    def request(self, given: Given, module: Path | None = None) -> Request:
        request = run_folder.resolve(given, self.name)
        if self.check:
            self.check(request)
        preflight.check(request)
        return with_module(request, module)


def with_module(request: Request, module: Path | None) -> Request:
    """`module` is the pickle of the model that the Python API was handed.

    A run records it as it does module:function, so resuming needs it to be given again.
    """
    if not module:
        return request
    (named,) = request.models
    name = named.name.removeprefix(MODULE_PREFIX)
    return replace(request, models=(replace(named, name=name, kind="module", target=str(module)),))
