"""A cell under its runtime's profiler, taking turns with its rival and with its plain twin."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench.core.records import Turn
from infer_bench.engines.kernels import Profile
from infer_bench.measure import timing
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer
from infer_bench.workers.worker import Worker

_ROUNDS, _TURN_S = 6, 0.005  # short, since every call leaves hundreds of events to read


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    turns: list[Turn]
    plain_turns: list[Turn]  # of the twin, in the same rounds


def profile_together(
    entrants: Sequence[BuiltCell], fork_server: ForkServer, shuffler: random.Random, scratch: Path
) -> list[Profiled]:
    """One block: two fresh processes for each cell, of which one is profiled."""
    fork_server.expect(entrants)
    seats = [(n, profiled) for n in range(len(entrants)) for profiled in (True, False)]
    workers: dict[tuple[int, bool], Worker] = {}
    turns: dict[tuple[int, bool], list[Turn]] = {seat: [] for seat in seats}

    def ask(seat: tuple[int, bool], task: str, returns: type | None, **arguments: float) -> Any:
        workers[seat].wake()
        answer = workers[seat].call(task, returns, entrants[seat[0]].timeout_s, **arguments)
        workers[seat].rest()
        return answer

    with contextlib.ExitStack() as stack:
        for seat in shuffler.sample(seats, len(seats)):
            entrant = entrants[seat[0]]
            workers[seat] = worker = stack.enter_context(fork_server.start(entrant))
            if seat[1]:
                entrant.attach_as(
                    worker, "commands.explain.profiled_bench:ProfiledBench", scratch=scratch
                )
            else:
                entrant.attach(worker)
            worker.receive(None, entrant.timeout_s)
            ask(seat, "load", None)
        for seat in seats:
            ask(seat, "warm_up", timing.WarmUp)
        for _ in range(_ROUNDS):
            for seat in shuffler.sample(seats, len(seats)):
                turns[seat].append(ask(seat, "turn", Turn, seconds=_TURN_S))
        return [
            Profiled(ask((n, True), "profile", Profile), turns[n, True], turns[n, False])
            for n in range(len(entrants))
        ]
