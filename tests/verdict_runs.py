"""Runs whose cells have the speed, accuracy and evidence that a test picks, or that a seed does."""

from dataclasses import dataclass, replace

import numpy as np

from infer_bench.core import records
from infer_bench.core.cell import Cell, rival_groups
from infer_bench.core.drift import Answers
from infer_bench.core.evidence import Work
from infer_bench.core.manifest import Input, Preprocess
from infer_bench.core.records import Metric, Prepared
from infer_bench.harness import results
from infer_bench.store.run import Run
from tests import runs

# A model of pictures that does not say how they are prepared.
GUESSED = {
    "inputs": (Input("x", "float32", (3, 8, 8)),),
    "preprocess": Preprocess(),
    "preprocess_assumed": True,
}


@dataclass(frozen=True)
class Made:
    cell: Cell
    ms: float
    snr_db: float = 130
    lost: int = 0
    gained: int = 0
    right: float = 0.8  # the reference's top-1
    items: int = 1000
    ran: str | None = None  # the precision that its runtime reports, if not the cell's
    metric: Metric | None = None


def made(name, ms, model="net.onnx", batch=1, variant=None, **more):
    """`name` is an engine and a precision."""
    cell = replace(runs.cell(*name.split(), model=model, batch=batch), model_variant=variant)
    usual = {"snr_db": 30} if cell.precision == "int8" else {}
    return Made(cell, ms, **usual | more)


def write(
    folder,
    cells,
    blocks=5,
    noise=0.002,
    seed=0,
    checked_on="user",
    calibrated_on="user",
    labelled=True,
    request=None,
    command="sweep",
    **manifest,
):
    """Each process is off by `noise`, and each round by a load that all rivals share."""
    random, by_cell = np.random.default_rng(seed), {each.cell: each for each in cells}
    run = Run.create(folder, request or {}, runs.MACHINE, command)
    run.append(records.Plan(tuple(by_cell), {}))
    for key, each in {each.cell.model_key: each for each in cells}.items():
        data = Prepared(checked_on, each.items, each.items if labelled else 0)
        model, calibration = replace(runs.MANIFEST, **manifest), Prepared(calibrated_on, 64, 0)
        run.append(records.ModelRecord(key, "h", model, "ort unoptimised", data, "h", calibration))
    for each in cells:
        run.append(_check(each, labelled))
    groups = rival_groups(by_cell)
    for index in range(blocks):
        loads = random.lognormal(0, noise, 3)
        for rivals in groups.values():
            times = {cell: by_cell[cell].ms * random.lognormal(0, noise) * loads for cell in rivals}
            jittered = {c: ms * random.lognormal(0, noise, 3) for c, ms in times.items()}
            run.append(runs.block(index, {c: ms[:, None].tolist() for c, ms in jittered.items()}))
    run.append(records.Quota(dict.fromkeys(groups, blocks)))
    return run


def judge(run, **flags):
    return results.read(run, {flag.replace("_", "-"): str(v) for flag, v in flags.items()})


def drawn(folder, seed):
    """One to three models, with near ties, wide intervals, losses and limits in any mixture."""
    random, cells = np.random.default_rng(seed), []

    def pick(*options):
        return options[random.integers(len(options))]

    for model in range(pick(1, 1, 2, 3)):
        right, usual_ms = pick(0.65, 0.85, 0.95), pick(10, 10.3, 30)
        for batch in pick((1,), (1,), (1, 8)):
            for name in ("a fp32", "a int8", "b fp32", "b int8")[: pick(2, 3, 4)]:
                ms = usual_ms * pick(1, 1.01, 0.96, 0.9, 0.4) * batch ** pick(0.98, 1)
                each = made(name, ms, f"m{model}.onnx", batch, right=right)
                if "int8" in name:
                    lost, gained = pick((0, 0), (2, 7), (10, 10), (45, 5))
                    each = replace(each, snr_db=pick(13, 30), lost=lost, gained=gained)
                cells.append(replace(each, ran=pick(*[None] * 7, "unknown", "fp32")))
    origin = pick("user", "user", "user", "sample photos")
    run = write(folder, cells, pick(2, 4, 9), pick(0.003, 0.03, 0.3), seed, origin, origin)
    limits = pick({}, {}, {"max_top1_drop": "0.1pt"}, {"min_agreement": 1}, {"min_top1": "80%"})
    return judge(run, objective=pick("latency", "latency", "throughput"), **limits)


def _check(each, labelled):
    items, agreed = each.items, each.items - each.lost - each.gained
    both = round(each.right * items) - each.lost
    answers = Answers(items, agreed, *((items, both, each.gained, each.lost) if labelled else ()))
    work = (Work("CPU", each.ran, 40, "Gemm"),) if each.ran else None
    check = runs.check(each.cell, each.snr_db, work, answers)
    return replace(check, drift=replace(check.drift, evaluated=items), metric=each.metric)
