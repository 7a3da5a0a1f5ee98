"""`summary.json` and `summary.csv`."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from infer_bench.core.row import Row, as_dicts
from infer_bench.store.files import replace_file

FORMAT = 1


def write(folder: Path, rows: list[Row], notes: list[str]) -> None:
    plain = as_dicts(rows)
    replace_file(folder / "summary.json", as_json(plain, notes))
    replace_file(folder / "summary.csv", as_csv(plain))


def as_json(rows: list[dict[str, Any]], notes: list[str]) -> str:
    return json.dumps({"format": FORMAT, "cells": rows, "notes": notes}, indent=1) + "\n"


def as_csv(rows: list[dict[str, Any]]) -> str:
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, list(rows[0] if rows else Row.field_names()))
    writer.writeheader()
    writer.writerows({field: _as_text(value) for field, value in row.items()} for row in rows)
    return sheet.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would take a name such as `=1+1` for a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
