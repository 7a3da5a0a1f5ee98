"""Texts and their labels, from CSV or JSON Lines.

`--deploy` copies this file beside cells.py, so it needs only that. A fault is a ValueError.
"""

import csv
import io
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cells import fold, has_value, is_key_heading, is_label_heading, is_text_column

_SEPARATORS = (",", ";", "\t", "|")
_NO_SEPARATOR = "\x1f"
_TEXT_HEADING = (
    r"((\w+ )?text|sentence|review|content|comment|tweet|message|body|document|question|query"
    r"|input|utterance|title|headline|description|abstract|passage)s?( ?\d)?"
)
_LABEL_HEADING = r"sentiment|intent|topic|emotion|polarity"  # beside those of any table
_MOST_TITLES, _SAMPLED = 20, 200
_Row = tuple[int, list[Any]]  # its first line, and its cells
_Cell = tuple[int, str]  # its column, and its value


class _StrayQuote(ValueError):
    pass


@dataclass(frozen=True)
class Texts:
    lines: list[int]
    texts: list[str]
    labels: list[str | tuple[str, ...] | None] | None
    notes: list[str]
    unread_texts: tuple[str, ...]  # the headings of further columns of text


def read_texts(content: str, file: Path, with_labels: bool) -> Texts:
    is_json = file.suffix.lower() in (".jsonl", ".ndjson")
    on_the_form: list[str] = []
    headings, rows = _json_lines(content, file) if is_json else _table(content, file, on_the_form)
    column = _text_column(headings, rows, file)
    label_column = _label_column(headings, column, file) if with_labels else None
    kept, empty = [], []
    for line, cells in rows:
        if isinstance(cells[column], dict | list):
            raise ValueError(f"{file}, line {line}: '{headings[column]}' is not one text")
        if text := _text(cells[column]):
            kept.append((line, text, cells))
        else:
            empty.append(line)
    if not kept:
        raise ValueError(f"{file} holds no texts under '{headings[column]}'. Add some")
    labels = None if label_column is None else [_label(row[label_column]) for _, _, row in kept]
    unread = _unread_columns(headings, rows, (column, label_column))
    notes = _on_the_columns(headings, column, label_column, with_labels, unread)
    if empty:
        notes.append(f"{len(empty)} rows with no text were left out, the first on line {empty[0]}")
    lines, texts = [line for line, _, _ in kept], [text for _, text, _ in kept]
    notes += [*on_the_form, *_on_contradictions(lines, texts, labels or [])]
    unread_texts = tuple(name for name, is_text in unread.items() if is_text)
    return Texts(lines, texts, labels, [f"{file}: {note}" for note in notes], unread_texts)


def _on_contradictions(lines: list[int], texts: list[str], labels: list[Any]) -> Iterator[str]:
    seen: dict[str, dict[str, int]] = defaultdict(dict)
    for line, text, label in zip(lines, texts, labels):  # noqa: B905  (there may be no labels)
        if label is not None:
            seen[text].setdefault(fold(str(label)), line)
    if twice := [list(each.values()) for each in seen.values() if len(each) > 1]:
        yield (
            f"{len(twice)} texts have several rows with different labels, such as lines "
            f"{twice[0][0]} and {twice[0][1]}. Each row is scored, so remove any that was corrected"
        )


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()  # NaN differs from itself


def _label(value: Any) -> str | tuple[str, ...] | None:
    if isinstance(value, list):
        return tuple(map(_text, value))
    return text if has_value(text := _text(value)) and text != "NA" else None  # NA is R's


def _json_lines(content: str, file: Path) -> tuple[list[str], list[_Row]]:
    records = []
    for number, line in enumerate(content.split("\n"), 1):  # splitlines would split some texts
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(
                f"{file}, line {number} is not one JSON object. Write each as "
                '{"text": "…", "label": "…"}; in pandas, to_json(orient="records", lines=True)'
            )
        records.append((number, record))
    if not records:
        raise ValueError(f"{file} is empty. Add some texts")
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if len(keys) > _SAMPLED + max(len(record) for _, record in records):
        raise ValueError(f"{file}: its lines have different keys. Give each `text` and `label`")
    return keys, [(number, [record.get(key) for key in keys]) for number, record in records]


def _table(content: str, file: Path, notes: list[str]) -> tuple[list[str], list[_Row]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    separator, header_line, headings = _header(content, file)
    lines = io.StringIO(content).readlines()
    body = lines[header_line:]
    try:
        rows = list(_rows(body, separator, header_line, strict=True))
        _refuse_merged_rows(rows, separator, len(headings))
    except _StrayQuote as stray:
        # Such files are often written with no quoting, so that a quote is a part of the text.
        plain = separator in ("\t", _NO_SEPARATOR) and '"' not in lines[header_line - 1]
        rows = list(_rows(body, separator, header_line, quoting=csv.QUOTE_NONE))
        width = len(list(filter(None, headings)))
        if not plain or any(len(cells) < width and '"' in "".join(cells) for _, cells in rows):
            raise ValueError(
                f"{file}, {stray}. Put the whole text in double quotes, and double each quote "
                "inside it"
            ) from None
        notes.append(f"{stray}, so each line is read as one row, and quotes as parts of its text")
    if spans := [(n, line) for line, cells in rows if (n := "".join(cells).count("\n"))]:
        notes.append(
            f"{len(spans)} rows run on over several lines between quotes; the longest has "
            f"{max(spans)[0] + 1}, from line {max(spans)[1]}"
        )
    rows = [row for row in rows if row[1] != headings]  # files that were joined repeat it
    if rows and all(len(c) == len(headings) + 1 and c[0].isdecimal() for _, c in rows):
        headings = ["", *headings]  # R's write.table gives its row names no heading
    width = max(n for n, heading in enumerate(headings, 1) if heading)
    for line, cells in rows:
        if any(cells[width:]):
            raise ValueError(
                f"{file}, line {line} has more cells than there are headings. "
                f"Put a text that holds {separator!r} in double quotes"
            )
    return headings[:width], [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _header(content: str, file: Path) -> tuple[str, int, list[str]]:
    """The separator, and the line and cells of the headings. There may be titles above them."""
    found = []
    for number, line in enumerate(itertools.islice(io.StringIO(content), _MOST_TITLES), 1):
        for separator in _SEPARATORS:
            for _, cells in _rows([line], separator, 0):
                known = sum(_heads_texts(cell) or _heads_labels(cell) for cell in cells)
                filled = sum(map(bool, cells))
                # A title such as "Reviews" could head a column, so the best line is taken.
                rank = (known > 1, "text" in map(fold, cells), filled > 1, -number, len(cells))
                if known:
                    found.append((rank, separator, number, cells))
    if not found:
        raise ValueError(
            f"{file}: which column holds the texts? Head it `text`, and that of any labels "
            "`label`, in a first line such as: text,label"
        )
    _, separator, number, cells = max(found)
    return (separator if len(cells) > 1 else _NO_SEPARATOR), number, cells


def _rows(lines: Sequence[str], separator: str, above: int, **dialect: Any) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error:
        raise _StrayQuote(f"line {line} has a stray quote") from None


def _refuse_merged_rows(rows: list[_Row], separator: str, width: int) -> None:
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
    """At each line break, the cells that would end one row and begin the next, if there is room."""
    lines = [line.split(separator) for line in cell.split("\n") if line.strip()]
    return [
        {*enumerate(upper[len(upper) - after :], before + 1), *enumerate(lower[:before])}
        if len(upper) > after and len(lower) > before
        else set()
        for upper, lower in itertools.pairwise(lines)
    ]


def _heads_texts(heading: str) -> bool:
    return bool(re.fullmatch(_TEXT_HEADING, fold(heading))) and not _heads_labels(heading)


def _heads_labels(heading: str) -> bool:
    name = fold(heading).removesuffix(" text")  # `label_text` has the labels' names
    return is_label_heading(name) or bool(re.fullmatch(_LABEL_HEADING, name))


def _text_column(headings: list[str], rows: list[_Row], file: Path) -> int:
    def is_prose(column: int) -> bool:
        values = [_text(cells[column]) for _, cells in rows[:_SAMPLED]]
        return sum(value.count(" ") >= 2 for value in values) > len(values) / 2

    if "text pair" in map(fold, headings):
        raise ValueError(f"{file} holds pairs of texts, which are not read. Give one text a row")
    others = [n for n, each in enumerate(headings) if not _heads_labels(each)]
    fitting = (
        [n for n in others if fold(headings[n]) == "text"]
        or [n for n in others if _heads_texts(headings[n]) or is_prose(n)]
        or [n for n in others if not is_key_heading(headings[n])]
    )
    if len(fitting) != 1:
        names = _either([headings[n] for n in fitting] or headings)
        raise ValueError(f"{file}: which holds the texts, {names}? Name only that one `text`")
    return fitting[0]


def _label_column(headings: list[str], text_column: int, file: Path) -> int | None:
    named = [n for n, each in enumerate(headings) if n != text_column and _heads_labels(each)]
    fitting = [n for n in named if fold(headings[n]) == "label"] or named
    if len(fitting) > 1:
        names = _either([headings[n] for n in fitting])
        raise ValueError(f"{file}: which holds the labels, {names}? Name only that one `label`")
    return fitting[0] if fitting else None


def _unread_columns(
    headings: list[str], rows: list[_Row], used: tuple[int | None, ...]
) -> dict[str, bool]:
    """By its heading, whether each holds text. A row index and an empty column are no loss."""
    found = {}
    for n, heading in enumerate(headings):
        filled = filter(None, (_flat(cells[n]) for _, cells in rows))
        values = list(itertools.islice(filled, _SAMPLED))
        if n in used or not values or (not heading and all(map(str.isdecimal, values))):
            continue
        names_classes = _heads_labels(heading) and len(set(values)) <= max(len(values) / 2, 3)
        is_text = not names_classes and is_text_column(heading, values)
        found[heading or f"column {n + 1}"] = is_text
    return found


def _flat(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_flat, value.values() if isinstance(value, dict) else value)).strip()
    return _text(value)


def _on_the_columns(
    headings: list[str],
    column: int,
    label_column: int | None,
    with_labels: bool,
    unread: dict[str, bool],
) -> list[str]:
    texts = [name for name, is_text in unread.items() if is_text]
    others = [name for name, is_text in unread.items() if not is_text]
    notes = []
    if texts:
        notes.append(
            f"the model is given only '{headings[column]}', and never sees the text in "
            f"{_either(texts)}. Join them into one column if it needs both, or remove the other"
        )
    could_label = [name for name in others if not is_key_heading(name)]
    if label_column is None and with_labels and could_label:
        notes.append(
            f"no labels, so no accuracy. If {_either(could_label)} has them, name it `label`"
        )
    if others:
        read = [f"the texts are read from '{headings[column]}'"]
        if label_column is not None:
            read.append(f"the labels from '{headings[label_column]}'")
        notes.append(f"{', '.join(read)}, and nothing from {_either(others)}")
    return notes


def _either(names: Sequence[str]) -> str:
    more = [f"{len(names) - 8} more"] if len(names) > 8 else []
    return " or ".join([f"'{name[:40]}'" for name in names[:8]] + more) or "which has no columns"
