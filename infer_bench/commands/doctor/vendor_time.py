"""Our time beside that of the vendor's own tool, on the same artifact and by the same timer."""

import contextlib
import statistics

from infer_bench.analysis.quiet import had_its_cpus
from infer_bench.commands.doctor import rules
from infer_bench.commands.doctor.finding import Judgement, Outcome
from infer_bench.core.errors import InferBenchError, NotInstalled
from infer_bench.core.machine import Machine
from infer_bench.core.records import SystemLoad, Turn
from infer_bench.core.row import known
from infer_bench.engines.vendor_tools import VendorTool
from infer_bench.measure import system_load, timing
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.gpu_monitor import GpuMonitor
from infer_bench.workers.worker import Remote

_PAIRS = 8  # fixed: going on until the interval gives an answer would make it lie
_TURNS = {"runtime": 10, "device": 1}  # on each side of the tool's run
_MOST_DISTURBED = 0.25  # as a share of our turns


def compare(built: BuiltCell, kind: type[VendorTool], machine: Machine) -> Judgement:
    """Each pair is a fresh worker of ours, timed just before the tool and just after."""
    tool = kind(built.job, built.artifact.folder, built.engine.python)
    ours_ms, theirs_ms, turns = [], [], []
    with contextlib.closing(GpuMonitor()) as gpus:
        loads = [gpus.load({built.cell.device})]
        for _ in range(_PAIRS):
            with built.loaded() as bench:
                bench.call(Bench.warm_up)
                before, before_ms = _time_ours(built, bench, tool, loads)
                try:
                    theirs_ms.append(tool.time().median_ms)
                except InferBenchError as error:  # such as a tool from another release
                    absent = isinstance(error, NotInstalled)
                    outcome = Outcome.NOT_HERE if absent else Outcome.CANNOT_TELL
                    return Judgement(outcome, str(error), {"log": getattr(error, "log", "")})
                after, after_ms = _time_ours(built, bench, tool, loads)
            turns += before + after
            ours_ms.append(statistics.median(before_ms + after_ms))
    doubt = doubt_about(machine, system_load.total(loads), turns)
    return rules.of_paired_times(ours_ms, theirs_ms, doubt)


def _time_ours(
    built: BuiltCell, bench: Remote[Bench], tool: VendorTool, loads: list[SystemLoad]
) -> tuple[list[Turn], list[float]]:
    """The worker is left at rest, so that its threads do not spin beside the tool."""
    bench.worker.wake()
    meter, seconds = system_load.LoadMeter([bench.worker.pid]), timing.timed_s(built.cell.device)
    turns = [bench.call(Bench.turn, seconds) for _ in range(_TURNS[tool.timer])]
    loads.append(meter.read())
    if tool.timer == "device":
        times_ms = bench.call(Bench.device_times)
    else:
        times_ms = [known(turn.runtime_ns) / 1e6 for turn in turns]
    bench.worker.rest()
    return turns, times_ms


def doubt_about(machine: Machine, load: SystemLoad, turns: list[Turn]) -> str | None:
    if machine.emulated:
        return "this machine is emulated"
    if load.gpu_processes:
        return "another process held the GPU. Stop it, and run this again"
    if sum(not had_its_cpus(load, turn) for turn in turns) > _MOST_DISTURBED * len(turns):
        return "other programs kept the CPUs busy. Stop them, and run this again"
    return None
