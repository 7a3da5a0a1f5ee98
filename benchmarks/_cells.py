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
from infer_bench.config.request import normalise
from infer_bench.core.precision import Precision
from infer_bench.core.records import TRIM, Turn
from infer_bench.harness import building, planning
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.timing import TURN_S
from infer_bench.workers.worker import Remote

SMALL_MODEL = "torchvision:squeezenet1_1"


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


def built_cells(workdir: Path, model: object, **flags: Any) -> list[BuiltCell]:
    request = parse(normalise({"model": model, "workdir": workdir, "batch": 1, **flags}))
    with quietly(), working_on(request) as context:
        planned, _ = planning.plan(context, [Precision.FP32])
        return [building.build_cell(context, each) for each in planned]


@contextlib.contextmanager
def warm(built: BuiltCell) -> Iterator[Remote[Bench]]:
    """In a fresh worker, which is at rest."""
    with built.loaded() as bench:
        bench.call(Bench.warm_up)
        bench.worker.rest()
        yield bench


def turns(bench: Remote[Bench], seconds: float, turn_s: float = TURN_S) -> list[Turn]:
    """Turns as a sweep takes them, until `seconds` have been timed."""
    taken: list[Turn] = []
    while sum(turn.wall_ns for turn in taken) < seconds * 1e9:
        bench.worker.wake()
        taken.append(bench.call(Bench.turn, turn_s))
        bench.worker.rest()
    return taken


def p50_ms(taken: list[Turn]) -> float:
    return statistics.median(ns for turn in taken for ns in turn.samples_ns) / 1e6


def ratio(ratios: list[float]) -> str:
    """One ratio for each pair of processes."""
    found = across_blocks([math.log(each) for each in ratios], trim=TRIM)
    return f"{found.value:.3f}" + (f" ({found.low:.3f} to {found.high:.3f})" if found.low else "")
