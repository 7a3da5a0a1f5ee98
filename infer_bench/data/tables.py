"""Label files and class lists, as people type them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from infer_bench.config import size_limits
from infer_bench.config.text_files import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.data.collection import some_of

_SEPARATORS = (",", ";", "\t", "|", " ")
_LABEL_HEADER = r"(true|ground truth|gt)?[ _-]?(label|class|category|target|y)(e?s)?[ _-]?(id|index|idx|name)?s?"  # noqa: E501
_SUFFIX = r"\.[A-Za-z]{3,4}$"
_NO_VALUE = r"nan|#n/a|#[a-z/0]+[!?]"  # as pandas and spreadsheets write it
_Row = tuple[int, list[str]]


def fold(text: str) -> str:
    """Equal for names that differ in letter case, spacing or Unicode form only."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    # The class 3 may be saved as 3.0, 3,00 or 3.0e+00, and its folder may be called 03.
    if re.fullmatch(r"\d(\.\d*)?e[+-]\d\d", folded):
        folded = f"{float(folded):.15g}"
    whole = re.fullmatch(r"\+?0*(\d+)(\.0+|,0{1,2})?", folded)
    return whole[1] if whole else folded


class _Finder:
    """Finds the item that a cell names: by its path, the end of its path, or without its suffix."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths = {name: index for index, name in enumerate(names)}
        self._loose: dict[str, int | None] = {}  # None: it fits several items
        for index, name in enumerate(names):
            path = PurePosixPath(name)
            for key in {fold(name), fold(path.name), fold(path.stem)}:
                self._loose[key] = None if key in self._loose else index

    def find(self, cell: str) -> int | None:
        """The item's index, -1 if the cell names none, or None if it could be several."""
        parts = cell.replace("\\", "/").split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            found = self._paths.get(tail, self._loose.get(fold(tail), -1))
            if found != -1:
                return found
        return -1


def read_labels(file: Path, names: Sequence[str]) -> tuple[list[str | None], list[str]]:
    """The label of each of `names`, and notes on the rows that were not used."""
    text, finder = read_user_text(file, size_limits.TEXT_FILE_BYTES), _Finder(names)
    separator, column = _name_column(text, finder, file)
    rows = [row for row in _rows(text, separator, file) if len(row[1]) > column]
    first = next(n for n, (_, cells) in enumerate(rows) if finder.find(cells[column]) != -1)
    label_column = _label_column(rows[:first], rows[first:], column, file)
    labels: list[str | None] = [None] * len(names)
    strangers = []
    for position, (line, cells) in enumerate(rows):
        index = finder.find(cells[column])
        label = cells[label_column] if label_column < len(cells) else ""
        label = "" if re.fullmatch(_NO_VALUE, label, re.IGNORECASE) else label
        if index is None:
            raise UsageError(
                f"{file}, line {line}: several files are called '{cells[column]}'. "
                "Give each file's path inside the data folder"
            )
        if index == -1:
            looks_like_file = re.search(_SUFFIX, cells[column]) and label
            if position > first or looks_like_file:
                strangers.append(cells[column])
        elif label and fold(labels[index] or label) != fold(label):
            raise UsageError(
                f"{file}, line {line}: '{cells[column]}' is labelled both '{labels[index]}' and "
                f"'{label}'. Keep one"
            )
        elif label:
            labels[index] = label
    note = f"{file}: {len(strangers)} rows name no file in the data ({some_of(strangers)})"
    return labels, [note] if strangers else []


def read_classes(file: Path) -> list[str]:
    """Class names in the order of the model's outputs: one a line, numbered or not."""
    text = read_user_text(file, size_limits.TEXT_FILE_BYTES)
    for separator in (*_SEPARATORS[:-1], ":", " "):
        cells = [[cell for cell in row if cell] for _, row in _rows(text, separator, file, True)]
        if numbered := _numbered(cells):
            return numbered
    lines = [re.sub(r"^[\s,;\"]+|[\s,;\"]+$", "", line) for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("#", "sep="))]
    headers = [n for n, line in enumerate(lines[:5]) if _is_header(line) or fold(line) == "name"]
    lines = lines[headers[0] + 1 :] if headers else lines
    return re.split(r"\s*[,;\t]\s*", lines[0]) if len(lines) == 1 else lines


def _is_header(cell: str) -> bool:
    return bool(re.fullmatch(_LABEL_HEADER, fold(cell)))


def _numbered(rows: list[list[str]]) -> list[str] | None:
    for number_at, name_at in ((0, 1), (1, 0)):
        pairs = [row for row in rows if len(row) >= 2 and fold(row[number_at]).isdecimal()]
        by_number = {int(fold(row[number_at])): row[name_at] for row in pairs}
        start = min(by_number, default=0)
        complete = sorted(by_number) == list(range(start, start + len(pairs)))
        if complete and start <= 1 and len(pairs) >= max(2, len(rows) / 2):
            return [by_number[number] for number in sorted(by_number)]
    return None


def _rows(text: str, separator: str, file: Path, number_first: bool = False) -> Iterator[_Row]:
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


def _name_column(text: str, finder: _Finder, file: Path) -> tuple[str, int]:
    """The separator and column under which the most rows name different items."""
    best, most = None, (False, 0)
    for separator in _SEPARATORS:
        found: dict[int, set[str]] = {}
        headed_label = set()
        for _, cells in _rows(text, separator, file):
            if sum(map(bool, cells)) < 2:
                continue
            for column, cell in enumerate(cells):
                if finder.find(cell) != -1:
                    found.setdefault(column, set()).add(cell)
                elif not found and _is_header(cell):
                    headed_label.add(column)
        for column in sorted(found.keys() - headed_label):
            # Where files are called 1.png, the label 1 names one too; a suffix settles it.
            rank = (any(re.search(_SUFFIX, cell) for cell in found[column]), len(found[column]))
            if rank > most:
                best, most = (separator, column), rank
    if not best:
        raise UsageError(
            f"{file}: no row names a file of the data. Write one `file name,label` on each line; "
            "a list of class names goes in --classes"
        )
    return best


def _label_column(above: list[_Row], rows: list[_Row], name_column: int, file: Path) -> int:
    filled = Counter(n for _, cells in rows for n, cell in enumerate(cells) if cell)
    others = sorted(set(filled) - {name_column})
    if len(others) == 1:
        return others[0]
    for _, header in reversed(above):
        named = [n for n in others if n < len(header) and _is_header(header[n])]
        exact = [n for n in named if fold(header[n]) == "label"]
        if len(exact or named) == 1:
            return (exact or named)[0]
    raise UsageError(
        f"{file}, line {rows[0][0]}: {len(others)} columns could hold the label. "
        "Head the right one `label`, or remove the others"
    )
