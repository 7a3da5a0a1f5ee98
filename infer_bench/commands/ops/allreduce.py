"""The launcher of `--suite allreduce`: all ranks on this machine, or one of those of torchrun."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from infer_bench.commands.ops.allreduce_rank import BACKENDS, Place, Reduced
from infer_bench.commands.ops.building import model_record
from infer_bench.commands.ops.cases.case import Case
from infer_bench.commands.ops.cases.suites import ALLREDUCE, Selection
from infer_bench.commands.ops.planning import operator
from infer_bench.commands.ops.rates import SKIPPED
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.steps import STEP_S, Steps
from infer_bench.config.request import Request
from infer_bench.core.cell import Cell, device_kind
from infer_bench.core.errors import InferBenchError, Unsupported, UsageError
from infer_bench.core.evidence import Runtime
from infer_bench.core.records import Block, Check, Costs, Operator, Process
from infer_bench.measure.fork_server import fork_worker
from infer_bench.reporting.text import megabytes
from infer_bench.store.run import Run
from infer_bench.system import machine
from infer_bench.workers.worker import Worker

_MOST_USUAL_RANKS = 4
_BYTES_A_FLOAT, _RANK_MB = 16, 100  # with the copies that the check makes


@dataclass(frozen=True)
class Launched:
    """This process's place among those that torchrun started."""

    rank: int
    ranks: int
    local_rank: int


def launched(selection: Selection) -> Launched | None:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    if "MASTER_ADDR" not in os.environ or not all(os.getenv(n, "").isdecimal() for n in names):
        return None
    place = Launched(*(int(os.environ[name]) for name in names))
    if place.ranks == 1:
        return None
    if selection.suites != (ALLREDUCE,) or selection.ranks:
        raise UsageError("under torchrun, give --suite allreduce alone, and no --ranks")
    return place


def follow(request: Request, cases: Sequence[Case], blocks: int, place: Launched) -> None:
    """All that a rank after the first does. The first keeps the run."""
    for kind in _kinds(request):
        with _Launcher(kind, request.timeout_s or STEP_S) as launcher:
            launcher.probe()
            for block in range(blocks):
                list(launcher.block(cases, [_own_place(launcher, block, place)]))


class AllReduces:
    def __init__(
        self, context: Context, run: Run, cases: Sequence[Case], selection: Selection
    ) -> None:
        self._context, self._run, self._steps = context, run, Steps(context, run)
        self._launched, self._asked = launched(selection), selection.ranks
        self._launchers: dict[str, _Launcher] = {}
        self._cells: dict[Cell, Case] = {}
        self._ranks: dict[str, int] = {}
        self._refusals: dict[str, Unsupported] = {}
        self.runtimes: dict[str, Runtime] = {}
        for kind in _kinds(context.request) if cases else ():
            self._launchers[kind] = _Launcher(kind, context.request.timeout_s or STEP_S)
            try:
                self.runtimes[f"{BACKENDS[kind]} {kind}"] = found = self._launchers[kind].probe()
                self._ranks[kind] = self._count_ranks(kind, found.details["gpus"])
            except Unsupported as error:
                self._refusals[kind] = error
            for case in cases:
                shape = f"{case.size}:ranks={self._ranks.get(kind, self._asked or 2)}"
                self._cells[Cell(ALLREDUCE, BACKENDS[kind], kind, "fp32", 1, 1, shape=shape)] = case

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells)

    @property
    def operators(self) -> list[Operator]:
        return [
            replace(operator(cell, ALLREDUCE, case), ranks=self._ranks.get(cell.device))
            for cell, case in self._cells.items()
        ]

    def measure(self, scratch: Path, blocks: int) -> None:
        for kind, launcher in self._launchers.items():
            cells = [cell for cell in self._cells if cell.device == kind]
            with launcher, self._steps.isolate_failures(*cells):
                if kind in self._refusals:
                    raise self._refusals[kind]
                cells = [cell for cell in cells if self._fits(cell)]
                for block in range(blocks if cells else 0):
                    self._context.progress.step(f"timing allreduce: block {block + 1} of {blocks}")
                    places = self._places(launcher, block, scratch / f"{kind}-{block}")
                    results = launcher.block([self._cells[c] for c in cells], places)
                    for cell, (reduced, wall_s) in zip(cells, results, strict=True):
                        self._keep(cell, block, reduced, launcher.join_s, wall_s)

    def _count_ranks(self, kind: str, gpus: int) -> int:
        if self._launched:
            return self._launched.ranks
        if kind == "cpu":
            usual = min(max(self._context.machine.default_threads, 2), _MOST_USUAL_RANKS)
            return self._asked or usual
        if (self._asked or 2) > gpus:
            raise Unsupported(
                f"NCCL needs a GPU for each of {self._asked or 2} ranks, and finds {gpus}. "
                "Use --device cpu, or several machines under torchrun"
            )
        return self._asked or gpus

    def _fits(self, cell: Cell) -> bool:
        """Under torchrun the ranks must agree on the sizes, so none is left out."""
        rank_mb = _RANK_MB + _BYTES_A_FLOAT * int(self._cells[cell].size) / 1e6
        needed_mb, free_mb = self._ranks[cell.device] * rank_mb, machine.free_memory_mb()
        if self._launched or needed_mb <= free_mb:
            return True
        reason = (
            f"{SKIPPED} for memory: it needs about {megabytes(needed_mb)}, and "
            f"{megabytes(free_mb)} is free. Give a smaller --size, or fewer --ranks"
        )
        self._steps.fail(cell, Unsupported(reason))
        return False

    def _places(self, launcher: "_Launcher", block: int, meeting: Path) -> list[Place]:
        if self._launched:
            return [_own_place(launcher, block, self._launched)]
        ranks = self._ranks[launcher.kind]
        return [
            Place(rank, ranks, launcher.device(rank), block, meeting, launcher.limit_s)
            for rank in range(ranks)
        ]

    def _keep(self, cell: Cell, block: int, got: Reduced, join_s: float, wall_s: float) -> None:
        run = self._run
        if cell.model_key not in run.models:
            run.append(model_record(cell, self._cells[cell], "exact sums"))
        if not block or got.drift.fault:
            costs = Costs(join_s, got.first_call_ms, None, {"ranks": self._ranks[cell.device]})
            run.append(Check(cell.id, "fp32", "", 0, 0, costs, got.evidence, got.drift))
        run.append(Block(cell.group, block, [{cell.id: Process([got.turn])}], wall_s))


class _Launcher(contextlib.AbstractContextManager):
    """Starts fresh ranks for each block: on Linux, by forking a process that imported PyTorch."""

    def __init__(self, kind: str, limit_s: float) -> None:
        self.kind, self.limit_s, self.join_s = kind, limit_s, 0.0
        self._parent = Worker.spawn(threads=1)

    def __exit__(self, *exception: object) -> None:
        self._parent.close()

    def device(self, local_rank: int) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{local_rank}"

    def probe(self) -> Runtime:
        with contextlib.suppress(InferBenchError):  # the probe then says why
            self._parent.call("workers.fork:preload", None, self.limit_s, imports=["torch"])
        with self._start() as worker:
            return worker.call(
                "commands.ops.allreduce_rank:probe", Runtime, self.limit_s, kind=self.kind
            )

    def block(
        self, cases: Sequence[Case], places: Sequence[Place]
    ) -> Iterator[tuple[Reduced, float]]:
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(self._start()) for _ in places]
            start = monotonic()
            for worker, place in zip(workers, places, strict=True):
                worker.send("commands.ops.allreduce_rank:Rank", place=place)
            for worker in workers:
                worker.receive(None, self.limit_s)
            self.join_s = monotonic() - start
            for case in cases:
                start = monotonic()
                yield (
                    self._all(workers, "reduce", Reduced, floats=int(case.size)),
                    monotonic() - start,
                )
            self._all(workers, "leave", None)

    def _all(self, workers: Sequence[Worker], task: str, returns: Any, **arguments: int) -> Any:
        for worker in workers:
            worker.send(task, **arguments)
        answers = [worker.receive(returns, self.limit_s) for worker in workers]
        return answers[0]

    def _start(self) -> Worker:
        can_fork = sys.platform == "linux"
        return fork_worker(self._parent, lambda: None) if can_fork else Worker.spawn(threads=1)


def _kinds(request: Request) -> list[str]:
    asked = dict.fromkeys(map(device_kind, request.devices))
    return [kind for kind in asked if kind in BACKENDS] or ["cpu"]


def _own_place(launcher: _Launcher, block: int, place: Launched) -> Place:
    device = launcher.device(place.local_rank)
    return Place(place.rank, place.ranks, device, block, None, launcher.limit_s)
