"""The sharing of a runner's lanes among any number of calling threads."""

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

Lane = Callable[[Any], Any]
Work = Callable[[Lane, Any], Any]


class Lanes:
    """Each lane has a thread of its own, since runtimes hang GPU contexts and thread pools on it.

    With `any_thread`, a single lane needs none, and is lent to one caller at a time.
    """

    def __init__(self, open_runner: Callable[[], Any], count: int, any_thread: bool) -> None:
        self._open_runner, self.count = open_runner, count
        self._lock = threading.Lock()
        self._runners: list[Any] = []  # a forked process must not free its parent's
        self._lent: Lane | None = None
        if count == 1 and any_thread:
            self._runners.append(open_runner())
            self._lent = self.runner.lane()
        else:
            self._start()

    @property
    def runner(self) -> Any:
        return self._runners[-1]

    def map(self, work: Work, feeds: Sequence[Any]) -> list[Any]:
        """Call `work(lane, feed)` for each feed, on any free lane, which it has to itself."""
        if self._lent:
            with self._lock:
                return [work(self._lent, feed) for feed in feeds]
        jobs: list[Future[Any]] = [Future() for _ in feeds]
        with self._lock:
            if self._pid != os.getpid():  # a fork, as web servers make, leaves the threads behind
                self._start()
            for job, feed in zip(jobs, feeds, strict=True):
                self._jobs.put((job, work, feed))
        return [job.result() for job in jobs]

    def each(self, work: Work, feed: Any) -> list[Any]:
        """Call `work` once on every lane, all at the same time."""
        gathered = threading.Barrier(self.count)

        def together(lane: Lane, feed: Any) -> Any:
            gathered.wait()
            return work(lane, feed)

        return self.map(together, [feed] * self.count)

    def warm_up(self, feed: Any) -> None:
        """Call the lanes one after another, since a first call may compile and must run alone."""
        alone = threading.Lock()

        def call(lane: Lane, feed: Any) -> None:
            with alone, contextlib.suppress(Exception):  # it may refuse a made-up input
                lane(feed)

        self.each(call, feed)

    def _start(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threads: list[threading.Thread] = []
        weakref.finalize(self, _stop, self._jobs, threads)
        for number in range(self.count):
            opened: Future[Any] = Future()
            # A daemon, or Python would wait for it at exit before it told it to stop.
            arguments = (self.runner if number else None, self._open_runner, opened, self._jobs)
            threads.append(threading.Thread(target=_serve, args=arguments, daemon=True))
            threads[-1].start()
            self._runners.append(opened.result())
        self._pid = os.getpid()


def _serve(
    runner: Any,
    open_runner: Callable[[], Any],
    opened: "Future[Any]",
    jobs: "queue.SimpleQueue[Any]",
) -> None:
    """The first lane's thread makes the runner too."""
    try:
        runner = open_runner() if runner is None else runner
        lane = runner.lane()
    except BaseException as error:
        opened.set_exception(error)
        return
    opened.set_result(runner)
    while entry := jobs.get():
        job, work, feed = entry
        try:
            job.set_result(work(lane, feed))
        except BaseException as error:  # it is the caller's, and the lane goes on
            job.set_exception(error)
        del entry, job, work, feed


def _stop(jobs: "queue.SimpleQueue[Any]", threads: list[threading.Thread]) -> None:
    for _ in threads:
        jobs.put(None)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()
