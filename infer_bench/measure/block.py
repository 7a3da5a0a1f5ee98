"""One block: a fresh process for each rival, taking short turns in shuffled rounds."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, StorageError
from infer_bench.core.records import Process
from infer_bench.measure import schedule
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.fork_server import ForkServer
from infer_bench.measure.gpu_monitor import GpuMonitor
from infer_bench.measure.system_load import LoadMonitor
from infer_bench.measure.timing import WarmUp
from infer_bench.measure.turns import Turns
from infer_bench.measure.yardstick import Reading, Yardstick
from infer_bench.workers.worker import Remote, Worker, WorkerFailure


class _ParentLost(Exception):
    """A parent died and took its workers along. No cell is to blame, so they are timed again."""


class BlockRunner(contextlib.AbstractContextManager["BlockRunner"]):
    """A cell that fails is reported and dropped, and the others go on."""

    def __init__(self, cores: int, on_failure: Callable[[Cell, InferBenchError], None]) -> None:
        self._cores, self._on_failure = cores, on_failure
        self._fork_server = ForkServer()
        self.gpus = GpuMonitor()
        self._failed: set[BuiltCell] = set()
        self._yardsticks: dict[int, Worker] = {}  # by their number of threads

    def __exit__(self, *exception: object) -> None:
        self._fork_server.close()
        self.gpus.close()
        for worker in self._yardsticks.values():
            worker.close()

    def renew(self) -> None:
        """Between two blocks of the same cells, so that they do not share an import's luck."""
        self._fork_server.renew()

    def start_worker(self, built: BuiltCell, beside: Sequence[BuiltCell]) -> Worker:
        """For work outside a block. The runtimes of `beside` are imported side by side."""
        if self._fork_server.lost:
            self._fork_server.renew()
        self._fork_server.expect(beside)
        return self._fork_server.start(built)

    def time_in_parts(
        self,
        needs_mb: Mapping[BuiltCell, Mapping[str, float]],
        baseline: BuiltCell,
        turns: Turns,
        shuffler: random.Random,
        monitor: LoadMonitor | None = None,
    ) -> list[dict[BuiltCell, Process]]:
        """As many together as fit in memory. `needs_mb` are as `GpuMonitor` gives them."""
        free_mb = self.gpus.free_mb({built.cell.device for built in needs_mb})
        parts = schedule.split_by_memory(needs_mb, baseline, free_mb)
        if not turns.paired:
            parts = [parts[0], *(part[1:] for part in parts[1:])]
        return [self.time_together(part, turns, shuffler, monitor) for part in parts]

    def time_together(
        self,
        cells: Sequence[BuiltCell],
        turns: Turns,
        shuffler: random.Random,
        monitor: LoadMonitor | None = None,
    ) -> dict[BuiltCell, Process]:
        while True:  # twice at most, since workers start without a parent once one is lost
            alive = [built for built in cells if built not in self._failed]
            yardstick = self._yardstick(cells[0].cell.threads) if turns.has_yardstick else None
            self._fork_server.expect(alive)
            block = _Block(self._fork_server, shuffler, self._fail, yardstick)
            with contextlib.closing(block), contextlib.suppress(_ParentLost):
                block.load(alive, self._cores)
                timed = block.time(turns, monitor)
                return {built: timed[built] for built in alive if built not in self._failed}

    def _yardstick(self, threads: int) -> Remote[Yardstick]:
        """Its worker serves every block, with new arrays for each."""
        if threads not in self._yardsticks or self._yardsticks[threads].has_ended:
            self._yardsticks[threads] = Worker.spawn(threads=threads)
        self._yardsticks[threads].wake()
        return self._yardsticks[threads].create(Yardstick, threads)

    def _fail(self, built: BuiltCell, error: InferBenchError) -> None:
        self._failed.add(built)
        self._on_failure(built.cell, error)


class _Block:
    """Workers that are in memory together, of which one at a time is awake."""

    def __init__(
        self,
        fork_server: ForkServer,
        shuffler: random.Random,
        on_failure: Callable[[BuiltCell, InferBenchError], None],
        yardstick: Remote[Yardstick] | None,
    ) -> None:
        self._fork_server, self._shuffler, self._on_failure = fork_server, shuffler, on_failure
        self._was_lost = fork_server.lost
        self._benches: dict[BuiltCell, Remote[Bench]] = {}
        self._yardstick = yardstick
        self._start = time.monotonic()

    def close(self) -> None:
        for bench in self._benches.values():
            bench.worker.close()

    def load(self, cells: Sequence[BuiltCell], cores: int) -> None:
        self._read_yardstick()  # which warms it up, and puts it to rest
        # Which process starts first decides, among other things, where its memory lies.
        order = self._shuffler.sample(cells, len(cells))
        for first in range(0, len(order), cores):
            wave = order[first : first + cores]  # nothing is timed yet, so they load side by side
            for built in wave:
                self._benches[built] = built.attach(self._fork_server.start(built))
                self._benches[built].send(Bench.load)
            for built in wave:
                with self._awake(built) as bench:
                    bench.worker.finish_tasks()

    def time(self, turns: Turns, monitor: LoadMonitor | None) -> dict[BuiltCell, Process]:
        warm: dict[BuiltCell, WarmUp] = {}
        for built in self._shuffled():
            with self._awake(built) as bench:
                warm[built] = bench.call(Bench.warm_up)
                self._fork_server.saw(built, warm[built].call_s)
        timed = {built: Process([], each.settled) for built, each in warm.items()}
        calls_s = {built: each.call_s for built, each in warm.items()}
        pids = [bench.worker.pid for bench in self._benches.values()]
        pids += [self._yardstick.worker.pid] if self._yardstick else []
        with monitor.beside(pids) if monitor else contextlib.nullcontext():
            for _ in range(turns.rounds(calls_s, time.monotonic() - self._start)):
                self._take_round(turns, timed, monitor)
            for built in self._shuffled():
                tail_s = schedule.tail_turn_s(calls_s[built], built.cell.rate, turns.p99_limit_ms)
                if tail_s:
                    with self._awake(built) as bench:
                        timed[built].turns.append(bench.send(Bench.turn, tail_s).result(tail_s))
        for built in self._shuffled():
            with self._awake(built) as bench:
                timed[built].device_ms.extend(turns.finish(built, bench))
        return timed

    def _take_round(
        self, turns: Turns, timed: Mapping[BuiltCell, Process], monitor: LoadMonitor | None
    ) -> None:
        reading = None
        for built in self._shuffled():
            if not reading or not reading.waited:  # on a crowded machine a reading takes long
                reading = self._read_yardstick()
            with self._awake(built) as bench:
                with monitor.during_a_turn(built.cell) if monitor else contextlib.nullcontext():
                    turn = turns.take(built, bench)
                if reading:
                    turn = replace(turn, yardstick_ns=reading.ns, yardstick_waited=reading.waited)
                timed[built].turns.append(turn)

    def _read_yardstick(self) -> Reading | None:
        if not self._yardstick:
            return None
        worker = self._yardstick.worker
        try:
            worker.wake()
            reading = self._yardstick.call(Yardstick.read)
            worker.rest()
        except WorkerFailure:  # killed, as for memory: the cells' times hold without it
            worker.close()
            self._yardstick = None
            return None
        return reading

    def _shuffled(self) -> list[BuiltCell]:
        return self._shuffler.sample(list(self._benches), len(self._benches))

    @contextlib.contextmanager
    def _awake(self, built: BuiltCell) -> Iterator[Remote[Bench]]:
        bench = self._benches[built]
        bench.worker.wake()
        try:
            yield bench
            bench.worker.rest()
        except StorageError:
            raise
        except InferBenchError as error:
            self._benches.pop(built).worker.close()
            if self._fork_server.lost and not self._was_lost:
                raise _ParentLost from error
            self._on_failure(built, error)
