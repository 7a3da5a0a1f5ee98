"""The coordinator's handle on a worker process."""

import contextlib
import inspect
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

import psutil

from infer_bench.core import errors
from infer_bench.core.errors import InferBenchError, one_line
from infer_bench.core.serialization import dumps, from_plain

P = ParamSpec("P")
R = TypeVar("R")
Held = TypeVar("Held", covariant=True)

LONG_TASK_S = 3600.0  # exports, calibrations and builds
_LOG_TAIL_BYTES = 4000
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "DO_NOT_TRACK": "1",
}
# Each of these would change the precision or the thread count behind a cell's back.
OVERRIDES = (
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "DNNL_DEFAULT_FPMATH_MODE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "MKL_NUM_THREADS",
)


class WorkerFailure(InferBenchError):
    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


class WorkerDied(WorkerFailure):
    """The process ended without an answer."""


@dataclass(frozen=True)
class Pending(Generic[R]):
    """A task that was sent. A worker answers in order, so results are asked for in order."""

    worker: "Worker"
    number: int
    returns: type[R]

    def result(self, extra_s: float = 0.0) -> R:
        """Wait up to `extra_s` beyond the worker's limit. An earlier task's failure is raised."""
        return from_plain(self.returns, self.worker.receive(self.number, extra_s))


@dataclass
class Remote(Generic[Held]):
    """The instance that a worker holds. Its methods are tasks: `bench.call(Bench.turn, 0.1)`."""

    worker: "Worker"

    def call(
        self, method: Callable[Concatenate[Held, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self.send(method, *args, **kwargs).result()

    def send(
        self, method: Callable[Concatenate[Held, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[R]:
        arguments = _by_name(method, (None, *args), kwargs)
        del arguments["self"]
        return Pending(self.worker, self.worker.post(method.__name__, arguments), _returns(method))


class Worker:
    """A process that runs tasks: functions whose annotated arguments and result are plain data.

    `timeout_s` is how long it may stay silent over one task.
    """

    def __init__(
        self,
        pid: int,
        requests: IO[bytes],
        replies: IO[bytes],
        log: IO[bytes],
        wait: Callable[[], int],
        timeout_s: float,
    ) -> None:
        self.pid = self._launched = pid
        self.timeout_s = timeout_s
        self._sent = self._answered = 0
        self.on_progress: Callable[[str], None] = lambda text: None
        self._requests, self._log, self._wait = requests, log, wait
        self._exit_code: int | None = None
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(replies,), daemon=True).start()

    @classmethod
    def spawn(
        cls,
        python: str | None = None,
        threads: int | None = None,
        timeout_s: float = LONG_TASK_S,
        spins: bool = True,
        legacy: bool = False,
    ) -> "Worker":
        """A worker without `threads` is never timed, and so its idle threads never spin.

        A `legacy` one (see boot.py) is a worker's child, and is stopped and woken with it.
        """
        environment = {k: v for k, v in os.environ.items() if k not in OVERRIDES} | _ENVIRONMENT
        if threads:
            environment["OMP_NUM_THREADS"] = str(threads)
        if not (threads and spins):  # on a busy machine, spinning makes PyTorch ten times slower
            environment["OMP_WAIT_POLICY"] = "passive"
        command = [python or sys.executable, str(Path(__file__).with_name("boot.py"))]
        if legacy:
            command.append("--legacy")
            environment["LC_ALL"] = "C.UTF-8"  # or Python 3.6 may take file names for ASCII
        log = new_log()
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=not legacy,  # Ctrl-C is the coordinator's to handle
            )
        except OSError as error:
            raise WorkerFailure(f"cannot start {python or 'a worker'}: {error}", "") from error
        assert process.stdin and process.stdout
        return cls(process.pid, process.stdin, process.stdout, log, process.wait, timeout_s)

    @property
    def has_ended(self) -> bool:
        return self._exit_code is not None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.send(task, *args, **kwargs).result()

    def send(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Pending[R]:
        return Pending(self, self.post(path_of(task), _by_name(task, args, kwargs)), _returns(task))

    def create(self, kind: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Remote[R]:
        """Have the worker hold an instance. It does not wait: the next result raises a failure."""
        self.post(path_of(kind), _by_name(kind, args, kwargs))
        return Remote(self)

    def finish_tasks(self, extra_s: float = 0.0) -> None:
        self.receive(self._sent, extra_s)

    def post(self, task: str, arguments: Mapping[str, object]) -> int:
        """Write one request, and give its number. If the worker is dead, `receive` says why."""
        with contextlib.suppress(OSError):
            self._requests.write(dumps({"task": task, "arguments": arguments}).encode() + b"\n")
            self._requests.flush()
        self._sent += 1
        return self._sent

    def receive(self, number: int, extra_s: float) -> object:
        """The result of request `number`, as JSON values."""
        assert self._answered < number, "results are asked for once, and in order"
        while True:
            reply = json.loads(self._next_line(self.timeout_s + extra_s))
            if "pid" in reply:
                self._track_child(reply["pid"])
            if "progress" in reply:
                if reply["progress"]:
                    self.on_progress(reply["progress"])
                continue
            self._answered += 1
            if "error" in reply:
                foreseen = getattr(errors, reply["error"], None)
                raise foreseen(reply["message"]) if foreseen else self._failure(reply["message"])
            if self._answered == number:
                return reply["result"]

    def rest(self) -> None:
        """Return once the worker uses no CPU. Thread pools spin for a while after a call."""
        if sys.platform == "linux":
            self._signal(signal.SIGSTOP)
            return
        # Elsewhere a frozen worker would outlive a killed coordinator, so let it fall asleep.
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            for _ in range(20):
                if not process.cpu_percent(interval=0.03):
                    break

    def wake(self) -> None:
        if sys.platform == "linux":
            self._signal(signal.SIGCONT)

    def close(self) -> None:
        self._kill()
        with contextlib.suppress(OSError):
            self._requests.close()
        self._log.close()

    def _track_child(self, pid: int) -> None:
        """A venv's python.exe on Windows, like a wrapper script, runs Python as its child."""
        # One in a container has a number that means another process here.
        with contextlib.suppress(psutil.Error):
            if pid != self.pid and self.pid in (p.pid for p in psutil.Process(pid).parents()):
                self.pid = pid

    def _next_line(self, timeout_s: float) -> bytes:
        # After Ctrl-Z and `fg` the time is up, but the answer may be waiting to be read.
        for wait_s in (timeout_s, 0.2):
            with contextlib.suppress(queue.Empty):
                if line := self._inbox.get(timeout=wait_s):
                    return line
                self._inbox.put(line)  # for whoever asks next
                raise WorkerDied(self._exit_reason(), self._log_tail())
        self._kill()
        raise self._failure(
            f"timed out: no answer in {timeout_s:g} s. If it is only slow, raise --timeout"
        )

    def _read(self, replies: IO[bytes]) -> None:
        with replies:
            for line in replies:
                # A wrapper script may print before Python starts; a kill may cut a line short.
                if line.startswith(b'{"') and line.endswith(b"\n"):
                    self._inbox.put(line)
        self._inbox.put(b"")

    def _signal(self, number: int) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._launched, number)

    def _kill(self) -> int:
        if self._exit_code is None:
            if os.name == "posix":
                self._signal(signal.SIGKILL)
            for pid in {self.pid, self._launched}:
                with contextlib.suppress(psutil.Error):
                    psutil.Process(pid).kill()
            self._exit_code = self._wait()
        return self._exit_code

    def _exit_reason(self) -> str:
        time.sleep(0.2)  # the channel closes a moment before the exit status is set
        code = self._kill()
        if code == -9:
            return "the worker was killed (SIGKILL), perhaps for memory. Try a smaller --batch"
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        last_line = self._log_tail().strip().splitlines()[-1:]
        return ": ".join([f"the worker {how}", *map(one_line, last_line)])

    def _failure(self, message: str) -> WorkerFailure:
        return WorkerFailure(message, self._log_tail())

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


def new_log() -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="infer-bench-")


def path_of(task: Callable[..., object]) -> str:
    """The `module:name` by which another process finds a function or a class."""
    return f"{task.__module__}:{task.__qualname__}"


def _by_name(
    task: Callable[..., object], args: tuple[object, ...], kwargs: Mapping[str, object]
) -> dict[str, object]:
    return dict(inspect.signature(task).bind(*args, **kwargs).arguments)


@cache
def _returns(task: Callable[..., object]) -> type:
    return get_type_hints(task)["return"]
