"""The worker's side of the conversation: one JSON request a line, one JSON reply a line.

Runs on Python 3.6.
"""

import ctypes
import errno
import importlib
import inspect
import json
import os
import signal
import sys
import threading
import time
import traceback
from functools import reduce
from typing import Any, NoReturn, TextIO, get_type_hints

from infer_bench.core.errors import InferBenchError, NotBuilt, StorageError, one_line

_IS_LEGACY = "--legacy" in sys.argv  # then tasks take and give JSON values as they are
if _IS_LEGACY:
    from json import dumps
else:
    from infer_bench.core.serialization import dumps, from_plain  # type: ignore[assignment]

_PR_SET_PDEATHSIG = 1
_HEARTBEAT_S = 0.2
_replies: "TextIO | None" = None
_last_heartbeat = 0.0


def main() -> NoReturn:
    requests, replies = os.dup(0), os.dup(1)
    # Runtimes and users' code print and read as they please; keep them off the channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # OpenVINO sends an event on import, unless this module is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    serve(requests, replies)


def serve(requests: int, replies: int) -> NoReturn:
    global _replies
    _die_with_parent()
    _replies = os.fdopen(replies, "w", encoding="utf-8")
    # This fails, and so ends the process, if the parent is gone already.
    report_pid(os.getpid())
    held = None
    for line in os.fdopen(requests, encoding="utf-8"):
        request = json.loads(line)
        try:
            name = request["task"]
            task = find_task(name) if ":" in name else getattr(held, name)
            result = task(**_arguments(task, request["arguments"]))
            if inspect.isclass(task):
                held, result = result, None
            _send({"result": result})
        except Exception as error:
            traceback.print_exc()
            _send(_describe(error))
    os._exit(0)


def find_task(path: str) -> Any:
    module, _, name = path.partition(":")
    return reduce(getattr, name.split("."), importlib.import_module(module))


def _arguments(task: Any, given: "dict[str, Any]") -> "dict[str, Any]":
    if _IS_LEGACY:
        return given
    hints = get_type_hints(task.__init__ if inspect.isclass(task) else task)
    return {name: from_plain(hints[name], value) for name, value in given.items()}


def report_pid(pid: int) -> None:
    """Tell the coordinator which process does the work: this one, or one that it started."""
    if _replies:
        _send({"progress": "", "pid": pid})


def heartbeat(text: str = "") -> None:
    """Tell the coordinator that a long task is moving, which restarts its time limit."""
    global _last_heartbeat
    if _replies and time.monotonic() - _last_heartbeat > _HEARTBEAT_S:
        _last_heartbeat = time.monotonic()
        _send({"progress": text})


def _send(message: "dict[str, Any]") -> None:
    assert _replies
    _replies.write(dumps(message) + "\n")
    _replies.flush()


def _describe(error: Exception) -> "dict[str, str]":
    if isinstance(error, (InferBenchError, NotBuilt)):
        return {"error": type(error).__name__, "message": str(error)}
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return {"error": StorageError.__name__, "message": f"{error}. Free some disk space."}
    return {"error": "", "message": one_line(f"{type(error).__name__}: {error}")}


def _die_with_parent() -> None:
    if sys.platform == "linux":
        # The kernel does it, so it works on a worker that is frozen or stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()
