"""`--labels`: a table of files and their classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infer_bench.config.size_limits import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.data.collection import Label, some_of
from infer_bench.data.file_columns import FILE_HEADINGS, SUFFIX, Finder, rows_naming_files
from infer_bench.standalone.text_runner.cells import (
    fold,
    has_value,
    is_key_heading,
    is_label_heading,
)
from infer_bench.standalone.text_runner.rows import Row

_BOOLEANS = {"0": False, "1": True, "false": False, "true": True, "-1": False}
_BOOLEAN_SHARE = 0.8  # from this share of 0 and 1, a column is one class's
# Under these shares of the items, second labels are taken for mistakes or corrections.
SEVERAL_IN_A_ROW, _SEVERAL_IN_ADJACENT_ROWS, _SEVERAL_IN_ANY_ROWS = 0.1, 0.25, 0.5


@dataclass(frozen=True)
class LabelTable:
    labels: list[Label]  # of each item
    notes: list[str]  # on the rows and columns that were not used
    columns: tuple[str, ...] = ()  # the classes in order, where each has a column of 0 and 1


def read_labels(file: Path, names: Sequence[str], several: bool = False) -> LabelTable:
    """With `several`, or where many items have several rows, an item gets all their labels."""
    text, finder = read_user_text(file), Finder(names)
    rows, column = rows_naming_files(text, finder, file)
    first = next(n for n, (_, cells) in enumerate(rows) if finder.find(cells[column]) != -1)
    above = _heading_rows(rows[:first], column)
    body = [row for row in rows if finder.find(row[1][column]) != -1]
    header = above[-1][1] if above else []
    classes = _class_columns(header, body, column, file)
    columns = list(classes) or _label_columns(above, body, column, file)
    found: dict[int, list[_LabelledRow]] = defaultdict(list)
    unmatched = []
    for position, (line, cells) in enumerate(rows):
        index = finder.find(cells[column])
        filled = {n: cells[n] for n in columns if n < len(cells) and has_value(cells[n])}
        if index is None:
            raise UsageError(
                f"{file}, line {line}: several files are called '{cells[column]}'. "
                "Give each file's path inside the data folder"
            )
        if index == -1:
            if cells == header:  # joined files repeat the headings
                continue
            if position > first or (filled and re.search(SUFFIX, cells[column])):
                unmatched.append(cells[column] or f"line {line}")
        elif filled:
            if classes:
                filled = {n: classes[n] for n, cell in filled.items() if _BOOLEANS[fold(cell)]}
            labels = {fold(label): label for label in filled.values()}
            found[index].append(_LabelledRow(position, line, cells[column], labels))
    if not several:
        _refuse_stray_labels(list(found.values()), file)
    each: list[Label] = [None] * len(names)
    for index, own in found.items():
        written = _labels_of(own)
        each[index] = written[0] if len(written) == 1 else written
    notes = _unread_column_notes(header, body, {column, *columns})
    if unmatched:
        notes.insert(0, f"{len(unmatched)} rows name no file in the data ({some_of(unmatched)})")
    return LabelTable(each, [f"{file}: {note}" for note in notes], tuple(classes.values()))


def _heading_rows(above: list[Row], name_column: int) -> list[Row]:
    """Keep the rows down to the headings. Below may be units, or files that the data lacks."""
    for at, (_, cells) in reversed([*enumerate(above)]):
        names_files = any(re.fullmatch(each, fold(cells[name_column])) for each in FILE_HEADINGS)
        if names_files and sum(map(bool, cells)) > 1:
            return above[: at + 1]
    rows = (row for row in above if not re.search(SUFFIX, row[1][name_column]))
    return [row for row in rows if not fold(row[1][name_column]).isdecimal()]


@dataclass(frozen=True)
class _LabelledRow:
    position: int
    line: int
    name: str
    labels: dict[str, str]  # by their folded form


def _labels_of(rows: list[_LabelledRow]) -> tuple[str, ...]:
    labels: dict[str, str] = {}
    for row in rows:
        for key, label in row.labels.items():
            labels.setdefault(key, label)
    return tuple(labels.values())


def _refuse_stray_labels(items: list[list[_LabelledRow]], file: Path) -> None:
    """A few items with no class or a second one would change the metric of them all."""
    at_odds = [r for r in items if any(row.labels.keys() != r[0].labels.keys() for row in r)]
    odd = at_odds or [rows for rows in items if len(rows[0].labels) != 1]
    if at_odds:
        adjacent = all(rows[-1].position - rows[0].position < len(rows) for rows in at_odds)
        share = _SEVERAL_IN_ADJACENT_ROWS if adjacent else _SEVERAL_IN_ANY_ROWS
        enough = max(2, share * len(items))
    else:
        enough = SEVERAL_IN_A_ROW * len(items)
    if not odd or len(odd) >= enough:
        return
    rows = odd[0]
    row = next((row for row in rows if row.labels.keys() != rows[0].labels.keys()), rows[0])
    labels = _labels_of(rows)
    if len(labels) > 1:
        fault = f"is labelled both '{labels[0]}' and '{labels[1]}'"
    else:
        fault = "has no class ticked"
    raise UsageError(
        f"{file}, line {row.line}: '{row.name}' {fault} ({len(odd)} of {len(items)} items are "
        "so). Give each item one label, or give --metric map if items may have several"
    )


def _unread_column_notes(header: list[str], rows: list[Row], used: set[int]) -> list[str]:
    filled = {n for _, cells in rows for n, cell in enumerate(cells) if has_value(cell)}
    keys = {n for n, cell in enumerate(header) if is_key_heading(cell)}
    unread = [_heading(header, n) for n in sorted(filled - used - keys)]
    return [f"columns that are not read: {some_of(unread, 8)}"] if unread else []


def _heading(header: list[str], column: int) -> str:
    return f"'{header[column]}'" if any(header[column : column + 1]) else f"column {column + 1}"


def _class_columns(
    header: list[str], rows: list[Row], name_column: int, file: Path
) -> dict[int, str]:
    """The class of each column, if the table has a column of 0 and 1 for each class."""
    values: dict[int, dict[int, str]] = defaultdict(dict)  # by column and line
    for line, cells in rows:
        for n, cell in enumerate(cells):
            if n != name_column and has_value(cell):
                values[n][line] = fold(cell)
    others = {
        n: [at for at, cell in each.items() if cell not in _BOOLEANS] for n, each in values.items()
    }
    boolean = sorted(n for n in values if len(others[n]) <= (1 - _BOOLEAN_SHARE) * len(values[n]))
    if len(boolean) < 2 or any(is_label_heading(header[n]) for n in values if n < len(header)):
        return {}
    if len(header) <= boolean[-1] and len(boolean) < len(values):
        return {}
    for n in sorted(set(values) - set(boolean)):
        is_key = n < len(header) and is_key_heading(header[n])
        if len(values[n]) > len(rows) / 2 and len({*values[n].values()}) > 1 and not is_key:
            flags = some_of([_heading(header, each) for each in boolean], 3)
            raise UsageError(
                f"{file}: are the labels in {_heading(header, n)}, or in the columns of 0 and 1 "
                f"({flags})? Head that column `label` if they are in it, and remove it if not"
            )
    for n in (n for n in boolean if others[n]):
        line = others[n][0]
        raise UsageError(
            f"{file}, line {line}: {_heading(header, n)} has '{values[n][line]}'. Write 0 or 1, "
            "or head the column of the labels `label`"
        )
    if len(header) <= boolean[-1]:
        return {n: str(at) for at, n in enumerate(boolean)}
    return {n: header[n] for n in boolean}


def _label_columns(above: list[Row], rows: list[Row], name_column: int, file: Path) -> list[int]:
    filled = Counter(n for _, cells in rows for n, cell in enumerate(cells) if cell)
    others = sorted(set(filled) - {name_column})
    if len(others) == 1:
        return others
    for _, header in reversed(above):
        named = [n for n in others if n < len(header) and is_label_heading(header[n])]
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
