"""The check that a file is as we wrote it, and not edited or someone else's."""

import hashlib
import re
from pathlib import Path

from infer_bench.store import ledger

_SEALED = re.compile(r"(.*)<!-- sha256 ([0-9a-f]{64}) -->\s*", re.DOTALL)


def sealed(text: str) -> str:
    """HTML or Markdown that ends in its own hash, and so is known on any machine."""
    return f"{text}<!-- sha256 {_hash(text)} -->\n"


def remember(text: str) -> None:
    """Record the text's hash in the ledger, if its format has no place for one."""
    if not _is_sealed(text):
        ledger.record([_hash(text)])


def may_replace(file: Path, text: str) -> bool:
    """Whether nothing is lost if `text` takes the file's place."""
    if file.is_symlink() or not file.is_file():
        return not file.is_symlink() and not file.exists()
    held = file.read_bytes().decode(errors="replace")
    return not held or _is_sealed(held) or _hash(held) in {_hash(text), *ledger.recorded()}


def _is_sealed(text: str) -> bool:
    parts = _SEALED.fullmatch(text)
    return bool(parts and _hash(parts[1]) == parts[2])


def _hash(text: str) -> str:
    """Git may change the ends of lines."""
    return hashlib.sha256(text.replace("\r\n", "\n").encode(errors="replace")).hexdigest()
