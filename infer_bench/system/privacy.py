"""The shortening of paths, and the removal of the host's name, in text that is passed on."""

import contextlib
import dataclasses
import getpass
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

T = TypeVar("T")

REST_OF_A_PATH = r"""[^\s'"`,;:()\[\]<>]*"""
OF_THE_SYSTEM = re.compile(
    r"/(usr/(lib|lib64|bin|include|src/tensorrt|local/cuda[-\d.]*)|lib|lib64|proc|sys|etc)/\S*"
)
_BEFORE = r"(?:(?<![\w.~>/\\-])|(?<=\s-[IL])|(?<=file://))"
_SPACED_HOME = r"(?:[A-Za-z]:)?[\\/]Users[\\/][\w.-]+(?: [\w.-]+){1,2}(?=[\\/])"
_START = rf"{_SPACED_HOME}|/(?=[\w.])|[A-Za-z]:[\\/]|\\\\(?=\w)|\.\.[\\/]"
# ONNX layers have names such as /layer1/conv/Conv, so a leading slash does not make a path.
_USUAL_ROOTS = re.compile(
    r"/(home|Users|root|tmp|var|private|mnt|media|Volumes|opt|srv|usr|nfs|data|scratch|content"
    r"|work|workspace|app|builds|kaggle)/"
)
_FILE_SUFFIX = re.compile(r"\.(py|ipynb|onnx|pt[2h]?|so|cc|cpp|h|np[yz]|json|csv|txt|ya?ml)$")
_IN_A_FLAG = re.compile(r"(?:^|(?<=[=:]))(?:[A-Za-z]:\\|/|\.\./)[^:]*")
_HOMES = ("home", "Users")
_ORDINARY_WORDS = ("cuda", "torch", "model", "data", "server", "batch", "machine", "host")


class PathShortener:
    """Two paths that it knows of never get the same short name."""

    def __init__(self, typed: Iterable[str] = (), relative: bool = True) -> None:
        """`typed` are values of flags. Only by them is a path with spaces known for one."""
        typed = set(typed)
        self._base = _parts(str(Path.cwd())) if relative else ()
        self._users = re.compile(rf"(?<![^\W_])(?:{any_of(user_names())})(?![^\W_])", re.I)
        given = {path for text in typed for path in _IN_A_FLAG.findall(text)}
        places = {*given, str(home()), str(Path.cwd()), tempfile.gettempdir(), sys.prefix}
        self._places = {each for place in places for each in _with_parents(place)}
        spaced = (each for each in self._places if not re.fullmatch(REST_OF_A_PATH, each))
        starts = rf"(?:{any_of(spaced)})(?!\w)|{_START}"
        self._paths = re.compile(rf"{_BEFORE}(?:{starts})(?:{REST_OF_A_PATH}(?<!\.))?")
        self._seen = {_parts(each) for each in given}
        self._seen |= {_parts(each) for each in typed if not _IN_A_FLAG.search(each)}
        host = platform.node()
        names = {host, host.partition(".")[0]} - {*typed, *_ORDINARY_WORDS}
        # A name as short as `gpu` or `ort` says nothing of anyone, and is a word of ours.
        self._hosts = re.compile(
            rf"(?<![\w./-])(?:{any_of(n for n in names if len(n) > 3)})(?![\w-]|\.\w)"
        )

    def text(self, text: str) -> str:
        if "/" in text or "\\" in text:
            text = self._paths.sub(lambda found: self._short(found[0]), text)
        return self._hosts.sub("<host>", text)

    def within(self, value: T, but: Collection[str] = ()) -> T:
        """Shorten every text in nested dataclasses and collections, except in the fields `but`."""
        return with_texts(value, self.text, but)

    def with_paths_in(self, value: object) -> "PathShortener":
        """Take note of the paths in every text of `value`, too."""

        def note(text: str) -> str:
            self._seen.update(map(_parts, filter(self._is_path, self._paths.findall(text))))
            return text

        with_texts(value, note)
        return self

    def _is_path(self, path: str) -> bool:
        if path.startswith(".."):
            return self._public(_parts(path)) != _parts(path)[1:]
        if not path.startswith("/"):
            return True
        if OF_THE_SYSTEM.fullmatch(path):
            return False
        known = not self._places.isdisjoint(_with_parents(path))
        return bool(known or _USUAL_ROOTS.match(path) or _FILE_SUFFIX.search(path))

    def _short(self, path: str) -> str:
        if not self._is_path(path):
            return path
        if path.endswith("…"):  # it was cut, perhaps within the user's name
            return "…"
        parts, depth = _parts(path), len(self._base)
        public = self._public(parts)
        if depth > 1 and parts[:depth] == self._base and len(parts) - depth <= len(public):
            return "/".join(parts[depth:]) or "."
        others = self._seen - {parts}
        for length in range(1, len(public) + 1):
            if all(other[-length:] != public[-length:] for other in others):
                return "/".join(public[-length:])
        if not public:
            return "~"
        alike = sorted(each for each in others | {parts} if each[-len(public) :] == public)
        return "/".join([f"folder{alike.index(parts) + 1}", *public])

    def _public(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        """What follows the last folder that is named after a user."""
        for n in range(len(parts) - 1, 0, -1):
            is_last = n == len(parts) - 1
            named = self._users.fullmatch(parts[n]) if is_last else self._users.search(parts[n])
            if named or parts[n - 1] in _HOMES:
                return parts[n + 1 :]
        return parts[1:]


def flag_values(given: Mapping[str, Any]) -> Iterator[str]:
    for value in given.values():
        yield from map(str, value if isinstance(value, list) else [value])


def last_parts(text: str) -> str:
    """Shorten a typed name, such as `/nets/own.py:make`, to the same from any folder."""
    return PathShortener([text], relative=False).text(text)


def any_of(texts: Iterable[str]) -> str:
    longest_first = sorted(set(filter(None, texts)), key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"


def user_names() -> list[str]:
    names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    return [*names, home().name]


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111  (Path.home raises where there is none)


def _parts(path: str) -> tuple[str, ...]:
    """Split at either separator, since a run may come from another system."""
    return PureWindowsPath(path).parts


def _with_parents(path: str) -> Iterator[str]:
    """The path and its parents, as they are spelt in `path`, without the root."""
    ends = [found.start() for found in re.finditer(r"(?<=[^\\/:.])[\\/]", path)]
    whole = path.rstrip("\\/")
    return (path[:end] for end in (*ends, len(whole)) if len(_parts(path[:end])) > 1)


def with_texts(value: Any, change: Callable[[str], str], but: Collection[str] = ()) -> Any:
    def inner(item: Any, name: object = None) -> Any:
        return item if name in but else with_texts(item, change, but)

    if type(value) is str:
        return change(value)
    if type(value) in (list, tuple, set):
        return type(value)(map(inner, value))
    if isinstance(value, dict):
        return {inner(key): inner(item, key) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{n: inner(getattr(value, n), n) for n in names})
    return value
