"""Running a bash script on another machine, through the system's OpenSSH."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from infer_bench.core.errors import InferBenchError, one_line

_SSH_FAILED = 255
_BEGIN = "infer-bench-begins"  # a login script may print before we do
# Without these, a dead link hangs for hours. Each applies only where the user has set none.
_TIMEOUTS = {"serveraliveinterval": ("0", "10"), "connecttimeout": ("none", "20")}


class Unreachable(InferBenchError):
    """The connection could not be made, or was lost."""


class Ssh:
    def __init__(self, host: str) -> None:
        if not shutil.which("ssh"):
            raise InferBenchError("--host needs OpenSSH's ssh, which is not on PATH. Install it")
        self._host = host
        shown = subprocess.run(
            ["ssh", "-G", "--", host], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        settings = shown.stdout.decode(errors="replace").splitlines()
        options = [
            f"-o{name}={ours}"
            for name, (unset, ours) in _TIMEOUTS.items()
            if f"{name} {unset}" in settings
        ]
        # The login shell, whichever it is, sees only these two words. All else goes by stdin.
        self._command = ["ssh", "-T", "-oRemoteCommand=none", *options, "--", host, "bash -s"]

    @contextlib.contextmanager
    def run(
        self,
        script: str,
        arguments: Sequence[str],
        send: Callable[[IO[bytes]], None] | None = None,
    ) -> Iterator[IO[bytes]]:
        """Yield the script's output. `send` writes its input."""
        # bash reads a whole group before it runs any, which leaves the rest of stdin to the script.
        text = f"{{ echo; echo {_BEGIN}; set -- {shlex.join(arguments)}\n{script}\nexit; }}\n"
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )
            assert process.stdin and process.stdout
            try:
                # If the other end has gone, the exit status says why.
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(text.encode(errors="surrogateescape"))
                    if send:
                        send(process.stdin)
                if f"{_BEGIN}\n".encode() not in process.stdout:
                    self._check(process.wait() or 1, errors)
                try:
                    yield process.stdout
                except EOFError:  # output that is cut off has a cause, which says more
                    self._check(process.wait() or _SSH_FAILED, errors)
                process.stdout.read()
                self._check(process.wait(), errors)
            finally:
                process.kill()
                process.wait()
                process.stdout.close()

    def _check(self, status: int, errors: IO[bytes]) -> None:
        if status == 0:
            return
        errors.seek(0)
        lines = errors.read().decode(errors="replace").strip().splitlines()
        if status == _SSH_FAILED or status < 0:
            said = one_line(lines[-1], 200).rstrip(".") if lines else "the connection was lost"
            raise Unreachable(f"cannot reach {self._host} ({said})")
        said = one_line(" ".join(lines[-2:]), 300) or f"the command ended with status {status}"
        raise InferBenchError(f"on {self._host}: {said}")
