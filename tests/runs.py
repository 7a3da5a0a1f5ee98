"""Runs written record by record, with times and outputs that the test chooses."""

import json

from infer_bench.core import records
from infer_bench.core.cell import Cell
from infer_bench.core.drift import Answers, Drift, OutputDrift
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.machine import Machine
from infer_bench.core.manifest import Input, Manifest, Output
from infer_bench.core.precision import Precision
from infer_bench.core.records import Costs, Prepared, Turn
from infer_bench.store.run import Run

MACHINE = Machine("box", "Linux", "x86_64", "A CPU", ("sse2",), 2, 2, 8000, "3.11.0")
MANIFEST = Manifest(
    (Input("x", "float32", (4,)),), (Output("y", "classes", 10),), 40, 40, "the ONNX file"
)


def cell(engine, precision="fp32", model="net", batch=1):
    return Cell(model, engine, "cpu", Precision(precision), batch, 2)


def check(cell, snr_db=100.0, work=None, answers=None, cause=None):
    work = work or (Work("CPU", cell.precision, 40, "Gemm"),)
    drift = Drift(100, None, (OutputDrift("y", snr_db, 0.01),), answers or Answers(100, 100))
    costs, evidence = Costs(0.1, 2.0, 50.0, {}), Evidence("CPU", work, cause=cause)
    return records.Check(cell.id, cell.precision, "hash", 1.0, 1.0, costs, evidence, drift)


def block(index, *parts):
    """Each part maps a cell to its rounds, and a round is a list of times in ms."""

    def turn(times):
        return Turn([round(ms * 1e6) for ms in times], round(sum(times) * 1e6), 1)

    stored = [{c.id: records.Process([*map(turn, part[c])]) for c in part} for part in parts]
    return records.Block(next(iter(parts[0])).group, index, stored, 1.0)


def write(folder, cells, blocks, checks=(), quota=None, request=None, machine=MACHINE):
    run = Run.create(folder, request or {}, machine)
    run.append(records.Plan(tuple(cells), {}))
    data = Prepared("user", 100, 0)
    run.append(
        records.ModelRecord(cells[0].model_key, "hash", MANIFEST, "torch fp32", data, "hash")
    )
    for record in (*map(check, cells), *checks, *blocks):
        run.append(record)
    counts = {c.group: quota or sum(b.contest == c.group for b in blocks) for c in cells}
    run.append(records.Quota(counts))
    return run


def as_format_1(run, **machine):
    """The same run under the earlier number, with these fields in its machine's description."""
    file = run.folder / "run.json"
    header = json.loads(file.read_text())
    file.write_text(json.dumps(header | {"format": 1, "machine": header["machine"] | machine}))
    file = run.folder / "records.jsonl"
    if file.exists():
        file.write_text(file.read_text().replace(',"format":2', ""))
    return Run(run.folder)


def steady(times_ms, blocks=5, wobble=0.002):
    """Blocks in which each cell takes its time, give or take a little."""
    return [
        block(
            index,
            {
                each: [[ms * (1 + wobble * ((index + n) % 3 - 1))] * 3] * 2
                for n, (each, ms) in enumerate(times_ms.items())
            },
        )
        for index in range(blocks)
    ]
