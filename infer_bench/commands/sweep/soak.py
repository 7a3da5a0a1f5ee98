"""`--duration`: one cell under load, with its speed, clock and heat over time."""

import time

from infer_bench.analysis.soak import windows_of
from infer_bench.commands.sweep.context import Context
from infer_bench.core.records import Window
from infer_bench.measure.bench import Stretch
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.sensors import sampling
from infer_bench.measure.timing import WarmUp
from infer_bench.store.run import Run
from infer_bench.workers.worker import Worker

_WINDOWS, _LONGEST_WINDOW_S = 20, 5.0


def hold(context: Context, run: Run, entrant: BuiltCell, duration_s: float) -> None:
    cell, limit_s = entrant.cell, entrant.timeout_s
    if (done := windows_of(run, cell.id)) and done[-1].at_s + done[-1].seconds >= duration_s:
        return
    window_s = min(duration_s / _WINDOWS, _LONGEST_WINDOW_S)
    context.progress.step(f"timing {cell} under load", duration_s)
    with Worker.spawn(entrant.engine.python, cell.threads) as worker:
        entrant.attach(worker)
        worker.receive(None, limit_s)
        worker.call("load", None, limit_s)
        worker.call("warm_up", WarmUp, limit_s)
        with sampling.watching(worker, cell.device, limit_s) as read:
            start, at_s = time.monotonic(), 0.0
            while at_s < duration_s:
                worker.send("stretch", seconds=window_s)
                time.sleep(window_s / 2)  # the sensors are read while it works
                sensed = read()
                got: Stretch = worker.receive(Stretch, limit_s + window_s)
                end_s = time.monotonic() - start
                figures = (got.calls, got.p50_ms, got.max_ms, got.calls_per_s * cell.batch)
                run.append(Window(cell.id, at_s, end_s - at_s, *figures, sensed))
                context.progress.detail(f"{end_s:.0f} s, {got.p50_ms:.3g} ms a call")
                at_s = end_s
