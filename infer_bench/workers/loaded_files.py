"""The files that users' code really imports and reads, as seen while it runs."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from infer_bench.core.records import LoadedFile
from infer_bench.core.serialization import file_hash
from infer_bench.workers.user_code import pickled_hash
from infer_bench.workers.user_files import is_installed

_OUR_PACKAGE = Path(__file__).resolve().parents[1]
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_watches: list["Watch"] = []


class Watch:
    """A module is imported once a process, so only a fresh worker sees all that code needs."""

    def __init__(self, folder: Path) -> None:
        """`folder` is the one that the code is imported from."""
        self.folder, self._known_modules = folder, set(sys.modules)
        self._sources: dict[Path, str | None] = {}  # each with its hash, as it was when loaded
        self._read: dict[Path, str | None] = {}
        self._written: set[Path] = set()

    def files(self) -> tuple[LoadedFile, ...]:
        places, roots = {}, {self.folder}
        for name in set(sys.modules) - self._known_modules:
            source = _source_of(sys.modules[name])
            if source and _is_own(source):
                file = Path(source).absolute()
                depth = name.count(".") + (file.stem == "__init__")
                roots.add(root := file.parents[min(depth, len(file.parents) - 1)])
                places[file] = file.relative_to(root)
                self._sources.setdefault(file, hash_of(file))
        found = []
        for file, hashed in sorted((self._read | self._sources).items()):
            if hashed and file.absolute() not in self._written and file.is_file():
                place = places.get(file) or _place_among(roots, file)
                found.append(
                    LoadedFile(
                        self._name(file),
                        hashed,
                        place.as_posix() if place else None,
                        is_module=file in self._sources,
                        from_current_folder=not file.is_absolute(),
                    )
                )
        return tuple(found)

    def on_exec(self, source: str) -> None:
        if _is_own(source) and (file := Path(source).absolute()) not in self._sources:
            self._sources[file] = hash_of(file)

    def on_open(self, path: str, flags: int, opener: FrameType) -> None:
        file = Path(os.path.normpath(path))
        if flags & (os.O_WRONLY | os.O_TRUNC):  # a log, or a module that a library generates
            self._written.add(file.absolute())
        elif file in self._read or not _is_own(path) or _reads_source(path, opener):
            return
        elif _is_for_users_code(opener):
            self._read[file] = hash_of(file)

    def _name(self, file: Path) -> str:
        """The file's path without the user's name, since runs and bundles are passed on."""
        if not file.is_absolute():
            return file.as_posix()
        if not file.is_relative_to(self.folder) and file.is_relative_to(Path.home()):
            return f"~/{file.relative_to(Path.home()).as_posix()}"
        with contextlib.suppress(ValueError):  # on another of Windows' drives
            return Path(os.path.relpath(file, self.folder)).as_posix()
        return file.as_posix()


@contextlib.contextmanager
def watching(folder: str) -> Iterator[Watch]:
    _install_hook()
    _watches.append(watch := Watch(Path(folder)))
    try:
        yield watch
    finally:
        _watches.remove(watch)


def hash_of(file: Path) -> str | None:
    if not os.path.isfile(file):  # noqa: PTH113  (Path's raises where a folder is closed to us)
        return None
    if fingerprint := pickled_hash(f"{file.name}:name"):  # its bytes differ each time it is written
        return fingerprint
    with contextlib.suppress(OSError):
        return file_hash(file)
    return None


def locate(file: LoadedFile, folder: Path, current: Path) -> Path:
    """Where code that is imported from `folder`, and run in `current`, finds it."""
    if file.from_current_folder:
        return current / file.path
    return Path.home() / file.path[2:] if file.path.startswith("~/") else folder / file.path


def changes(files: Sequence[LoadedFile], folder: str) -> dict[str, str | None]:
    """The files that have changed since they were loaded, each with its present hash."""
    now = ((file, hash_of(locate(file, Path(folder), Path.cwd()))) for file in files)
    return {file.path: hashed for file, hashed in now if hashed != file.hash}


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # it cannot be removed


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches:
        return
    if event == "exec" and hasattr(arguments[0], "co_filename"):
        _watches[-1].on_exec(arguments[0].co_filename)
    elif event == "open" and not isinstance(arguments[0], int):
        _watches[-1].on_open(os.fsdecode(arguments[0]), arguments[2], sys._getframe(1))


def _source_of(module: object) -> str | None:
    """Read `__file__` from the module's dict, since a lazy module would load on being asked."""
    with contextlib.suppress(AttributeError):
        source = object.__getattribute__(module, "__dict__").get("__file__")
        return source if isinstance(source, str) else None
    return None


@cache
def _is_own(path: str) -> bool:
    if path.startswith(("<frozen", *_NOT_FILES)):
        return False
    return not is_installed(Path(path)) and not Path(path).resolve().is_relative_to(_OUR_PACKAGE)


def _is_for_users_code(frame: FrameType | None) -> bool:
    """Reads by a library that is being imported do not count, nor do this module's own."""
    while frame:
        if _is_own(frame.f_code.co_filename):
            return True
        if frame.f_code.co_name == "<module>" or frame.f_code.co_filename == __file__:
            return False
        frame = frame.f_back
    return False


def _reads_source(path: str, opener: FrameType) -> bool:
    """Whether the file is read for an import, which `on_exec` sees, or for a warning's quote."""
    reader = opener.f_globals.get("__name__", "")
    return reader == "tokenize" or ("importlib" in reader and ".py" in Path(path).name)


def _place_among(roots: set[Path], file: Path) -> Path | None:
    if not file.is_absolute():
        return None if ".." in file.parts else file
    places = [file.relative_to(root) for root in roots if file.is_relative_to(root)]
    return min(places, key=lambda place: len(place.parts), default=None)
