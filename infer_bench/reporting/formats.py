"""The forms that a report can be saved in, and a run's `summary.json` and `summary.csv`.

A figure with its interval is written by core/figures.py, which the analysis needs too.
"""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench.analysis.result import Result
from infer_bench.core.errors import UsageError
from infer_bench.core.row import Row, as_dicts
from infer_bench.reporting import markdown, page
from infer_bench.store.files import replace_file, writing


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    opening: str  # tells an earlier report from a file of the user's
    render: Callable[[Sequence[Result]], str]


def rows_with_runs(results: Sequence[Result]) -> list[dict[str, Any]]:
    runs = [str(result.folder) for result in results for _ in result.rows]
    rows = as_dicts([row for result in results for row in result.rows])
    return [row | {"run": run} for row, run in zip(rows, runs, strict=True)]


def _json(results: Sequence[Result]) -> str:
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return _as_json(rows_with_runs(results), list(notes))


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


def html(more: Sequence[page.MakeSection]) -> Format:
    return Format((".html", ".htm"), page.OPENING, lambda results: page.render(results, more))


MARKDOWN = Format((".md", ".markdown"), markdown.OPENING, markdown.render)
CSV = Format(
    (".csv",), ",".join(Row.field_names()[:12]), lambda results: _as_csv(rows_with_runs(results))
)
JSON = Format((".json",), _as_json([], []).partition("[")[0], _json)


def write_summaries(folder: Path, rows: list[Row], notes: list[str]) -> None:
    plain = as_dicts(rows)
    replace_file(folder / "summary.json", _as_json(plain, notes))
    replace_file(folder / "summary.csv", _as_csv(plain))


def save(results: Sequence[Result], form: Format, file: Path) -> None:
    """Takes the place of an earlier report, and of nothing else."""
    with writing(file.parent):
        if file.is_symlink() or (file.exists() and not _is_report(file, form)):
            raise UsageError(f"{file} exists, and is not such a report. Name another with --out")
        text = form.render(results)
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            replace_file(file, text)
        finally:  # half a page would keep a nearly full disk full
            file.with_name(f".{file.name}.tmp").unlink(missing_ok=True)


def _is_report(file: Path, form: Format) -> bool:
    if not file.is_file():
        return False
    with file.open(encoding="utf-8", errors="replace") as stream:
        return stream.read(len(form.opening)) in ("", form.opening)
