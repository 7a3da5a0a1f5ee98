"""Folders as tar streams. What another machine sends is not trusted."""

import io
import re
import shutil
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

from infer_bench.core.errors import InferBenchError
from infer_bench.store.files import writing


def files_under(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    for file in sorted(folder.rglob("*")):
        relative = file.relative_to(folder)
        if file.is_file() and "__pycache__" not in relative.parts:
            yield f"{name}/{relative.as_posix()}", file


def pack(
    stream: IO[bytes], files: Mapping[str, Path | bytes], on_sent: Callable[[int], None]
) -> None:
    """`on_sent` gets the bytes sent so far."""
    sent = 0
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, content in files.items():
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as data:
                member = tarfile.TarInfo(name)
                member.size = data.seek(0, io.SEEK_END)
                data.seek(0)
                archive.addfile(member, data)
            sent += member.size
            on_sent(sent)


def unpack(stream: IO[bytes], folder: Path) -> None:
    """Unpack only plain files, into a new folder. Raise EOFError if the stream is cut off."""
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isreg() else None
                if not content or member.issparse() or not _stays_inside(member.name):
                    raise InferBenchError(
                        f"the host sent {member.name!r}, which is not a plain file within the "
                        "results. Nothing was kept"
                    )
                file = folder / member.name
                with writing(folder):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("xb") as target:
                        shutil.copyfileobj(content, target)
    except tarfile.TarError as error:
        stream.read()
        raise EOFError(str(error)) from error


def _stays_inside(name: str) -> bool:
    windows_path = re.search(r"\\|(^|/)[A-Za-z]:", name)
    return not windows_path and not {"", ".", ".."} & set(name.split("/"))
