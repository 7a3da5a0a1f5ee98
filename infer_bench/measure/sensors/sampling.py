"""Energy, clocks and heat, read while a worker runs a turn whose times are thrown away."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from infer_bench.core.cell import device_index, device_kind
from infer_bench.measure import timing
from infer_bench.measure.bench import Bench
from infer_bench.measure.sensors import Reading, Sensor
from infer_bench.measure.sensors.cpu import Cpu, Rapl
from infer_bench.measure.sensors.jetson import Jetson
from infer_bench.measure.sensors.nvml import NvmlGpu
from infer_bench.system import board, nvml
from infer_bench.system.gpus import cuda_device
from infer_bench.system.sysfs import board_root
from infer_bench.workers.worker import Remote, Worker

_LEAD_IN_S = 0.5  # clocks ramp up, and the sensors' own averages trail
_TURN_S = 1.5
_WATCHED_S = 1.4  # ends while the worker is still busy
_EVERY_S = 0.05
_REDUCED_BY: dict[str, Callable[[list[float]], float]] = {
    "gpu_memory_mb": max,
    "gpu_memory_all_mb": max,
    "gpu_percent": statistics.fmean,
    "gpu_clock_mhz": statistics.median,
    "gpu_memory_clock_mhz": statistics.median,
    "cpu_clock_mhz": statistics.median,
    "temperature_c": max,
}

Trace = list[tuple[float, Reading]]  # by the second at which each was taken


def may_have_sensors(device: str) -> bool:
    root = board_root()
    return device_kind(device) != "cpu" or board.is_jetson(root) or Rapl(root).read() != Reading()


def measure(
    bench: Remote[Bench],
    device: str,
    batch: int,
    clock: Callable[[], float] = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
) -> dict[str, Any]:
    """The result fields that could be measured, for a worker that has loaded its cell."""
    with _sensors_of(device, bench.worker) as candidates:
        sensors = [sensor for sensor in candidates if sensor.read() != Reading()]
        if not sensors:
            return {}
        bench.call(Bench.use_a_sample, timing.TURN_S)
        bench.send(Bench.turn, _LEAD_IN_S).result(extra_s=_LEAD_IN_S)
        watched = bench.send(Bench.turn, _TURN_S)
        traces = _watch(sensors, clock, sleep)
    turn = watched.result(extra_s=_TURN_S)
    items_per_s = turn.items(batch) / (turn.wall_ns / 1e9)
    fields: dict[str, Any] = {}
    for sensor, trace in zip(sensors, traces, strict=True):
        fields = _fields(sensor.source, trace, items_per_s) | fields  # the first to know wins
    return fields


@contextlib.contextmanager
def watching(worker: Worker, device: str) -> Iterator[Callable[[], dict[str, Any]]]:
    """Yield a function that reads every sensor once, for a soak."""
    with _sensors_of(device, worker) as own:
        sensors = [*own, Cpu(board_root())]
        before = [(time.perf_counter(), sensor.read()) for sensor in sensors]

        def read() -> dict[str, Any]:
            fields: dict[str, Any] = {}
            for number, sensor in enumerate(sensors):
                then, old = before[number]
                now, new = before[number] = time.perf_counter(), sensor.read()
                found = _levels([(now, new)])
                if old.joules is not None and new.joules and new.joules > old.joules:
                    found["watts"] = (new.joules - old.joules) / (now - then)
                elif new.watts:
                    found["watts"] = new.watts
                fields = found | fields
            return fields

        yield read


@contextlib.contextmanager
def _sensors_of(device: str, worker: Worker) -> Iterator[list[Sensor]]:
    root, kind = board_root(), device_kind(device)
    sensors: list[Sensor] = []
    if board.is_jetson(root):
        sensors.append(Jetson(root, uses_gpu=kind == "cuda"))
    elif kind == "cpu":
        sensors.append(Rapl(root))
    with nvml.opened() if kind == "cuda" else contextlib.nullcontext() as library:
        if library:
            gpu = worker.call(cuda_device, device_index(device))
            if gpu and (handle := library.ask("nvmlDeviceGetHandleByUUID", gpu.uuid)):
                sensors.append(NvmlGpu(library, handle, worker.pid))
        yield sensors


def _watch(
    sensors: Sequence[Sensor], clock: Callable[[], float], sleep: Callable[[float], None]
) -> list[Trace]:
    traces: list[Trace] = [[] for _ in sensors]
    end = clock() + _WATCHED_S
    while clock() < end:
        for sensor, trace in zip(sensors, traces, strict=True):
            trace.append((clock(), sensor.read()))
        sleep(_EVERY_S)
    return traces


def _levels(trace: Trace) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, reduce in _REDUCED_BY.items():
        if values := _values(trace, name):
            fields[name] = reduce(values)
    if reasons := _values(trace, "throttled"):
        fields["throttled"] = ", ".join(dict.fromkeys(itertools.chain(*reasons))) or "no"
    return fields


def _fields(source: str, trace: Trace, items_per_s: float) -> dict[str, Any]:
    fields = _levels(trace)
    if watts := _mean_watts(trace):
        fields |= {"watts": watts, "joules_per_item": watts / items_per_s, "energy_source": source}
    return fields


def _values(trace: Trace, name: str) -> list[Any]:
    return [value for _, reading in trace if (value := getattr(reading, name)) is not None]


def _mean_watts(trace: Trace) -> float | None:
    totals = [(at, reading.joules) for at, reading in trace if reading.joules is not None]
    # A counter moves in steps, so only the moments at which it moved are known points.
    steps = [now for before, now in itertools.pairwise(totals) if now[1] != before[1]]
    never_reset = all(before[1] <= now[1] for before, now in itertools.pairwise(totals))
    if len(steps) > 1 and never_reset:
        (start, first), (end, last) = steps[0], steps[-1]
        return (last - first) / (end - start)
    watts = _values(trace, "watts")
    return statistics.fmean(watts) if watts else None
