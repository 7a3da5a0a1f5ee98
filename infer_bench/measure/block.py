"""One block: a fresh process for each rival, taking short turns in shuffled rounds."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence

from infer_bench.errors import InferBenchError, StorageError
from infer_bench.measure.entrant import Entrant
from infer_bench.measure.nursery import Nursery, ParentLost
from infer_bench.measure.schedule import TURN_S, rounds_for
from infer_bench.measure.timing import Turn, WarmUp
from infer_bench.measure.worker import Worker
from infer_bench.spec import Cell
from infer_bench.store.records import Part, Process

OnFailure = Callable[[Cell, InferBenchError], None]


def time_together(
    entrants: Sequence[Entrant],
    nursery: Nursery,
    shuffler: random.Random,
    cores: int,
    on_failure: OnFailure,
) -> Part:
    """A rival that fails is dropped, and the others go on. May raise ParentLost, once."""
    nursery.expect(entrants)
    was_lost = nursery.lost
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
            if nursery.lost and not was_lost:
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
                workers[key] = _start(rivals[key], nursery)
            for key in wave:
                with awake(key) as (worker, timeout_s):
                    for _ in ("seat", "load"):
                        worker.receive(None, timeout_s)
        warm: dict[str, WarmUp] = {}
        for key in shuffled():
            with awake(key) as (worker, timeout_s):
                warm[key] = worker.call("warm_up", WarmUp, timeout_s)
        part = {key: Process([], warm[key].settled) for key in workers}
        for _ in range(rounds_for([warm[key].call_s for key in workers])):
            for key in shuffled():
                with awake(key) as (worker, timeout_s):
                    part[key].turns.append(worker.call("turn", Turn, timeout_s, seconds=TURN_S))
        for key in shuffled():
            with awake(key) as (worker, timeout_s):
                part[key].device_ms.extend(worker.call("device_times", list[float], timeout_s))
        return {key: part[key] for key in rivals if key in workers}
    finally:
        for worker in workers.values():
            worker.close()


def _start(entrant: Entrant, nursery: Nursery) -> Worker:
    worker = nursery.start(entrant)
    entrant.seat(worker)
    worker.send("load")
    return worker
