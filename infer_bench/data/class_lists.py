"""`--classes`: class names in the order of a model's outputs."""

import ast
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench.config.size_limits import read_user_text
from infer_bench.core.errors import UsageError, one_line
from infer_bench.standalone.text_runner.cells import fold, is_label_heading
from infer_bench.standalone.text_runner.rows import SEPARATORS, lines_of, readings, without_comments

# A Dataset's own list, which says what its labels mean. The model's own order of them holds.
DATASET_CLASSES_FILE = "dataset-classes.json"
_KEYS = ("id2label", "label2id", "class_to_idx", "names", "classes", "labels", "categories")
_ALSO_A_CLASS = ("target", "targets", "y")


@dataclass(frozen=True)
class ClassList:
    names: list[str]
    first_number: int = 0  # that the file gives its first class


def read_classes(file: Path, count: int | None = None) -> list[str]:
    return read_class_list(file, count).names


def read_class_list(file: Path, count: int | None = None) -> ClassList:
    """`count` is the model's number of classes, which tells a heading from a class so named."""
    text = read_user_text(file)
    if file.suffix.lower() == ".json" or re.fullmatch(r"\s*(\{.*\}|\[\s*['\"].*\])\s*", text, re.S):
        return _from_value(_parsed(text.strip(), file), file)
    lines = lines_of(text)
    for separator, rows in readings(lines, (*SEPARATORS, ":", " "), number_first=True):
        cells = [[cell for cell in row if cell] for _, row in without_comments(rows)]
        if numbered := _numbered(cells, spaced=separator == " "):
            return numbered
    lines = [re.sub(r"^[\s,;\"]+|[\s,;\"]+$", "", line) for line in "".join(lines).splitlines()]
    lines = _below_heading([n for n in lines if n and not n.startswith(("#", "sep="))], count)
    # A numbered table whose names are all missing leaves its heading, and numbers.
    is_bare_table = bool(lines) and re.fullmatch(r"(id|index|idx)([,;\t ]+name)?", fold(lines[0]))
    if not lines or (is_bare_table and all(line.isdecimal() for line in lines[1:])):
        raise UsageError(f"{file} names no classes. List one a line, in the order of the outputs")
    return ClassList(re.split(r"\s*[,;\t]\s*", lines[0]) if len(lines) == 1 else lines)


def _below_heading(lines: list[str], count: int | None) -> list[str]:
    for above, line in enumerate(lines[:5]):
        if not is_label_heading(line) and fold(line) != "name":
            continue
        below = lines[above + 1 :]
        is_plain = fold(line) not in _ALSO_A_CLASS
        after_titles = count != len(lines) and all(" " in title for title in lines[:above])
        if count == len(below) or (is_plain and (not above or after_titles)):
            return below
    return lines


def _numbered(rows: list[list[str]], spaced: bool) -> ClassList | None:
    if len(rows) > 1 and len(rows[-1]) > 2 and not spaced:
        rows = _number_and_name(rows)
    for number_at, name_at in ((0, 1), (1, 0)):
        pairs = [row for row in rows if len(row) >= 2 and fold(row[number_at]).isdecimal()]
        names = [row[name_at] for row in pairs]
        # In `grade 1`, `grade 2` and in `1 star`, `2 stars`, `3 stars`, the number is of the name.
        distinct = len({name.removesuffix("s") for name in names})
        if spaced and (distinct < len(names) if number_at else distinct <= len(names) / 2):
            continue
        found = _in_order([int(fold(row[number_at])) for row in pairs], names)
        if found and len(pairs) >= max(2, len(rows) / 2):
            return found
    return None


def _number_and_name(rows: list[list[str]]) -> list[list[str]]:
    """Drop the row index that pandas and R put before the class's own number."""
    has_index = all(fold(cell).isdecimal() for cell in rows[-1][:2])
    return [row[1:] if has_index and len(row) > 2 else row for row in rows]


def _in_order(numbers: list[int], names: list[str]) -> ClassList | None:
    first = min(numbers, default=0)
    if first not in (0, 1) or sorted(numbers) != list(range(first, first + len(numbers))):
        return None
    return ClassList([name for _, name in sorted(zip(numbers, names, strict=True))], first)


def _parsed(text: str, file: Path) -> Any:
    """Parse JSON, or a list or dict as Python prints it."""
    try:
        return ast.literal_eval(text) if re.match(r"[\[{]\s*['\d]", text) else json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError) as error:
        raise UsageError(
            f"{file} is not valid JSON ({one_line(error, 100)}). Mend it, or list one class a line"
        ) from error


def _from_value(value: Any, file: Path) -> ClassList:
    if isinstance(value, dict):
        value = next((value[k] for k in _KEYS if isinstance(value.get(k), dict | list)), value)
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        value = {each.get("id", n): each.get("name") for n, each in enumerate(value)}
    elif isinstance(value, list):
        value = dict(enumerate(value))
    pairs = list(value.items()) if isinstance(value, dict) else []
    if not all(str(number).isdecimal() for number, _ in pairs):
        pairs = [(number, name) for name, number in pairs]
    sound = all(str(n).isdecimal() and isinstance(name, str | int | list) for n, name in pairs)
    # imagenet_class_index.json gives a WordNet id and a word.
    names = [" ".join(map(str, name)) if isinstance(name, list) else str(name) for _, name in pairs]
    if pairs and sound and (found := _in_order([int(number) for number, _ in pairs], names)):
        return found
    raise UsageError(
        f"{file} is no list of classes. Give a list of names, or a name for each number from 0, "
        "with none left out"
    )
