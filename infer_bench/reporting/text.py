"""Text for a terminal."""

import textwrap
from collections.abc import Sequence

WIDTH = 100


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def paragraph(text: str, indent: str = "") -> str:
    hanging = " " * (len(indent) or 2)
    return textwrap.fill(
        text, WIDTH, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(words: Sequence[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def end_of(name: str, width: int) -> str:
    """The name on one line, cut at its start, since its end says the most."""
    name = " ".join(name.split())
    return name if len(name) <= width else "…" + name[1 - width :]


def megabytes(size_mb: float) -> str:
    return f"{size_mb / 1000:.1f} GB" if size_mb >= 1000 else f"{size_mb:.1f} MB"
