"""Runs of many cells and every status, with made-up times, for the report's tests and benchmark."""

import itertools
from dataclasses import replace

import numpy as np

from infer_bench.core import records
from infer_bench.core.cell import Cell, Status, rival_groups
from infer_bench.core.drift import Answers
from infer_bench.core.evidence import Runtime, Work
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared, Turn
from infer_bench.store.run import Run
from tests import runs

ENGINES = ("torch", "torch-compile", "ort", "ort-dnnl", "openvino")


def grid(models=("net",), engines=ENGINES, batches=(1,), threads=(2,), **more):
    axes = itertools.product(models, batches, threads, engines, (Precision.FP32, Precision.INT8))
    return [Cell(m, e, "cpu", p, b, t, **more) for m, b, t, e, p in axes]


def five_hundred():
    return grid([f"model{n}" for n in range(5)], ENGINES, (1, 2, 4, 8, 32), (1, 4))


def write(folder, cells, blocks=4, rounds=2, calls=10, statuses=None, untrained=(), **header):
    """`statuses` is by cell. Later engines are faster, and INT8 is faster and less accurate."""
    run = Run.create(folder, header.get("request", {}), header.get("machine", runs.MACHINE))
    random, statuses = np.random.default_rng(0), statuses or {}
    engines = list(dict.fromkeys(cell.engine for cell in cells))
    run.append(records.Plan(tuple(cells), {cell.runtime: Runtime("1.0") for cell in cells}))
    for key, model in {cell.model_key: cell.model for cell in cells}.items():
        manifest = replace(runs.MANIFEST, weights="untrained" if model in untrained else "given")
        data = Prepared("user", 100, 0)
        run.append(records.ModelRecord(key, "hash", manifest, "torch fp32", data, "hash"))
    for cell in cells:
        run.append(_check(cell, statuses.get(cell, "ok"), engines.index(cell.engine)))

    def process(cell):
        ms = 20 * cell.batch**0.9 / cell.threads**0.7 / 1.3 ** engines.index(cell.engine)
        ms *= random.lognormal(0, 0.02) * (0.45 if cell.precision == "int8" else 1)
        times = (1e6 * ms * (0.9 + random.lognormal(-2.3, 0.6, (rounds, calls)))).astype(int)
        missed = (times > 1e9 / (cell.rate or 1e-9)).sum(1).tolist()
        turns = zip(times.tolist(), missed, strict=True)
        return records.Process([Turn(t, sum(t), sum(t), cell.rate, late) for t, late in turns])

    timed = rival_groups(c for c in cells if statuses.get(c) not in ("failed", "unsupported"))
    for index, (group, rivals) in itertools.product(range(blocks), timed.items()):
        run.append(records.Block(group, index, [{c.id: process(c) for c in rivals}], 1.0))
    run.append(records.Quota(dict.fromkeys(timed, blocks)))
    return run


def hold(run, cell, seconds=30):
    """It warms, and is throttled for the last third."""
    for at in range(seconds):
        hot = at >= seconds * 2 / 3
        sensors = {"temperature_c": 50.0 + at, "cpu_clock_mhz": 1200.0 if hot else 2000.0}
        sensors["throttled"] = "heat" if hot else "no"
        ms = 15.0 if hot else 10.0
        run.append(records.Window(cell.id, at, 1.0, 100, ms, 2 * ms, 1000 / ms, sensors))


def _check(cell, status, rank):
    if status in ("failed", "unsupported"):
        return records.Failure(cell.id, Status(status), f"{cell.engine} could not run it")
    lost = rank if cell.precision == "int8" else 0
    answers = Answers(
        100, 100 - lost, labelled=100, both_right=80 - lost, only_reference_right=lost
    )
    work = (Work("CPU", "fp32", 40, "Gemm"),) if status == "fallback" else None
    return runs.check(cell, -5.0 if status == "wrong" else 100.0, work, answers)
