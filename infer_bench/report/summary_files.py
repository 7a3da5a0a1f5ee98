"""`summary.json` and `summary.csv`."""

import csv
import io
import json
from pathlib import Path

from infer_bench.analysis.summary import FIELDS, Row
from infer_bench.store.files import replace_file

FORMAT = 1


def write(folder: Path, rows: list[Row], notes: list[str]) -> None:
    summary = {"format": FORMAT, "cells": rows, "notes": notes}
    replace_file(folder / "summary.json", json.dumps(summary, indent=1) + "\n")
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, list(rows[0] if rows else FIELDS))
    writer.writeheader()
    writer.writerows({field: _as_text(value) for field, value in row.items()} for row in rows)
    replace_file(folder / "summary.csv", sheet.getvalue())


def _as_text(value: object) -> object:
    """A spreadsheet would take a name such as `=1+1` for a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
