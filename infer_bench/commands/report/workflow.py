"""Judge stored runs by the limits that `report` was given, then save and deploy them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infer_bench.analysis.result import Result
from infer_bench.commands.report import output, runs
from infer_bench.commands.report.named_cell import named_cell
from infer_bench.config.flags import GOAL_FLAGS, Given
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.row import Row
from infer_bench.harness.preflight import check_deploy_folder
from infer_bench.reporting import formats


@dataclass(frozen=True)
class Report:
    results: list[Result]
    workdir: Path
    form: output.Format | None
    file: Path | None
    deploy_to: Path | None
    own_choice: tuple[Result, Row] | None = None  # the cell to deploy, if the user named one

    def save(self) -> str:
        """Write the file that was asked for, or else the page, and return the line to print."""
        if self.form and self.file:
            formats.save(self.form(self.results), self.file)
            return f"Wrote {self.file}"
        try:
            return f"Page: {output.save_page(self.results, self.workdir)}"
        except InferBenchError as error:  # the table is the answer, and it does not need the page
            return f"note: no page: {error}"

    def deploy(self) -> str:
        from infer_bench.commands.deploy.workflow import deploy

        assert self.deploy_to
        return deploy(self.results, self.deploy_to, self.workdir, self.own_choice)


def read(
    paths: Sequence[Path], given: Given, form_name: str | None = None, file: Path | None = None
) -> Report:
    """Read the runs and check the flags. Nothing is written."""
    workdir = Path(given.get("workdir", ".")).expanduser()
    form = output.format_of(form_name, file)
    deploy_to = Path(given["deploy"]).expanduser() if "deploy" in given else None
    if deploy_to:
        check_deploy_folder(deploy_to, file)
    elif "cell" in given:
        raise UsageError("--cell says which cell to ship. Add --deploy DIR")
    goal_flags = {flag: given[flag] for flag in GOAL_FLAGS if flag in given}
    results = runs.read_all(paths, workdir, goal_flags)
    own_choice = named_cell(results, given["cell"]) if "cell" in given else None
    return Report(results, workdir, form, file, deploy_to, own_choice)
