"""The hashes of what this user's commands made, kept outside every workdir.

A workdir may be a clone of someone else's, so nothing in it can vouch for itself.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from infer_bench.core.serialization import dumps, file_hash

_FILE = "infer-bench/made.sha256"
_SEALED = re.compile(r"(.*)<!-- sha256 ([0-9a-f]{64}) -->\s*", re.DOTALL)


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
    """Raise RuntimeError for a user who has no home. A relative path would be in the workdir."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path.home() / ".local/state"
    if not state.is_absolute():
        raise RuntimeError("no home")
    return state / _FILE


def remove_unrecorded(folder: Path) -> None:
    """A runtime loads its keepsakes unasked, so only files that we saw it write may stay."""
    known = recorded()
    for file, hashed in _hashes(folder):
        if hashed not in known:
            file.unlink(missing_ok=True)


def record_files(folder: Path) -> None:
    record(hashed for _, hashed in _hashes(folder) if hashed)


def _hashes(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """The hash is None for a link, which is not followed, and for a file that cannot be read."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for file in (Path(parent, name) for name in files + links):
            hashed = None
            if file.is_file() and not file.is_symlink():
                with contextlib.suppress(OSError):
                    hashed = hash_of(file.relative_to(folder), file_hash(file))
            yield file, hashed


def sealed(text: str) -> str:
    """HTML or Markdown that ends in its own hash, and so is known on any machine."""
    return f"{text}<!-- sha256 {_hash(text)} -->\n"


def remember(text: str) -> None:
    """Record the text's hash in the ledger, if its format has no place for one."""
    if not _is_sealed(text):
        record([_hash(text)])


def may_replace(file: Path, text: str) -> bool:
    """Whether nothing is lost if `text` takes the file's place."""
    if file.is_symlink() or not file.is_file():
        return not file.is_symlink() and not file.exists()
    held = file.read_bytes().decode(errors="replace")
    return not held or _is_sealed(held) or _hash(held) in {_hash(text), *recorded()}


def _is_sealed(text: str) -> bool:
    parts = _SEALED.fullmatch(text)
    return bool(parts and _hash(parts[1]) == parts[2])


def _hash(text: str) -> str:
    """Git may change the ends of lines."""
    return hashlib.sha256(text.replace("\r\n", "\n").encode(errors="replace")).hexdigest()
