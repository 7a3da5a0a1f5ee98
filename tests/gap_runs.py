"""Runs of `ops` and sweeps whose times follow a law that the test chooses."""

from dataclasses import replace

import numpy as np

from infer_bench.commands.ops.cases import suites
from infer_bench.commands.ops.cases.case import PEAK, Case
from infer_bench.commands.ops.planning import operator
from infer_bench.commands.report.runs import read
from infer_bench.core import records
from infer_bench.core.cell import Cell, rival_groups
from infer_bench.core.evidence import Runtime
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared
from infer_bench.store.run import Run
from tests import runs

OFF = "torch:mkldnn=off"
MANIFEST = replace(runs.MANIFEST, parameters=999_996, macs=2_000_000)


def write(folder, times_ms, cases=None, blocks=6, noise=0.003, drift=0.0, seed=0, **more):
    """`cases` gives each operator cell its suite and case. Drift hits whole blocks."""
    cases, random = cases or {}, np.random.default_rng(seed)
    command, machine = "ops" if cases else "sweep", more.get("machine", runs.MACHINE)
    run = Run.create(folder, more.get("request", {}), machine, command)
    runtime = Runtime("1.0", details=more.get("details", {}))
    run.append(records.Plan(tuple(times_ms), {cell.runtime: runtime for cell in times_ms}))
    for key in {cell.model_key for cell in times_ms}:
        data = Prepared("user", 100, 0)
        run.append(records.ModelRecord(key, "hash", MANIFEST, "torch fp32", data, "hash"))
    if cases:
        run.append(records.Operators(tuple(operator(cell, *case) for cell, case in cases.items())))
    for cell in times_ms:
        check = runs.check(cell, -5.0 if cell in more.get("wrong", ()) else 100.0)
        switch = {"torch": {"mkldnn": "on"}, OFF: {"mkldnn": "off"}}.get(cell.engine, {})
        run.append(replace(check, costs=replace(check.costs, settings=switch)))
    for index in range(blocks):
        pace = random.lognormal(0, drift)
        for rivals in rival_groups(times_ms).values():
            part = {c: [[times_ms[c] * pace * random.lognormal(0, noise)] * 3] * 2 for c in rivals}
            run.append(runs.block(index, part))
    run.append(records.Quota(dict.fromkeys(rival_groups(times_ms), blocks)))
    return read(run)


def case_cell(case, engine="torch", threads=2, device="cpu"):
    return Cell(
        case.name, engine, device, Precision.FP32, case.shape.batch, threads, shape=case.size
    )


def machine(folder, core=1, cap=1, threads=4, off=False, built=True, build=1, **more):
    """oneDNN halves the model's time, and gains 1.6 on the probe. `cap` slows its kernels alone."""
    engine = more.pop("engine", "torch")
    engines = [engine] if engine != "torch" else [OFF, "torch"] if off else ["torch", OFF]
    times, cases = {}, {}
    for name in engines:
        on = built and name != OFF
        for count in dict.fromkeys((threads, 1)):
            scaled = count ** (0.9 if on or not built else 0.7)
            ms = core * build * (40 * cap if on else 80) / scaled
            times[Cell("net", name, "cpu", Precision.FP32, 1, count)] = ms
    for name in engines:
        cell = case_cell(suites.VECTOR_PROBE, name, 1)
        times[cell] = core * (5 * cap if built and name != OFF else 8)
        cases[cell] = ("machine", suites.VECTOR_PROBE)
    scalar = case_cell(suites.SCALAR_PROBE, "numpy", 1)
    times[scalar], cases[scalar] = 2 * core, ("machine", suites.SCALAR_PROBE)
    details = {"runtime": engine, "builds": ["MKL-DNN v3"] if built else []}
    details["environment"] = {"ONEDNN_MAX_CPU_ISA": "SSE41"} if cap != 1 else {}
    return write(folder, times, cases, request={"suite": ["gap"]}, details=details, **more)


def operators(folder, **more):
    """Roofs of 100 GFLOP/s and 10 GB/s, and a product at 50% of the one and 80% of the other."""
    times = {
        ("machine", Case("gemm", "1000x1000x1000", PEAK)): 20,
        ("machine", Case("memory", "25000000", "read")): 10,
        ("gemm", Case("gemm", "600x600x600")): 8.64,
        ("gemm", Case("gemm", "1000x1x1000")): 0.501,
    }
    cases = {case_cell(case): (suite, case) for suite, case in times}
    return write(folder, {cell: times[key] for cell, key in cases.items()}, cases, noise=0, **more)
