"""Rows of cells, as people type them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError

SEPARATORS = (",", ";", "\t", "|", " ")
_LABEL_HEADER = r"(true|ground truth|gt)?[ _-]?(label|class|category|target|y)(e?s)?[ _-]?(id|index|idx|name)?s?"  # noqa: E501
Row = tuple[int, list[str]]  # its line, and its cells


def fold(text: str) -> str:
    """Equal for names that differ in letter case, spacing or Unicode form only."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    # The class 3 may be saved as 3.0, 3,00 or 3.0e+00, and its folder may be called 03.
    if re.fullmatch(r"\d(\.\d*)?e[+-]\d\d", folded):
        folded = f"{float(folded):.15g}"
    whole = re.fullmatch(r"\+?0*(\d+)(\.0+|,0{1,2})?", folded)
    return whole[1] if whole else folded


def is_label_heading(cell: str) -> bool:
    return bool(re.fullmatch(_LABEL_HEADER, fold(cell)))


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
