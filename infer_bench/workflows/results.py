"""A stored run's rows and notes."""

from dataclasses import dataclass
from pathlib import Path

from infer_bench.analysis import summary
from infer_bench.analysis.cautions import cautions
from infer_bench.errors import UsageError, one_line
from infer_bench.report import summary_files
from infer_bench.store.run import Run


@dataclass(frozen=True)
class Result:
    folder: Path
    rows: list[summary.Row]
    notes: list[str]

    @property
    def succeeded(self) -> bool:
        return any(row["status"] in ("ok", "fallback") for row in self.rows)


def find_run(path: Path, workdir: Path) -> Run:
    """By its folder, a file in that, or its name in runs/."""
    if not path.exists() and (workdir / "runs" / path).is_dir():
        path = workdir / "runs" / path
    return Run(path.parent if path.is_file() else path)


def read(run: Run) -> Result:
    try:
        rows = summary.rows(run)
        return Result(run.folder, rows, cautions(run, rows))
    except (ArithmeticError, LookupError, ValueError) as error:
        raise UsageError(
            f"{run.folder}: its records do not fit together ({one_line(repr(error), 100)}). "
            "Copy the run again"
        ) from error


def store(run: Run) -> Result:
    result = read(run)
    summary_files.write(run.folder, result.rows, result.notes)
    return result
