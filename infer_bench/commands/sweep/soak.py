"""`--duration`: each cell under load, with its speed, clock and heat over time."""

import time
from collections.abc import Sequence

from infer_bench.analysis.times import windows_of
from infer_bench.core.records import Window
from infer_bench.harness.stages import Stages
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.sensors import sampling

_WINDOWS, _LONGEST_WINDOW_S = 20, 5.0


def soak_each(stages: Stages, cells: Sequence[BuiltCell], duration_s: float) -> None:
    due = [built for built in cells if built.cell.id not in stages.run.failures]
    if len(due) > 1:
        stages.note("--duration holds the cells one after another, so later ones start warm")
    for built in due:
        done = windows_of(stages.run, built.cell.id)
        if not done or done[-1].at_s + done[-1].seconds < duration_s:
            with stages.isolate_failures(built.cell):
                _soak(stages, built, duration_s)


def _soak(stages: Stages, built: BuiltCell, duration_s: float) -> None:
    cell, progress = built.cell, stages.context.progress
    window_s = min(duration_s / _WINDOWS, _LONGEST_WINDOW_S)
    progress.step(f"timing {cell} under load", duration_s)
    with built.loaded() as bench:
        bench.call(Bench.warm_up)
        bench.call(Bench.use_a_sample, window_s)
        with sampling.watching(bench.worker, cell.device) as read_sensors:
            start, at_s = time.monotonic(), 0.0
            while at_s < duration_s:
                pending = bench.send(Bench.stretch, window_s)
                time.sleep(window_s / 2)  # the sensors are read while it works
                sensors = read_sensors()
                got = pending.result(extra_s=window_s)
                end_s = time.monotonic() - start
                seconds, rate = end_s - at_s, got.items_per_s
                stages.run.append(
                    Window(cell.id, at_s, seconds, got.calls, got.p50_ms, got.max_ms, rate, sensors)
                )
                progress.detail(f"{end_s:.0f} s, {got.p50_ms:.3g} ms a call")
                at_s = end_s
