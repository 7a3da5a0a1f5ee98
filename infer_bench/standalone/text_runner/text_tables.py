"""Texts and their labels, from CSV or JSON Lines. A fault is a ValueError."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cells import fold, has_value, is_key_heading, is_label_heading, is_text_column
from .rows import Row, lines_of, readings, rows_of_prose

_TEXT_HEADING = (
    r"((\w+ )?text|sentence|review|content|comment|tweet|message|body|document|question|query"
    r"|input|utterance|title|headline|description|abstract|passage)s?( ?\d)?"
)
_LABEL_HEADING = r"sentiment|intent|topic|emotion|polarity"  # beside those of any table
_MOST_TITLES, _SAMPLED = 20, 200


@dataclass(frozen=True)
class Texts:
    lines: list[int]
    texts: list[str]
    labels: list[str | tuple[str, ...] | None] | None
    notes: list[str]
    unread_texts: tuple[str, ...]  # the headings of further columns of text


def read_texts(content: str, file: Path, with_labels: bool) -> Texts:
    is_json = file.suffix.lower() in (".jsonl", ".ndjson")
    headings, rows, format_notes = (_json_lines if is_json else _table)(content, file)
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
    notes = _column_notes(headings, column, label_column, with_labels, unread)
    if empty:
        notes.append(f"{len(empty)} rows with no text were left out, the first on line {empty[0]}")
    lines, texts = [line for line, _, _ in kept], [text for _, text, _ in kept]
    notes += [*format_notes, *_contradiction_notes(lines, texts, labels or [])]
    unread_texts = tuple(name for name, is_text in unread.items() if is_text)
    return Texts(lines, texts, labels, [f"{file}: {note}" for note in notes], unread_texts)


def _contradiction_notes(lines: list[int], texts: list[str], labels: list[Any]) -> Iterator[str]:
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


def _json_lines(content: str, file: Path) -> tuple[list[str], list[Row], list[str]]:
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
    return keys, [(number, [record.get(key) for key in keys]) for number, record in records], []


def _table(content: str, file: Path) -> tuple[list[str], list[Row], list[str]]:
    lines, found = lines_of(content), []
    for number, line in enumerate(lines[:_MOST_TITLES], 1):
        for separator, cells in ((s, row[1]) for s, rows in readings([line]) for row in rows):
            if known := sum(_heads_texts(cell) or _heads_labels(cell) for cell in cells):
                # A title such as "Reviews" could head a column, so the best line is taken.
                several = sum(map(bool, cells)) > 1
                rank = (known > 1, "text" in map(fold, cells), several, -number, len(cells))
                found.append((rank, separator, (number, cells)))
    if not found:
        raise ValueError(
            f"{file}: which column holds the texts? Head it `text`, and that of any labels "
            "`label`, in a first line such as: text,label"
        )
    try:
        return rows_of_prose(lines, *max(found)[1:])
    except ValueError as error:
        raise ValueError(f"{file}, {error}") from None


def _heads_texts(heading: str) -> bool:
    return bool(re.fullmatch(_TEXT_HEADING, fold(heading))) and not _heads_labels(heading)


def _heads_labels(heading: str) -> bool:
    name = fold(heading).removesuffix(" text")  # `label_text` has the labels' names
    return is_label_heading(name) or bool(re.fullmatch(_LABEL_HEADING, name))


def _text_column(headings: list[str], rows: list[Row], file: Path) -> int:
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
    headings: list[str], rows: list[Row], used: tuple[int | None, ...]
) -> dict[str, bool]:
    """Whether each unread column holds text, by heading. A row index or empty one is left out."""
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


def _column_notes(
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
