"""The finding and reading of stored runs of any command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from infer_bench.analysis import overall
from infer_bench.analysis.result import Result
from infer_bench.commands.ops.report import OPS
from infer_bench.harness import results
from infer_bench.store.run import HEADER_FILE, Run


def find(path: Path, workdir: Path) -> Run:
    """Find a run by its folder, by a file in that folder, or by its name in runs/."""
    if not path.exists() and (workdir / "runs" / path).is_dir():
        path = workdir / "runs" / path
    return Run(path.parent if path.is_file() else path)


def read(run: Run, goal_flags: Mapping[str, Any] | None = None) -> Result:
    return results.read(run, goal_flags, OPS if run.header.command == "ops" else results.SWEEP)


def read_all(paths: Sequence[Path], workdir: Path, goal_flags: Mapping[str, Any]) -> list[Result]:
    """A run that is named twice counts once."""
    runs = (find(each, workdir) for path in paths for each in _of_a_fleet(path, workdir) or [path])
    found = [read(run, goal_flags) for run in {run.folder.resolve(): run for run in runs}.values()]
    overall.mark([result.judged for result in found if result.has_verdict])
    return found


def _of_a_fleet(path: Path, workdir: Path) -> list[Path]:
    """The runs in a folder that is not one itself, as `--host a,b` leaves them."""
    folder = path if path.exists() else workdir / "runs" / path
    if (folder / HEADER_FILE).exists():
        return []
    return [file.parent for file in sorted(folder.glob(f"*/{HEADER_FILE}"))]


def all_succeeded(found: Sequence[Result]) -> bool:
    within_limits = all(result.succeeded for result in found if result.goal.has_limits)
    return within_limits and any(result.succeeded for result in found)
