"""Fill the deployed folder all at once, so that a killed deploy does not block the next."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from infer_bench.core.errors import UsageError
from infer_bench.harness.preflight import DEPLOY_MOVES_FILE, deploy_leftovers
from infer_bench.store.cache import DRAFT_PREFIX

_LOCK_FILE = "lock"


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """The draft is inside `folder`, which may be a mount point, or the current folder."""
    folder.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(folder)
    with (
        tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as draft,
        FileLock(Path(draft, _LOCK_FILE)),
    ):
        (files := Path(draft, "files")).mkdir()
        yield files
        names = [entry.name for entry in files.iterdir()]
        Path(draft, DEPLOY_MOVES_FILE).write_text(json.dumps(names))
        for name in names:
            (files / name).rename(folder / name)


def _clear_leftovers(folder: Path) -> None:
    leftovers = deploy_leftovers(folder)
    for draft in (each for each in leftovers if each.name.startswith(DRAFT_PREFIX)):
        try:
            with FileLock(draft / _LOCK_FILE, blocking=False):
                pass
        except Timeout:
            raise UsageError(
                f"--deploy {folder}: another command is writing there. Give another folder"
            ) from None
    for entry in leftovers:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
