"""One block: a fresh process for each rival, taking short turns in shuffled rounds."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence

from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, StorageError
from infer_bench.core.records import Part, Process, Turn
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer, ParentLost
from infer_bench.measure.schedule import PACED_ROUNDS, PACED_TURN_S, TURN_S, rounds_for, tail_turn_s
from infer_bench.measure.system_load import LoadMonitor
from infer_bench.measure.timing import WarmUp
from infer_bench.workers.worker import Worker

OnFailure = Callable[[Cell, InferBenchError], None]


def time_together(
    entrants: Sequence[BuiltCell],
    fork_server: ForkServer,
    shuffler: random.Random,
    cores: int,
    on_failure: OnFailure,
    watch: LoadMonitor | None = None,
) -> Part:
    """A rival that fails is dropped, and the others go on. May raise ParentLost, once."""
    fork_server.expect(entrants)
    was_lost = fork_server.lost
    rivals = {entrant.cell.id: entrant for entrant in entrants}
    workers: dict[str, Worker] = {}

    @contextlib.contextmanager
    def awake(key: str) -> Iterator[tuple[Worker, float]]:
        worker = workers[key]
        worker.wake()
        try:
            yield worker, rivals[key].timeout_s
            worker.rest()
        except StorageError:
            raise
        except InferBenchError as error:
            workers.pop(key).close()
            if fork_server.lost and not was_lost:
                raise ParentLost from error
            on_failure(rivals[key].cell, error)

    def shuffled() -> list[str]:
        return shuffler.sample(list(workers), len(workers))

    try:
        # Which process starts first decides, among other things, where its memory lies.
        order = shuffler.sample(list(rivals), len(rivals))
        for first in range(0, len(order), cores):
            wave = order[first : first + cores]  # nothing is timed yet, so they load side by side
            for key in wave:
                workers[key] = _start(rivals[key], fork_server)
            for key in wave:
                with awake(key) as (worker, timeout_s):
                    for _ in ("seat", "load"):
                        worker.receive(None, timeout_s)
        warm: dict[str, WarmUp] = {}
        for key in shuffled():
            with awake(key) as (worker, timeout_s):
                warm[key] = worker.call("warm_up", WarmUp, timeout_s)
                fork_server.saw(rivals[key], warm[key].call_s)
        part = {key: Process([], warm[key].settled) for key in workers}
        pids = [worker.pid for worker in workers.values()]
        with watch.beside(pids) if watch else contextlib.nullcontext():
            for _ in range(_rounds(entrants, [warm[key].call_s for key in workers])):
                for key in shuffled():
                    with awake(key) as (worker, _):
                        part[key].turns.append(_turn(worker, rivals[key]))
            for key in shuffled():
                each = rivals[key]
                if seconds := tail_turn_s(warm[key].call_s, each.cell.rate, each.p99_limit_ms):
                    with awake(key) as (worker, timeout_s):
                        tail = worker.call("turn", Turn, timeout_s + seconds, seconds=seconds)
                        part[key].turns.append(tail)
        for key in shuffled():
            with awake(key) as (worker, timeout_s):
                part[key].device_ms.extend(worker.call("device_times", list[float], timeout_s))
        return {key: part[key] for key in rivals if key in workers}
    finally:
        for worker in workers.values():
            worker.close()


def _rounds(entrants: Sequence[BuiltCell], calls_s: list[float]) -> int:
    if any(entrant.trial for entrant in entrants):
        return 1  # a queue that is emptied halfway never grows as it would in service
    return PACED_ROUNDS if any(entrant.cell.rate for entrant in entrants) else rounds_for(calls_s)


def _turn(worker: Worker, entrant: BuiltCell) -> Turn:
    if trial := entrant.trial:
        limit_s = entrant.timeout_s + 2 * trial.requests / trial.rate
        return worker.call("trial", Turn, limit_s, trial=trial)
    seconds = PACED_TURN_S if entrant.cell.rate else TURN_S
    return worker.call("turn", Turn, entrant.timeout_s, seconds=seconds)


def _start(entrant: BuiltCell, fork_server: ForkServer) -> Worker:
    worker = fork_server.start(entrant)
    entrant.attach(worker)
    worker.send("load")
    return worker
