"""The reader of tables, as people type them and spreadsheets save them.

A file does not say its separator, so `readings` offers each, and the caller takes the one that
holds what it looks for. A fault is a ValueError.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

SEPARATORS = (",", ";", "\t", "|")
Row = tuple[int, list[Any]]  # its first line, and its cells
_Cell = tuple[int, str]  # its column, and its value
_NO_SEPARATOR = "\x1f"
_MOST_LINES = 20  # of one cell in a table of names


class _StrayQuote(ValueError):
    pass


def lines_of(text: str) -> list[str]:
    """The lines without NULs. The fence of a table pasted from Markdown becomes an empty line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    fenced = re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.S)
    return io.StringIO((fenced[1] if fenced else text).replace("\0", "")).readlines()


def readings(
    lines: Sequence[str], separators: Sequence[str] = SEPARATORS, number_first: bool = False
) -> Iterator[tuple[str, list[Row]]]:
    """Each separator, with the rows that it gives. A stray quote is no part of a name."""
    for separator in separators:
        if separator == " ":
            yield separator, _split_once(lines, number_first)
        else:
            yield separator, list(_rows_of_names(lines, separator))


def without_comments(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not row[1][0].startswith("# ")]


def has_row_names(headings: list[str], body: Sequence[Row]) -> bool:
    """R's write.table gives its row names no heading, which leaves the others one to the left."""
    return bool(body) and all(len(c) == len(headings) + 1 and c[0].isdecimal() for _, c in body)


def rows_of_prose(
    lines: Sequence[str], separator: str, header: Row
) -> tuple[list[str], list[Row], list[str]]:
    """The headings, the rows below them, and notes. A stray quote may be a part of a text."""
    (above, headings), notes = header, []
    separator = separator if len(headings) > 1 else _NO_SEPARATOR
    try:
        rows = list(_rows(lines[above:], separator, above, strict=True))
        _refuse_merged_rows(rows, separator, len(headings))
    except _StrayQuote as stray:
        # Such files are often written with no quoting, so that a quote is a part of the text.
        plain = separator in ("\t", _NO_SEPARATOR) and '"' not in lines[above - 1]
        rows = list(_rows(lines[above:], separator, above, quoting=csv.QUOTE_NONE))
        width = len(list(filter(None, headings)))
        if not plain or any(len(cells) < width and '"' in "".join(cells) for _, cells in rows):
            raise ValueError(
                f"{stray}. Put the whole text in double quotes, and double each quote inside it"
            ) from None
        notes.append(f"{stray}, so each line is read as one row, and quotes as parts of its text")
    if spans := [(n, line) for line, cells in rows if (n := "".join(cells).count("\n"))]:
        notes.append(
            f"{len(spans)} rows run on over several lines between quotes; the longest has "
            f"{max(spans)[0] + 1}, from line {max(spans)[1]}"
        )
    rows = [row for row in rows if row[1] != headings]  # files that were joined repeat it
    headings = ["", *headings] if has_row_names(headings, rows) else headings
    width = max(n for n, heading in enumerate(headings, 1) if heading)
    for line, cells in rows:
        if any(cells[width:]):
            raise ValueError(
                f"line {line} has more cells than there are headings. "
                f"Put a text that holds {separator!r} in double quotes"
            )
    return headings[:width], [(n, cells + [""] * (width - len(cells))) for n, cells in rows], notes


def _rows(lines: Sequence[str], separator: str, above: int, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error:
        raise _StrayQuote(f"line {line} has a stray quote") from None


def _split_once(lines: Sequence[str], number_first: bool) -> list[Row]:
    """Names may hold spaces, so the split is after the number, or after the file's suffix."""
    pattern = r"(\S+)\s+(.+)" if number_first else r"(.+?\.[A-Za-z]{3,4}|\S+)\s+(.+)"
    matches = enumerate((re.fullmatch(pattern, line[:2000].strip()) for line in lines), 1)
    rows = [(n, [part.strip('"') for part in parts.groups()]) for n, parts in matches if parts]
    pad_a_separator = sum(bool(re.match(r"[,;|](\s|$)", cells[1])) for _, cells in rows)
    return [] if pad_a_separator > len(rows) / 2 else rows


def _rows_of_names(lines: Sequence[str], separator: str) -> Iterator[Row]:
    start = 0
    while start < len(lines):
        count = _lines_in_row(lines[start : start + _MOST_LINES], separator)
        if count > 1 or not _is_open(lines[start]):
            yield from _rows(lines[start : start + count], separator, start)
        elif any(cells := [c.strip().strip('"').strip() for c in lines[start].split(separator)]):
            yield start + 1, cells
        start += count


def _lines_in_row(lines: Sequence[str], separator: str) -> int:
    """A quoted cell may run on over lines, but not over lines that are rows themselves."""
    if not _is_open(lines[0]):
        return 1
    count = next((n for n, line in enumerate(lines[1:], 2) if _is_open(line)), 1)
    rows = list(_rows(lines[:count], separator, 0))
    joints = max([1, *(len(cells) - 1 for _, cells in rows)])
    filled = [line for line in lines[:count] if line.strip()]
    are_rows = sum(line.count(separator) >= joints for line in filled) > len(filled) / 2
    return 1 if are_rows or len(rows) > 1 else count


def _is_open(line: str) -> bool:
    return line.count('"') % 2 == 1


def _refuse_merged_rows(rows: list[Row], separator: str, width: int) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    seen = {each for _, cells in rows for each in enumerate(cells)}
    for line, cells in rows:
        for column in (n for n, cell in enumerate(cells) if "\n" in cell):
            breaks = _cells_at_breaks(cells[column], separator, column, width - column - 1)
            repeated = Counter(itertools.chain(*breaks))
            # Prose has commas too, so what they set apart must be like the rest of its column.
            usual = {
                (n, value)
                for (n, value), count in repeated.items()
                if separator == "\t"
                or (value.strip() and (count > 1 or (n, value.strip()) in seen))
                or re.fullmatch(r"-?[\d.]*\d", value)
            }
            if usual and sum(bool(usual & each) for each in breaks) >= len(breaks) / 2:
                last = line + "".join(cells).count("\n")
                raise _StrayQuote(f"line {line} has a stray quote, which runs on to line {last}")


def _cells_at_breaks(cell: str, separator: str, before: int, after: int) -> list[set[_Cell]]:
    """The cells that would end one row and begin the next at each line break, if there is room."""
    lines = [line.split(separator) for line in cell.split("\n") if line.strip()]
    return [
        {*enumerate(upper[len(upper) - after :], before + 1), *enumerate(lower[:before])}
        if len(upper) > after and len(lower) > before
        else set()
        for upper, lower in itertools.pairwise(lines)
    ]
