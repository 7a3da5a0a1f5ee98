"""What `doctor --verify` found."""

from dataclasses import dataclass, field
from typing import Any

from infer_bench.commands.doctor.health import EngineHealth
from infer_bench.core.machine import Machine
from infer_bench.core.serialization import TextEnum


class Outcome(TextEnum):
    OK = "ok"
    FALLBACK = "fallback"  # the hardware or the runtime explains it
    FAULT = "fault"
    CANNOT_TELL = "cannot tell"
    NOT_REACHED = "not reached"  # the budget ran out, or the user interrupted
    NOT_HERE = "not here"  # this machine lacks what the check needs


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    text: str
    data: dict[str, Any] = field(default_factory=dict)  # figures and logs, for a bug report


@dataclass(frozen=True)
class Finding:
    engine: str
    device: str
    check: str  # a precision, or a name such as `profiler`
    outcome: Outcome
    text: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Verification:
    machine: Machine
    engines: list[EngineHealth]
    findings: list[Finding]
    seconds: float
    private_names: tuple[str, ...] = ()  # the names of the user's model and its weights
    interrupted: bool = False

    def having(self, *outcomes: Outcome) -> list[Finding]:
        return [each for each in self.findings if each.outcome in outcomes]

    @property
    def verdict(self) -> str:
        if self.having(Outcome.FAULT):
            return "failed"
        open_questions = self.having(Outcome.CANNOT_TELL, Outcome.NOT_REACHED)
        return "passed" if self.having(Outcome.OK) and not open_questions else "incomplete"

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        return {"passed": 0, "failed": 1, "incomplete": 3}[self.verdict]
