"""The file to attach to a bug report. It goes to strangers, so no path or model's name stays."""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from infer_bench.commands.doctor.finding import Verification
from infer_bench.config.request import Request, as_arguments
from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import dumps, to_plain
from infer_bench.core.version import __version__
from infer_bench.system.privacy import OF_THE_SYSTEM, REST_OF_A_PATH, any_of, home, user_names

_START = r"(?:(?<![\w.>/\\-])(?:/(?=[\w.~])|~[\w.-]*/|\.\.?/|[A-Za-z]:[\\/]|\\\\)|file:///)"
# A folder's name may hold spaces, so words are taken for as long as a separator soon follows.
_SPACED = rf"""{REST_OF_A_PATH}(?:(?: [^\s'"`,;:<>/\\]+){{1,3}}[/\\]{REST_OF_A_PATH})*"""
_IN_A_PACKAGE = re.compile(r".*(?:(?:site|dist)-packages[/\\]|[/\\](?=infer_bench\S+\.py$))(\S+)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def new_file(asked: Path | None) -> Path:
    """The file is checked before the work, so that five minutes are not lost."""
    file = asked or Path(f"infer-bench-verify-{datetime.now():%Y%m%d-%H%M%S}.json")
    if os.path.lexists(file):
        raise UsageError(f"--out {file} exists already. Give a new file")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK | os.X_OK)):
        raise UsageError(f"cannot write {file.absolute()}. Give --out a file in another folder")
    return file


def as_json(found: Verification, request: Request) -> str:
    paths = [str(request.bundle or ""), *(engine.python or "" for engine in request.engines)]
    redactor = Redactor(filter(None, paths), found.private_names)
    places = {flag: "<path>" for flag in ("bundle", "out") if flag in request.given}
    report = {
        "infer_bench": __version__,
        "flags": as_arguments(request.given | places),
        "verdict": found.verdict,
        "seconds": round(found.seconds),
        "machine": replace(found.machine, host="<host>"),
        "engines": found.engines,
        "findings": found.findings,
    }
    redacted = redactor.plain(to_plain(report))
    # A Jetson's user is often `nvidia`, and its host `orin`. The chips' names are no one's own.
    redacted["machine"] |= {"cpu": found.machine.cpu, "gpus": found.machine.gpus}
    return dumps(redacted, indent=1)


class Redactor:
    def __init__(self, paths: Iterable[str] = (), model_names: Iterable[str] = ()) -> None:
        """`paths` are as the user typed them. A relative one would otherwise pass for a word."""
        paths = list(paths)
        folders = [home(), Path.cwd(), Path(tempfile.gettempdir()), Path(sys.prefix)]
        folders += [Path(path).absolute() for path in paths]
        known = [str(each) for each in folders if len(each.parts) > 1]
        known += [path for path in paths if len(Path(path).parts) > 1]
        starts = "|".join([rf"(?<![\w/])(?:{any_of(known)})(?!\w)", _START])
        self._paths = re.compile(
            rf"""(?<=(['"]))(?:{starts})[^'"\n]*(?=\1)|(?:{starts}){_SPACED}"""
        )
        host = platform.node()
        names = {
            "<model>": model_names,
            "<host>": [host, host.partition(".")[0]],
            "<user>": user_names(),
        }
        self._names = {
            mark: re.compile(rf"(?<![^\W_]|<)(?:{any_of(own)})(?![^\W_]|>)", re.IGNORECASE)
            for mark, own in names.items()
        }

    def text(self, text: str) -> str:
        text = _UUID.sub("<uuid>", self._paths.sub(_public_part, text))
        for mark, pattern in self._names.items():
            text = pattern.sub(mark, text)
        return text

    def plain(self, value: Any) -> Any:
        """Redact every text in JSON values. Keys are names of fields and settings, and stay."""
        if isinstance(value, dict):
            return {key: self.plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.plain(each) for each in value]
        return self.text(value) if isinstance(value, str) else value


def _public_part(path: re.Match[str]) -> str:
    """Which library or module spoke is what a bug report needs."""
    if inside := _IN_A_PACKAGE.fullmatch(path[0]):
        return f"<path>/{inside[1]}"
    return path[0] if OF_THE_SYSTEM.fullmatch(path[0]) else "<path>"
