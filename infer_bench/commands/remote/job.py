"""One sweep on a host: the caller's side of job.sh."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from infer_bench.commands.remote import archive
from infer_bench.commands.remote.ssh import Ssh, Unreachable
from infer_bench.config.request import Host
from infer_bench.core.errors import InferBenchError

_HERE = Path(__file__).parent
_RETRY_AFTER_S = (1, 2, 4)


@dataclass(frozen=True)
class RemoteState:
    running: bool
    status: int | None  # None while it runs, and after a kill or a power cut
    flags: dict[str, Any]  # those that it was first started with


class RemoteRun:
    def __init__(self, host: Host, identity: str) -> None:
        self.host, self.identity = host, identity
        self._ssh = Ssh(host.name)

    def state(self) -> RemoteState | None:
        """The result is None if the host has no such job."""
        word, _, flags = self._call("state").partition("\n")
        if word == "absent":
            return None
        try:
            status = int(word) if word.isdecimal() else None
            return RemoteState(word == "running", status, dict(json.loads(flags)))
        except (ValueError, TypeError) as error:
            raise InferBenchError(
                f"the sweep's folder on {self.host.name} is damaged. Start a new run"
            ) from error

    def send(self, bundle: Path, flags: dict[str, Any], on_share: Callable[[float], None]) -> None:
        """Copy this package and the bundle. The job exists only once all has arrived."""
        files = dict(archive.files_under(_HERE.parents[1], "infer_bench"))
        files |= archive.files_under(bundle, "bundle")
        total = sum(file.stat().st_size for file in files.values())
        contents: dict[str, Path | bytes] = {**files, "flags.json": json.dumps(flags).encode()}

        def write(stream: IO[bytes]) -> None:
            archive.pack(stream, contents, lambda sent: on_share(min(sent / total, 1)))

        with self._stream("receive", send=write) as output:
            output.read()

    def start(self, arguments: Sequence[str]) -> None:
        self._call("start", *arguments)

    def follow(self, on_line: Callable[[str], None], on_drop: Callable[[], None]) -> None:
        """Pass on its log until it ends, connecting again if the connection drops."""
        seen, waits = 0, iter(_RETRY_AFTER_S)
        while True:
            try:
                with self._stream("follow", str(seen)) as log:
                    waits = iter(_RETRY_AFTER_S)
                    for line in (line for line in log if line.endswith(b"\n")):
                        seen += len(line)
                        on_line(line.decode(errors="replace").rstrip())
                return
            except Unreachable:
                if (wait_s := next(waits, None)) is None:
                    raise
                on_drop()
                time.sleep(wait_s)

    def stop(self) -> None:
        self._call("stop")

    def fetch_results(self, folder: Path) -> tuple[Path, Path]:
        """Return two folders within `folder`: the run, and the manifests of the host's engines."""
        with self._stream("results") as stream:
            archive.unpack(stream, folder)
        return folder / "jobs" / self.identity / "run", folder / "engines"

    def fetch_engines(self, names: Sequence[str], folder: Path) -> None:
        with self._stream("engines", *names) as stream:
            archive.unpack(stream, folder)

    def remove(self) -> None:
        self._call("remove")

    def _call(self, *words: str) -> str:
        with self._stream(*words) as output:
            return output.read().decode(errors="replace")

    def _stream(
        self, *words: str, send: Callable[[IO[bytes]], None] | None = None
    ) -> AbstractContextManager[IO[bytes]]:
        script = (_HERE / "job.sh").read_text(encoding="utf-8")
        return self._ssh.run(script, [self.host.folder, self.identity, *words], send)
