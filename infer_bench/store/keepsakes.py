"""What a runtime keeps between builds and loads unasked, such as compiled kernels and plans."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from infer_bench.store import ledger
from infer_bench.store.files import file_hash


def remove_unrecorded(folder: Path) -> None:
    recorded = ledger.recorded()
    for file, hashed in _hashes(folder):
        if hashed not in recorded:
            file.unlink(missing_ok=True)


def record(folder: Path) -> None:
    ledger.record(hashed for _, hashed in _hashes(folder) if hashed)


def _hashes(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """None for a link, which is not followed, and for a file that cannot be read."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for file in (Path(parent, name) for name in files + links):
            hashed = None
            if file.is_file() and not file.is_symlink():
                with contextlib.suppress(OSError):
                    hashed = ledger.hash_of(file.relative_to(folder), file_hash(file))
            yield file, hashed
