"""The kernel's small text files, any of which may be missing or closed to this user."""

import os
from pathlib import Path


def board_root() -> Path:
    """Where the board's /sys, /etc and /var are. A container may have them mounted elsewhere."""
    return Path(os.environ.get("INFER_BENCH_SYSROOT") or "/")


def read_text(file: Path) -> str:
    try:
        # Unbuffered: a powered-down sensor answers EAGAIN, which a text stream turns to TypeError.
        with file.open("rb", buffering=0) as stream:
            return (stream.read() or b"").decode(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def read_number(file: Path, per_unit: float = 1) -> float | None:
    try:
        return int(read_text(file)) / per_unit
    except ValueError:
        return None
