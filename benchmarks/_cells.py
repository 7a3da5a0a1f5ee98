"""What the experiments share: their flags, and the harness's own workers to time beside a peer."""

import argparse
import contextlib
import io
import math
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import infer_bench
from infer_bench.analysis.intervals import across_blocks
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import building, planning
from infer_bench.commands.sweep.context import working_on
from infer_bench.config.request import normalise
from infer_bench.core.records import TRIM, Turn
from infer_bench.data.spec import EVALUATION
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.schedule import TURN_S
from infer_bench.measure.timing import WarmUp
from infer_bench.workers.worker import Worker

SMALL_MODEL = "torchvision:squeezenet1_1"
_LIMIT_S = 300


def options(about: str, trials: int, cases: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--workdir", type=Path, help="a cache to reuse (default: a new one)")
    parser.add_argument("--trials", type=int, default=trials)
    if cases:
        parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parsed = parser.parse_args()
    parsed.scratch = tempfile.TemporaryDirectory()
    parsed.workdir = parsed.workdir or Path(parsed.scratch.name)
    return parsed


def quietly() -> contextlib.AbstractContextManager[Any]:
    return contextlib.redirect_stderr(io.StringIO())


def sweep(workdir: Path, model: object, **flags: Any) -> list[dict[str, Any]]:
    with quietly(), tempfile.TemporaryDirectory() as out:
        return infer_bench.sweep(model, workdir=workdir, **{"out": out} | flags)


def entrants(workdir: Path, model: object, **flags: Any) -> list[BuiltCell]:
    request = parse(normalise({"model": model, "workdir": workdir, "batch": 1, **flags}))
    with quietly(), working_on(request) as context:
        return [
            BuiltCell(
                each.cell,
                each.engine_target.engine,
                building.build(context, each),
                each.artifacts.inputs(EVALUATION).folder,
                _LIMIT_S,
            )
            for each in planning.plan(context, ["fp32"])[0]
        ]


@contextlib.contextmanager
def seated(entrant: BuiltCell) -> Iterator[Worker]:
    """A fresh worker that is warm, and at rest."""
    with Worker.spawn(entrant.engine.python, entrant.cell.threads) as worker:
        entrant.attach(worker)
        worker.receive(None, _LIMIT_S)
        worker.call("load", None, _LIMIT_S)
        worker.call("warm_up", WarmUp, _LIMIT_S)
        worker.rest()
        yield worker


def turns(worker: Worker, seconds: float, turn_s: float = TURN_S) -> list[Turn]:
    """Turns as a sweep takes them, until `seconds` have been timed."""
    taken: list[Turn] = []
    while sum(turn.wall_ns for turn in taken) < seconds * 1e9:
        worker.wake()
        taken.append(worker.call("turn", Turn, _LIMIT_S, seconds=turn_s))
        worker.rest()
    return taken


def p50_ms(taken: list[Turn]) -> float:
    return statistics.median(ns for turn in taken for ns in turn.samples_ns) / 1e6


def ratio(ratios: list[float]) -> str:
    """One ratio for each pair of processes."""
    found = across_blocks([math.log(each) for each in ratios], trim=TRIM)
    return f"{found.value:.3f}" + (f" ({found.low:.3f} to {found.high:.3f})" if found.low else "")
