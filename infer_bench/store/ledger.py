"""The hashes of what this user's commands made, kept outside every workdir.

A workdir may be a clone of someone else's, so nothing in it can vouch for itself.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from infer_bench.core.serialization import dumps

_FILE = "infer-bench/made.sha256"


def hash_of(*facts: object) -> str:
    return hashlib.sha256(dumps(facts, sort_keys=True).encode()).hexdigest()


def recorded() -> set[str]:
    with contextlib.suppress(OSError, RuntimeError):
        return set(_file().read_text("ascii", errors="replace").split())
    return set()


def record(hashes: Iterable[str]) -> None:
    """Without a home to write in, what was made is made again by the next command."""
    if not (wanted := set(hashes)):
        return
    with contextlib.suppress(OSError, RuntimeError):
        file = _file()
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with file.open("ab", buffering=0) as stream:
            # The break comes first, so that a line which a full disk cut off spoils no other.
            stream.write("".join(f"\n{each}" for each in wanted - recorded()).encode())


def _file() -> Path:
    """Raises RuntimeError for a user who has no home. A relative path would be in the workdir."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path.home() / ".local/state"
    if not state.is_absolute():
        raise RuntimeError("no home")
    return state / _FILE
