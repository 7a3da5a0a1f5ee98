"""The coordinator's handle on a worker process."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import psutil

from infer_bench.core import errors
from infer_bench.core.errors import InferBenchError, one_line
from infer_bench.core.serialization import dumps, from_plain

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
    """A task crashed, hung or raised something unforeseen."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


class WorkerDied(WorkerFailure):
    """The process ended without an answer."""


class Worker:
    """Tasks are named `module:function`, relative to this package.

    Naming a class makes the worker hold an instance, whose methods are then tasks too.
    """

    def __init__(
        self,
        pid: int,
        requests: IO[bytes],
        replies: IO[bytes],
        log: IO[bytes],
        wait: Callable[[], int],
    ) -> None:
        self.pid = pid
        self.on_progress: Callable[[str], None] = lambda text: None
        self._requests, self._log, self._wait = requests, log, wait
        self._exit_code: int | None = None
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(replies,), daemon=True).start()

    @classmethod
    def spawn(cls, python: str | None = None, threads: int | None = None) -> "Worker":
        environment = {k: v for k, v in os.environ.items() if k not in OVERRIDES} | _ENVIRONMENT
        if threads:
            environment["OMP_NUM_THREADS"] = str(threads)
        else:  # never timed; on a busy machine spinning threads make PyTorch ten times slower
            environment["OMP_WAIT_POLICY"] = "passive"
        log = new_log()
        try:
            process = subprocess.Popen(
                [python or sys.executable, str(Path(__file__).with_name("boot.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C is the coordinator's to handle
            )
        except OSError as error:
            raise WorkerFailure(f"cannot start {python or 'a worker'}: {error}", "") from error
        assert process.stdin and process.stdout
        return cls(process.pid, process.stdin, process.stdout, log, process.wait)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, task: str, returns: Any, timeout_s: float, /, **arguments: Any) -> Any:
        self.send(task, **arguments)
        return self.receive(returns, timeout_s)

    def send(self, task: str, /, **arguments: Any) -> None:
        # If the worker is dead, `receive` says why.
        with contextlib.suppress(OSError):
            self._requests.write(dumps({"task": task, "arguments": arguments}).encode() + b"\n")
            self._requests.flush()

    def receive(self, returns: Any, timeout_s: float) -> Any:
        while True:
            try:
                line = self._next_line(timeout_s)
            except queue.Empty:
                self._kill()
                raise self._failure(
                    f"timed out: no answer in {timeout_s:g} s. If it is only slow, raise --timeout"
                ) from None
            if not line:
                self._inbox.put(line)  # for whoever asks next
                raise WorkerDied(self._cause_of_death(), self._log_tail())
            reply = json.loads(line)
            if "result" in reply:
                return from_plain(returns, reply["result"])
            if "error" in reply:
                foreseen = getattr(errors, reply["error"], None)
                raise foreseen(reply["message"]) if foreseen else self._failure(reply["message"])
            if reply["progress"]:
                self.on_progress(reply["progress"])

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

    def _next_line(self, timeout_s: float) -> bytes:
        with contextlib.suppress(queue.Empty):
            return self._inbox.get(timeout=timeout_s)
        # After Ctrl-Z and `fg` the time is up, but the answer may be waiting to be read.
        return self._inbox.get(timeout=0.2)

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
                os.killpg(self.pid, number)

    def _kill(self) -> int:
        if self._exit_code is None:
            if os.name == "posix":
                self._signal(signal.SIGKILL)
            with contextlib.suppress(psutil.Error):
                psutil.Process(self.pid).kill()
            self._exit_code = self._wait()
        return self._exit_code

    def _cause_of_death(self) -> str:
        time.sleep(0.2)  # the channel closes a moment before the exit status is set
        code = self._kill()
        if code == -9:
            return "the worker was killed (SIGKILL), perhaps for memory. Try a smaller --batch"
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        last_words = self._log_tail().strip().splitlines()[-1:]
        return ": ".join([f"the worker {how}", *map(one_line, last_words)])

    def _failure(self, message: str) -> WorkerFailure:
        return WorkerFailure(message, self._log_tail())

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


def new_log() -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="infer-bench-")
