"""Rows as JSON and CSV, and the saving of reports and of a run's summaries."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from infer_bench.analysis.result import Result
from infer_bench.core.errors import UsageError
from infer_bench.core.row import Row, as_dicts
from infer_bench.reporting.sharing import shortener_for
from infer_bench.store import ledger
from infer_bench.store.files import replace_file, set_aside, writing


class WouldOverwrite(UsageError):
    """The file is there, and is not a report as we wrote it."""


def rows_with_runs(results: Sequence[Result]) -> list[dict[str, Any]]:
    runs = [str(result.folder) for result in results for _ in result.rows]
    rows = as_dicts([row for result in results for row in result.rows])
    return [row | {"run": run} for row, run in zip(rows, runs, strict=True)]


def render_csv(results: Sequence[Result]) -> str:
    return _as_csv(shortener_for(results).within(rows_with_runs(results)))


def render_json(results: Sequence[Result]) -> str:
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    return _as_json(*shortener_for(results).within((rows_with_runs(results), notes)))


def _as_json(rows: list[dict[str, Any]], notes: list[str]) -> str:
    return json.dumps({"format": 1, "cells": rows, "notes": notes}, indent=1) + "\n"


def _as_csv(rows: list[dict[str, Any]]) -> str:
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, list(rows[0] if rows else Row.field_names()))
    writer.writeheader()
    writer.writerows({field: _as_text(value) for field, value in row.items()} for row in rows)
    return sheet.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would take a name such as `=1+1` for a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def write_summaries(folder: Path, rows: list[Row], notes: list[str]) -> list[Path]:
    """Summaries follow the records, so edited ones are set aside. The result is their new names."""
    files = folder / "summary.json", folder / "summary.csv"
    with writing(folder):
        kept = [set_aside(file) for file in _edited_summaries(*files)]
    plain = as_dicts(rows)
    replace_file(files[0], _as_json(plain, notes))
    replace_file(files[1], _as_csv(plain))
    return kept


def _edited_summaries(as_json: Path, as_csv: Path) -> list[Path]:
    """Unedited summaries follow from the JSON's values, whichever machine wrote them."""
    files = [file for file in (as_json, as_csv) if file.is_file()]
    try:
        stored = json.loads(as_json.read_bytes())
        ours = {
            as_json: _as_json(stored["cells"], stored["notes"]),
            as_csv: _as_csv(stored["cells"]),
        }
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return files
    return [] if all(ledger.may_replace(file, ours[file]) for file in files) else files


def save(text: str, file: Path) -> None:
    """The file may replace an unedited earlier report, and nothing else."""
    with writing(file.parent):
        if not ledger.may_replace(file, text):
            raise WouldOverwrite(
                f"{file} exists, and is not such a report, or may have been edited. "
                "Delete it, or name another file with --out"
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, text)
    ledger.remember(text)
