"""MLCommons LoadGen's p99 at the rate that `--scenario server` finds, and either side of it.

Needs: pip install mlcommons-loadgen
"""

import os
import queue
import re
import threading
from pathlib import Path

import _cells
import mlperf_loadgen as loadgen

from infer_bench import engines
from infer_bench.data.inputs import Inputs

_LIMIT_MS = 40
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def p99_ms(call, rate: float, folder: Path) -> float:
    waiting = queue.SimpleQueue()

    def serve() -> None:
        for sample in iter(waiting.get, None):
            call()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample, 0, 0)])

    server = threading.Thread(target=serve)
    server.start()
    settings = loadgen.TestSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns = rate, _LIMIT_MS * 10**6
    settings.min_duration_ms, settings.min_query_count = 1000, 1000
    system = loadgen.ConstructSUT(lambda batch: [waiting.put(s.id) for s in batch], lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda samples: None, lambda samples: None)
    logs = loadgen.LogSettings()
    logs.log_output.outdir, logs.enable_trace = str(folder), False
    loadgen.StartTestWithLogSettings(system, library, settings, logs)
    waiting.put(None)
    server.join()
    summary = (folder / "mlperf_log_summary.txt").read_text()
    return int(re.search(r"99.00 percentile latency \(ns\)\s*: (\d+)", summary)[1]) / 1e6


options = _cells.options(__doc__, trials=1)
(built,) = _cells.built_cells(options.workdir, _cells.SMALL_MODEL, engine="ort")
job = built.job
for _ in range(options.trials):
    flags = {"engine": "ort", "fp32": True, "scenario": "server", "max_p99_ms": _LIMIT_MS}
    (row,) = _cells.sweep(options.workdir, job.source, **flags)
    print(f"{row['max_rate']} a second holds {_LIMIT_MS} ms, with a p99 of {row['p99_ms']:.1f} ms")
    session = engines.named("ort").load(job, built.artifact.folder)
    feed = Inputs(built.inputs, job.model.inputs).batch(0, 1)
    for share in (1, 0.8, 1.2):
        rate = share * row["max_rate"]
        found = p99_ms(lambda: session(feed), rate, Path(options.scratch.name))  # noqa: B023
        print(f"  LoadGen at {share} times that: {found:.1f} ms", flush=True)
