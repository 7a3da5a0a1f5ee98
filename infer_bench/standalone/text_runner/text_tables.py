"""Texts and their labels, from CSV or JSON Lines. A fault is a ValueError."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cells import fold, has_value, is_key_heading, is_label_heading, is_text_column
from .rows import Row, lines_of, readings, rows_of_prose

_TEXT_HEADING = (
    r"((\w+ )?text|sentence|review|content|comment|tweet|message|body|document|question|query"
    r"|input|utterance|title|headline|description|abstract|passage|premise|hypothesis)s?"
    r"( ?\d| [ab]| pair)?"
)
_FIRST_OF_A_PAIR = r"(search )?(query|question)( text)?|premise|anchor"
_SECOND_OF_A_PAIR = r"(text|sentence) pair"
_RANKED = r"(\w+ )?(product|item|candidate)( name)?"  # a text only beside a query
_ABOUT_A_TEXT = r"(\w+ )?(title|headline|subject|summary)"  # beside a text, it is no partner
_SCORE_HEADING = r"(\w+ )?(score|similarity|relevance|grade|rating)|rel|sim|is duplicate"
_LABEL_HEADING = r"sentiment|intent|topic|emotion|polarity"  # beside those of any table
_MOST_TITLES, _SAMPLED = 20, 200


@dataclass(frozen=True)
class Texts:
    lines: list[int]
    texts: list[str | tuple[str, str]]
    labels: list[str | tuple[str, ...] | None] | None
    notes: list[str]
    unread_texts: tuple[str, ...]  # the headings of further columns of text
    headings: list[str]  # of the column of the texts, or of a pair's two

    @property
    def are_pairs(self) -> bool:
        return len(self.headings) == 2

    @property
    def are_twins(self) -> bool:
        return _are_twins(self.headings)


def read_texts(
    content: str, file: Path, with_labels: bool, outputs: Sequence[str] = (), scored: bool = False
) -> Texts:
    """Each of `outputs` may have a column of labels. With `scored`, a label may be a score."""
    is_json = file.suffix.lower() in (".jsonl", ".ndjson")
    headings, rows, format_notes = (_json_lines if is_json else _table)(content, file)
    columns, label_columns = _text_columns(headings, rows, file), []
    if with_labels:
        label_columns = _label_columns(headings, columns, outputs, scored or len(columns) > 1, file)
    lines, texts, labels, empty = [], list[Any](), list[Any](), []
    for line, cells in rows:
        if nested := [n for n in columns if isinstance(cells[n], dict | list)]:
            raise ValueError(f"{file}, line {line}: '{headings[nested[0]]}' is not one text")
        if not all(own := tuple(_text(cells[n]) for n in columns)):
            empty.append(line)
            continue
        lines.append(line)
        texts.append(own if len(own) > 1 else own[0])
        if given := [cells[n] for n in label_columns]:
            labels.append(_label(given if len(given) > 1 else given[0]))
    read = [headings[n] for n in columns]
    if not lines:
        raise ValueError(f"{file} holds no texts under {_all_of(read)}. Add some")
    unread = _unread_columns(headings, rows, (*columns, *label_columns))
    notes = _column_notes(read, [headings[n] for n in label_columns], with_labels, unread)
    if empty:
        notes.append(f"{len(empty)} rows with no text were left out, the first on line {empty[0]}")
    notes = [
        f"{file}: {n}" for n in (*notes, *format_notes, *_contradiction_notes(lines, texts, labels))
    ]
    unread_texts = tuple(name for name, is_text in unread.items() if is_text)
    return Texts(lines, texts, labels or None, notes, unread_texts, read)


def _contradiction_notes(lines: list[int], texts: list[Any], labels: list[Any]) -> Iterator[str]:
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
            if known := sum(_heads_texts(c) or _heads_labels(c) or _heads_scores(c) for c in cells):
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


def _heads_scores(heading: str) -> bool:
    return bool(re.fullmatch(_SCORE_HEADING, fold(heading)))


def _text_columns(headings: list[str], rows: list[Row], file: Path) -> list[int]:
    def is_prose(column: int) -> bool:
        values = [_text(cells[column]) for _, cells in rows[:_SAMPLED]]
        return sum(value.count(" ") >= 2 for value in values) > len(values) / 2

    others = [n for n, each in enumerate(headings) if not _heads_labels(each)]
    likely = [n for n in others if _heads_texts(headings[n]) or is_prose(n)]
    values = {n: [_flat(cells[n]) for _, cells in rows[:_SAMPLED]] for n in others}
    if pair := _pair_among(headings, values):
        return pair
    fitting = (
        [n for n in others if fold(headings[n]) == "text"]
        or likely
        or [n for n in others if not is_key_heading(headings[n])]
    )
    if len(fitting) != 1:
        names = _either([headings[n] for n in fitting] or headings)
        raise ValueError(
            f"{file}: which holds the texts, {names}? Name only that one `text`. For pairs, name "
            "the second `text_pair`"
        )
    return fitting


def _pair_among(headings: list[str], values: dict[int, list[str]]) -> list[int] | None:
    """The two columns of a pair, in the order in which a model takes them."""

    def named(pattern: str, columns: Iterable[int]) -> list[int]:
        return [n for n in columns if re.fullmatch(pattern, fold(headings[n]))]

    def is_filled(n: int) -> bool:
        words = {word for word in " ".join(values[n]).split() if any(map(str.isalpha, word))}
        return len(words) > (len(values[n]) > 2)  # one word in every row is a placeholder

    headed = [n for n in values if _heads_texts(headings[n])]
    if len(headed) == 2 and _are_twins([headings[n] for n in headed]):
        return sorted(headed, key=lambda n: fold(headings[n]))
    texts = [n for n in values if is_text_column(headings[n], values[n])]
    firsts = [n for n in named(_FIRST_OF_A_PAIR, values) if is_filled(n)]
    seconds, about = named(_SECOND_OF_A_PAIR, values), named(_ABOUT_A_TEXT, values)
    placed = (*named(_FIRST_OF_A_PAIR, values), *seconds, *about)
    rest = [n for n in values if n in headed + texts and n not in placed]
    if seconds:
        pair = [*(named("text", rest) or rest), *seconds]
    elif firsts:
        likeliest = [n for n in rest if n in headed]
        pair = [*firsts, *(likeliest or rest or about or named(_RANKED, values))]
    else:  # a text beside notes or a date is no pair
        alike = len({n in headed for n in rest}) == 1 and set(rest) <= set(texts)
        pair = rest if alike and not named("text", rest) else []
    return pair if len(pair) == 2 else None


def _are_twins(headings: list[str]) -> bool:
    """Whether they differ only in their numbers or letters, as `sentence1` and `sentence2` do."""
    return len({re.sub(r" ?(\d|\b[ab])$", "", fold(each)) for each in headings}) == 1


def _label_columns(
    headings: list[str], texts: list[int], outputs: Sequence[str], scored: bool, file: Path
) -> list[int]:
    others = {n: fold(each) for n, each in enumerate(headings) if n not in texts}
    by_name = {name: n for n, name in others.items()}
    if outputs and by_name.keys() >= {*map(fold, outputs)}:
        return [by_name[fold(name)] for name in outputs]
    named = [n for n in others if _heads_labels(headings[n])]
    named = named or [n for n in others if scored and _heads_scores(headings[n])]
    fitting = [n for n in named if others[n] == "label"] or named
    if len(fitting) > 1:
        names = _either([headings[n] for n in fitting])
        raise ValueError(f"{file}: which holds the labels, {names}? Name only that one `label`")
    return fitting


def _unread_columns(headings: list[str], rows: list[Row], used: tuple[int, ...]) -> dict[str, bool]:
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
    read: list[str], labels: list[str], with_labels: bool, unread: dict[str, bool]
) -> list[str]:
    texts = [name for name, is_text in unread.items() if is_text]
    others = [name for name, is_text in unread.items() if not is_text]
    notes = []
    if texts:
        notes.append(
            f"the model is given only {_all_of(read)}, and never sees the text in "
            f"{_either(texts)}. Join them into one column if it needs both, or remove the other"
        )
    could_label = [name for name in others if not is_key_heading(name)]
    if not labels and with_labels and could_label:
        notes.append(
            f"no labels, so no accuracy. If {_either(could_label)} has them, name it `label`"
        )
    if others or len(read) > 1:
        parts = [f"the {'pairs' if len(read) > 1 else 'texts'} are read from {_all_of(read)}"]
        parts += [f"the labels from {_all_of(labels)}"] if labels else []
        notes.append(
            ", ".join([*parts, f"and nothing from {_either(others)}"] if others else parts)
        )
    return notes


def _all_of(names: Sequence[str]) -> str:
    return " and ".join(f"'{name[:40]}'" for name in names)


def _either(names: Sequence[str]) -> str:
    more = [f"{len(names) - 8} more"] if len(names) > 8 else []
    return " or ".join([f"'{name[:40]}'" for name in names[:8]] + more) or "which has no columns"
