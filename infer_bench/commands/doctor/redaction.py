"""Taking paths, the user's name and the host's name out of text, runtimes' messages included."""

import contextlib
import getpass
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_START = r"(?:(?<![\w.>/\\-])(?:/(?=[\w.~])|~[\w.-]*/|\.\.?/|[A-Za-z]:[\\/]|\\\\)|file:///)"
_REST = r"""[^\s'"`,;:()\[\]<>]*"""
# A folder's name may hold spaces, so words are taken for as long as a separator soon follows.
_SPACED = rf"""{_REST}(?:(?: [^\s'"`,;:<>/\\]+){{1,3}}[/\\]{_REST})*"""
_OF_THE_SYSTEM = re.compile(
    r"/(usr/(lib|lib64|bin|include|src/tensorrt|local/cuda[-\d.]*)|lib|lib64|proc|sys|etc)/\S*"
)
_IN_A_PACKAGE = re.compile(r".*(?:(?:site|dist)-packages[/\\]|[/\\](?=infer_bench\S+\.py$))(\S+)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Redactor:
    def __init__(self, paths: Iterable[str] = (), model_names: Iterable[str] = ()) -> None:
        """`paths` are as the user typed them. A relative one would otherwise pass for a word."""
        paths = list(paths)
        folders = [_home(), Path.cwd(), Path(tempfile.gettempdir()), Path(sys.prefix)]
        folders += [Path(path).absolute() for path in paths]
        known = [str(each) for each in folders if len(each.parts) > 1]
        known += [path for path in paths if len(Path(path).parts) > 1]
        starts = "|".join([rf"(?<![\w/])(?:{_any_of(known)})(?!\w)", _START])
        self._paths = re.compile(
            rf"""(?<=(['"]))(?:{starts})[^'"\n]*(?=\1)|(?:{starts}){_SPACED}"""
        )
        host = platform.node()
        names = {
            "<model>": model_names,
            "<host>": [host, host.partition(".")[0]],
            "<user>": _users(),
        }
        self._names = {
            mark: re.compile(rf"(?<![^\W_]|<)(?:{_any_of(own)})(?![^\W_]|>)", re.IGNORECASE)
            for mark, own in names.items()
        }

    def text(self, text: str) -> str:
        text = _UUID.sub("<uuid>", self._paths.sub(_public_part, text))
        for mark, pattern in self._names.items():
            text = pattern.sub(mark, text)
        return text

    def plain(self, value: Any) -> Any:
        """Every text in JSON values. Keys are names of fields and settings, and stay."""
        if isinstance(value, dict):
            return {key: self.plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.plain(each) for each in value]
        return self.text(value) if isinstance(value, str) else value


def _public_part(path: re.Match[str]) -> str:
    """Which library or module spoke is what a bug report needs."""
    if inside := _IN_A_PACKAGE.fullmatch(path[0]):
        return f"<path>/{inside[1]}"
    return path[0] if _OF_THE_SYSTEM.fullmatch(path[0]) else "<path>"


def _any_of(texts: Iterable[str]) -> str:
    longest_first = sorted(set(filter(None, texts)), key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"


def _users() -> list[str]:
    names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    return [*names, _home().name]


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111  (Path.home raises where there is none)
