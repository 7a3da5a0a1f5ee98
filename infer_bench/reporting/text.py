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


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    from tabulate import tabulate

    align = ["left" if column in left else "right" for column in range(len(headers))]
    return tabulate([headers, *rows], tablefmt="plain", disable_numparse=True, colalign=align)


def megabytes(size_mb: float) -> str:
    return f"{size_mb / 1000:.1f} GB" if size_mb >= 1000 else f"{size_mb:.1f} MB"
