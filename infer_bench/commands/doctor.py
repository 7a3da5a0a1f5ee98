"""What this machine is, and what each engine can do on it."""

from dataclasses import dataclass
from typing import Any

from infer_bench import engines
from infer_bench.commands.sweep import planning
from infer_bench.core.cell import EngineSpec
from infer_bench.core.machine import Machine
from infer_bench.core.precision import Precision
from infer_bench.system import machine


@dataclass(frozen=True)
class EngineHealth:
    engine: str
    device: str
    available: bool
    version: str | None
    precisions: list[str]  # that it accepts; a sweep shows which of them this hardware has
    reason: str | None
    details: dict[str, Any]


def examine(asked: tuple[EngineSpec, ...]) -> tuple[Machine, list[EngineHealth]]:
    here = machine.describe()
    specs = asked or [EngineSpec(name) for name in engines.registry()]
    targets = [
        (spec, planning.targets(spec, engines.named(spec.name).devices, tuple(Precision), here))
        for spec in specs
    ]
    groups: dict[tuple[str, str], list[planning.EngineTarget]] = {}
    for found in planning.probe(targets, here.usable_cores):
        groups.setdefault((str(found.engine), found.target.device), []).append(found)
    return here, [_health(*key, group) for key, group in groups.items()]


def _health(engine: str, device: str, group: list[planning.EngineTarget]) -> EngineHealth:
    runtimes = {each.target.precision: each.probe.runtime for each in group if each.probe.runtime}
    runtime = next(iter(runtimes.values()), None)
    if not runtime:
        return EngineHealth(engine, device, False, None, [], group[0].probe.reason, {})
    return EngineHealth(
        engine, device, True, runtime.version, list(runtimes), None, runtime.details
    )
