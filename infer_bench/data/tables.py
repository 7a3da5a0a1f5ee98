"""Label files and class lists, as people type them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from infer_bench.config import size_limits
from infer_bench.config.text_files import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.data.collection import Label, some_of

_SEPARATORS = (",", ";", "\t", "|", " ")
_LABEL_HEADER = r"(true|ground truth|gt)?[ _-]?(label|class|category|target|y)(e?s)?[ _-]?(id|index|idx|name)?s?"  # noqa: E501
_SUFFIX = r"\.[A-Za-z]{3,4}$"
_NO_VALUE = r"nan|#n/a|#[a-z/0]+[!?]"  # as pandas and spreadsheets write it
_TICKS = {"0": False, "1": True, "false": False, "true": True, "-1": False}
_SEVERAL_SHARE = 0.05  # fewer items than this with a second label are taken for slips
_Row = tuple[int, list[str]]


def fold(text: str) -> str:
    """Equal for names that differ in letter case, spacing or Unicode form only."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    # The class 3 may be saved as 3.0, 3,00 or 3.0e+00, and its folder may be called 03.
    if re.fullmatch(r"\d(\.\d*)?e[+-]\d\d", folded):
        folded = f"{float(folded):.15g}"
    whole = re.fullmatch(r"\+?0*(\d+)(\.0+|,0{1,2})?", folded)
    return whole[1] if whole else folded


class Finder:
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


@dataclass(frozen=True)
class LabelTable:
    labels: list[Label]  # of each item
    notes: list[str]  # on the rows that were not used
    columns: tuple[str, ...] = ()  # the classes in order, where each has a column of 0 and 1


def read_labels(file: Path, names: Sequence[str], several: bool = False) -> LabelTable:
    """With `several`, or where many items have several rows, an item gets all their labels."""
    text, finder = read_user_text(file, size_limits.TEXT_FILE_BYTES), Finder(names)
    separator, column = _name_column(text, finder, file)
    rows = [row for row in _rows(text, separator, file) if len(row[1]) > column]
    first = next(n for n, (_, cells) in enumerate(rows) if finder.find(cells[column]) != -1)
    ticked = _class_columns(rows[:first], rows[first:], column)
    columns = list(ticked) or _label_columns(rows[:first], rows[first:], column, file)
    found: dict[int, dict[str, str]] = {}
    strangers, conflicts = [], []
    for position, (line, cells) in enumerate(rows):
        index = finder.find(cells[column])
        filled = {n: cells[n] for n in columns if n < len(cells) and _has_value(cells[n])}
        if index is None:
            raise UsageError(
                f"{file}, line {line}: several files are called '{cells[column]}'. "
                "Give each file's path inside the data folder"
            )
        if index == -1:
            if position > first or (filled and re.search(_SUFFIX, cells[column])):
                strangers.append(cells[column])
        elif filled:
            if ticked:
                filled = {n: ticked[n] for n, cell in filled.items() if _TICKS[fold(cell)]}
            labels = {fold(label): label for label in filled.values()}
            before = found.setdefault(index, labels)
            if new := [label for key, label in labels.items() if key not in before]:
                old = next(iter(before.values()), "")
                conflicts.append(
                    f"{line}: '{cells[column]}' is labelled both '{old}' and '{new[0]}'"
                )
                before |= labels
    if conflicts and not several and len(conflicts) < max(2, _SEVERAL_SHARE * len(found)):
        raise UsageError(
            f"{file}, line {conflicts[0]}. Keep one, or give --metric map if items may have several"
        )
    each: list[Label] = [None] * len(names)
    for index, labels in found.items():
        written = tuple(labels.values())
        each[index] = written[0] if len(written) == 1 else written
    note = f"{file}: {len(strangers)} rows name no file in the data ({some_of(strangers)})"
    return LabelTable(each, [note] if strangers else [], tuple(ticked.values()))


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


def _has_value(cell: str) -> bool:
    return bool(cell) and not re.fullmatch(_NO_VALUE, cell, re.IGNORECASE)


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


def _name_column(text: str, finder: Finder, file: Path) -> tuple[str, int]:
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


def _class_columns(above: list[_Row], rows: list[_Row], name_column: int) -> dict[int, str]:
    """By column, its class, if the table has a column of 0 and 1 for each."""
    filled = {(n, cell) for _, cells in rows for n, cell in enumerate(cells) if _has_value(cell)}
    others = {n for n, _ in filled} - {name_column}
    ticks = sorted(others - {n for n, cell in filled if fold(cell) not in _TICKS})
    header = above[-1][1] if above else []
    if len(ticks) < 2 or any(_is_header(header[n]) for n in others if n < len(header)):
        return {}
    if len(header) <= ticks[-1]:
        return {n: str(at) for at, n in enumerate(ticks)} if len(ticks) == len(others) else {}
    return {n: header[n] for n in ticks}


def _label_columns(above: list[_Row], rows: list[_Row], name_column: int, file: Path) -> list[int]:
    filled = Counter(n for _, cells in rows for n, cell in enumerate(cells) if cell)
    others = sorted(set(filled) - {name_column})
    if len(others) == 1:
        return others
    for _, header in reversed(above):
        named = [n for n in others if n < len(header) and _is_header(header[n])]
        exact = [n for n in named if fold(header[n]) == "label"]
        if len(exact or named) == 1:
            only = (exact or named)[0]
            # Labels that were typed with commas between them spill past the last heading.
            return [only, *(n for n in others if only == len(header) - 1 and n > only)]
    if not above and len({sum(map(bool, cells)) for _, cells in rows}) > 1:
        return others  # rows as long as their items have labels
    raise UsageError(
        f"{file}, line {rows[0][0]}: {len(others)} columns could hold the label. "
        "Head the right one `label`, or remove the others"
    )
