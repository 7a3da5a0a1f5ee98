"""Rows of cells, as people type them and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError

SEPARATORS = (",", ";", "\t", "|", " ")
Row = tuple[int, list[str]]  # its line, and its cells


def rows_of(text: str, separator: str, file: Path, number_first: bool = False) -> Iterator[Row]:
    if separator == " ":  # names may hold spaces, so split once: after the suffix, if there is one
        pattern = r"(\S+)\s+(.+)" if number_first else r"(.+?\.[A-Za-z]{3,4}|\S+)\s+(.+)"
        for number, line in enumerate(text.splitlines(), 1):
            if parts := re.fullmatch(pattern, line[:2000].strip()):
                yield number, [part.strip('"') for part in parts.groups()]
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(
            f"{file}, line {reader.line_num}: {error}. Look for a stray quote"
        ) from None
