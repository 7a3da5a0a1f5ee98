"""Rows of cells, as people type them and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError

SEPARATORS = (",", ";", "\t", "|", " ")
Row = tuple[int, list[str]]  # its line, and its cells
_MOST_LINES = 20  # of one cell


def rows_of(text: str, separator: str, file: Path, number_first: bool = False) -> Iterator[Row]:
    if separator == " ":  # names may hold spaces, so split once: after the suffix, if there is one
        pattern = r"(\S+)\s+(.+)" if number_first else r"(.+?\.[A-Za-z]{3,4}|\S+)\s+(.+)"
        for number, line in enumerate(text.splitlines(), 1):
            if parts := re.fullmatch(pattern, line[:2000].strip()):
                yield number, [part.strip('"') for part in parts.groups()]
        return
    lines, start = text.split("\n"), 0
    while start < len(lines):
        end = _end_of_row(lines, start, separator)
        try:
            cells = _cells("\n".join(lines[start:end]), separator)
        except csv.Error as error:
            raise UsageError(f"{file}, line {start + 1}: {error}. Give a table") from None
        if any(cells) and not cells[0].startswith("# "):
            yield start + 1, cells
        start = end


def _end_of_row(lines: list[str], start: int, separator: str) -> int:
    """A quoted cell may run on over lines, but not over lines that are rows themselves."""
    if not _is_open(lines[start]):
        return start + 1
    later = range(start + 1, min(start + _MOST_LINES, len(lines)))
    end = next((n + 1 for n in later if _is_open(lines[n])), start + 1)
    joints = max(len(_cells("\n".join(lines[start:end]), separator)) - 1, 1)
    filled = [line for line in lines[start:end] if line.strip()]
    are_rows = sum(line.count(separator) >= joints for line in filled) > len(filled) / 2
    return start + 1 if are_rows else end


def _is_open(line: str) -> bool:
    return line.count('"') % 2 == 1


def _cells(row: str, separator: str) -> list[str]:
    if _is_open(row):  # a stray quote, which is no part of a name
        return [cell.strip().strip('"').strip() for cell in row.split(separator)]
    reader = csv.reader(io.StringIO(row), delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cells in reader for cell in cells]
