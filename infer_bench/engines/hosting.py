"""Sessions whose runtime needs a Python too old for this package, as on JetPack 4 and 5."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from infer_bench.core.evidence import Evidence
from infer_bench.engines.base import Job

if TYPE_CHECKING:
    from infer_bench.workers.worker import Worker

_NO_LIMIT_S = 1e6  # the coordinator's limit on the parent covers the child


@dataclass(frozen=True)
class Hosted:
    """A session that is yet to be opened in a legacy worker."""

    worker: "Worker"
    opener: str  # a `module:function` that gives the session, which has a `report()`
    arguments: dict[str, Any]
    settings: dict[str, Any]
    read_evidence: Callable[[str], Evidence]  # reads that report


@runtime_checkable
class MayBeHosted(Protocol):
    def hosted(self, job: Job, folder: Path) -> Hosted | None:
        """Call this in place of `load`. It gives None if the runtime is in this Python."""


@cache
def legacy_worker(python: str) -> "Worker":
    """The one legacy worker of this process, which ends with it."""
    from infer_bench.workers.worker import Worker  # it needs psutil, which other workers may lack

    return Worker.spawn(python, timeout_s=_NO_LIMIT_S, legacy=True)
