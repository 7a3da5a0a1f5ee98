"""The commands that read stored runs: `load`, `report` and `compare`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infer_bench.api.results import Findings, Results, findings_of, results_of
from infer_bench.api.signatures import by_flag, takes
from infer_bench.commands.report import comparing, output, runs, workflow
from infer_bench.config.command_flags import CompareKeywords, ReportKeywords
from infer_bench.config.flags import Given, PathName
from infer_bench.config.request import normalise
from infer_bench.core.errors import UsageError
from infer_bench.reporting.progress import Progress

if TYPE_CHECKING:
    from typing_extensions import Unpack


def load(run: PathName, *, workdir: PathName | None = None) -> Results:
    """A stored run, by its folder or by its name in `workdir`/runs. Nothing is written."""
    return _results(workflow.read(_folders(run), normalise({"workdir": workdir})))


@takes(ReportKeywords)
def report(
    *runs: Results | PathName,
    out: PathName | None = None,
    format: str | None = None,
    **keywords: Unpack[ReportKeywords],
) -> Results:
    """Judge stored runs again, by their own limits or by new ones, and write their page.

    `out` is a file to write instead: .html, .md, .csv or .json, unless `format` names one of those.
    """
    if not runs:
        raise UsageError("report needs a run: its folder, or what sweep returned")
    if format and not out:
        raise UsageError(f"format={format!r} needs out=, the file to write")
    given = _given("report", keywords, runs)
    folders = [folder for run in runs for folder in _folders(run)]
    found = workflow.read(folders, given, format, Path(out).expanduser() if out else None)
    Progress().say(found.save())
    if found.deploy_to:
        Progress().say(found.deploy())
    return _results(found)


@takes(CompareKeywords)
def compare(
    base_run: Results | PathName,
    new_run: Results | PathName | None = None,
    *,
    base: str | None = None,
    new: str | None = None,
    fail_slower: str | None = None,
    **keywords: Unpack[CompareKeywords],
) -> Findings:
    """What changed between two runs, or between the sides `base` and `new` of one run.

    A side is an engine, a label, a quantiser, a precision or a variant. With a limit, such as
    `fail_slower="5%"`, the verdict is "pass", "fail" or "cannot tell".
    """
    found = comparing.compare(
        _one_folder(base_run),
        None if new_run is None else _one_folder(new_run),
        (base, new),
        None if fail_slower is None else str(fail_slower),
        _given("compare", keywords, [base_run]),
    )
    plain = json.loads(found.as_json())
    return findings_of(plain, found.comparison.verdict, found.sections(), None)


def _given(command: str, keywords: Mapping[str, Any], runs: Sequence[Any]) -> Given:
    """The workdir defaults to that of a result, since it holds the artifacts."""
    workdir = next((run._workdir for run in runs if isinstance(run, Results)), None)
    return normalise({"workdir": workdir}) | normalise(by_flag(command, keywords))


def _folders(run: object) -> list[Path]:
    if isinstance(run, Results):
        return [*run._runs]
    if not isinstance(run, str | os.PathLike):
        raise UsageError(
            f"a {type(run).__name__} names no run. Give its folder, or all that sweep returned"
        )
    return [Path(run).expanduser()]


def _one_folder(run: object) -> Path:
    first, *others = _folders(run)
    if others:
        raise UsageError(f"that result has several runs. Give compare one, such as {str(first)!r}")
    return first


def _results(found: workflow.Report) -> Results:
    results = found.results
    folder = results[0].folder
    if len(results) > 1:
        folder = Path(os.path.commonpath([result.folder.absolute() for result in results]))
    sections, succeeded = output.sections(results), runs.all_succeeded(results)
    return results_of(results, folder, found.workdir, sections, succeeded=succeeded)
