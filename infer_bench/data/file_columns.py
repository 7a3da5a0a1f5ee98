"""Finds the column of a table that names the files, and the item that each of its cells names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from infer_bench.core.errors import UsageError
from infer_bench.data.folders import split_named
from infer_bench.standalone.text_runner.cells import fold, is_index_heading, is_label_heading
from infer_bench.standalone.text_runner.rows import (
    SEPARATORS,
    Row,
    has_row_names,
    lines_of,
    readings,
    without_comments,
)

# Headings of a column that names the files, the surest first.
FILE_HEADINGS = (r"(file|path|image|img|picture|photo)[ -]?(name|path|id|file)?", r"id|name")
_RIVAL_SHARE = 0.75  # a column that names this share of the best one's files could be meant
SUFFIX = r"\.[A-Za-z]{3,4}$"


class Finder:
    """An index of items by their path, the end of their path, or their name without its suffix."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._paths = {name: index for index, name in enumerate(names)}
        self._loose: dict[str, int | None] = {}  # None: it fits several items
        for index, name in enumerate(names):
            path = PurePosixPath(name)
            for key in {fold(name), fold(path.name), fold(path.stem)}:
                self._loose[key] = None if key in self._loose else index

    def find(self, cell: str) -> int | None:
        """The item's index, -1 if the cell names none, or None if it could be several."""
        parts = cell.replace("\\", "/").split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            found = self._paths.get(tail, self._loose.get(fold(tail), -1))
            if found != -1:
                elsewhere = found is not None and _in_another_split(
                    parts[:start], self._names[found]
                )
                return -1 if elsewhere else found
        return -1


def _in_another_split(folders: list[str], name: str) -> bool:
    """Whether the folders name another split than the item's, as train/1.png for val/1.png."""
    if not folders:
        return False
    written, own = ({*map(split_named, each)} - {None} for each in (folders, name.split("/")[:-1]))
    return bool(written and own and not written & own)


@dataclass(frozen=True)
class _FileColumn:
    number: int
    heading: str
    items: dict[int, int | None]  # by line
    has_suffixes: bool
    count: int  # of different names


def rows_naming_files(text: str, finder: Finder, file: Path) -> tuple[list[Row], int]:
    """The rows, and the column that names the files. A row index is blanked."""
    found = []
    for _, rows in readings(lines_of(text), (*SEPARATORS, " ")):
        rows = _with_aligned_headings(without_comments(rows), finder)
        if columns := _naming_columns(rows, finder):
            found.append((max((c.has_suffixes, c.count) for c in columns), rows, columns))
    if not found:
        raise UsageError(
            f"{file}: no row names a file of the data and gives its label. Write one "
            "`file name,label` on each line; a list of class names goes in --classes"
        )
    _, rows, columns = max(found, key=lambda reading: reading[0])
    chosen = _choose(columns, file)
    redundant = {c.number for c in columns if c.items == chosen.items and c.has_suffixes}
    redundant |= _index_columns(rows, min(chosen.items))
    redundant.discard(chosen.number)
    blanked = [
        (line, ["" if n in redundant else c for n, c in enumerate(row)]) for line, row in rows
    ]
    whole = [(line, row + [""] * (chosen.number + 1 - len(row))) for line, row in blanked]
    return whole, chosen.number


def _with_aligned_headings(rows: list[Row], finder: Finder) -> list[Row]:
    for at, (line, cells) in enumerate(rows[:5]):
        body = rows[at + 1 :]
        heads_files = any(re.fullmatch(each, fold(cells[0])) for each in FILE_HEADINGS)
        if heads_files and has_row_names(cells, body):
            named = {row[1] for _, row in body if finder.find(row[1]) != -1}
            if len(named) >= _RIVAL_SHARE * len(body):
                return [*rows[:at], (line, ["", *cells]), *body]
    return rows


def _naming_columns(rows: list[Row], finder: Finder) -> list[_FileColumn]:
    found: dict[int, dict[int, str]] = {}
    headings: dict[int, str] = {}
    for line, cells in (row for row in rows if sum(map(bool, row[1])) >= 2):
        for number, cell in enumerate(cells):
            if cell and finder.find(cell) != -1:
                found.setdefault(number, {})[line] = cell
        if not found and not any(fold(cell).isdecimal() for cell in cells):
            headings = dict(enumerate(map(fold, cells)))
    return [
        _FileColumn(
            number,
            headings.get(number, ""),
            {line: finder.find(cell) for line, cell in cells.items()},
            any(re.search(SUFFIX, cell) for cell in cells.values()),
            len(set(cells.values())),
        )
        for number, cells in sorted(found.items())
        if not is_label_heading(headings.get(number, ""))
    ]


def _choose(columns: list[_FileColumn], file: Path) -> _FileColumn:
    # Where files are called 1.png, the label 1 names one too, and so does the row index.
    columns = [column for column in columns if column.has_suffixes] or columns
    for heading in FILE_HEADINGS:
        if headed := [column for column in columns if re.fullmatch(heading, column.heading)]:
            columns = headed
            break
    best = max(columns, key=lambda column: column.count)
    for other in columns:
        if other.count >= _RIVAL_SHARE * best.count and other.items != best.items:
            first, second = sorted((best.number + 1, other.number + 1))
            raise UsageError(
                f"{file}, line {min(best.items)}: both column {first} and column {second} could "
                "name the files. Head the right one `file`, or remove the other"
            )
    return best


def _index_columns(rows: list[Row], first_line: int) -> set[int]:
    above = [cells for line, cells in rows if line < first_line]
    headings = next((c for c in reversed(above) if not any(fold(x).isdecimal() for x in c)), [])
    body = [cells for line, cells in rows if line >= first_line]
    found = set()
    for number, heading in enumerate(headings[:-2]):  # a name and a label must be left
        values = {cells[number] for cells in body if len(cells) > number}
        counts = len(values) == len(body) and all(value.isdecimal() for value in values)
        if counts and is_index_heading(heading):
            found.add(number)
    return found
