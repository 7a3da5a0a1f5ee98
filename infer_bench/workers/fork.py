"""The tasks of a fork server's parent process."""

import importlib
import os

from infer_bench.workers.server import serve


def hide_gpus() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def preload(imports: tuple[str, ...]) -> None:
    for module in imports:
        importlib.import_module(module)


def fork(ends: list[str]) -> int:
    """Start a worker on the pipes and log at `ends`."""
    requests, replies, log = map(os.open, ends, (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY))
    pid = os.fork()
    if pid == 0:
        try:
            os.dup2(log, 1)
            os.dup2(log, 2)
            serve(requests, replies)
        finally:
            os._exit(1)
    os.setpgid(pid, pid)
    for end in (requests, replies, log):
        os.close(end)
    return pid


def wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
