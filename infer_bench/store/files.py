"""File helpers. A kill or a full disk leaves the old file or the new, never half of one."""

import contextlib
import itertools
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from infer_bench.core.errors import StorageError

GIT_IGNORE_FILE = ".gitignore"
_IGNORE_ALL = "# Made by infer-bench. It may hold your data.\n*\n"


@contextlib.contextmanager
def writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write in {place}: {error.strerror or error}. "
            "Free some space, or choose another folder with --workdir or --out"
        ) from error


def replace_file(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.tmp")
    with writing(file.parent):
        draft.unlink(missing_ok=True)  # never write through a link that someone left
        try:
            with draft.open("x", encoding="utf-8", errors="replace", newline="") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:  # half a file would keep a nearly full disk full
            draft.unlink(missing_ok=True)


def set_aside(file: Path) -> Path:
    """Rename the file to a name that is free, and return that."""
    names = (file.with_stem(f"{file.stem}-edited-{n}") for n in itertools.count(1))
    return file.rename(next(name for name in names if not os.path.lexists(name)))


def copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def copy_archive(
    source: Path | IO[bytes], target: Path | IO[bytes], edit: Callable[[str, bytes], bytes | None]
) -> None:
    """Copy a ZIP archive. `edit` gives each entry's new content, or None to leave it out."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if (content := edit(name, old.read(name))) is not None:
                new.writestr(zipfile.ZipInfo(name), content)


def slug(text: str) -> str:
    """Turn any name into one harmless part of a file name."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:60] or "model"


def ignore_in_git(folder: Path) -> None:
    """Keep `git add .` from adding a folder of ours that may hold the user's data."""
    # One that is there stays: it may be the user's own, or a link.
    with contextlib.suppress(FileExistsError), (folder / GIT_IGNORE_FILE).open("x") as stream:
        stream.write(_IGNORE_ALL)


def remove_if_empty(folder: Path) -> None:
    """What `ignore_in_git` wrote does not count. The user's own hidden files do."""
    own = folder / GIT_IGNORE_FILE
    with contextlib.suppress(OSError, ValueError):
        if list(folder.iterdir()) == [own] and own.read_text() == _IGNORE_ALL:
            own.unlink()
        folder.rmdir()
