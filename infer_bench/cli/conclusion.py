"""How `sweep` and `tune` end."""

import sys
from typing import TYPE_CHECKING

from infer_bench.commands.deploy import workflow
from infer_bench.config.request import Request
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Section
from infer_bench.reporting.text import printable

if TYPE_CHECKING:
    from infer_bench.analysis.result import Result


def conclude(result: "Result", request: Request, *more: Section) -> int:
    from infer_bench.analysis import trust
    from infer_bench.reporting import outcome

    for warning in trust.warnings(result.run, result.rows):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    print(terminal.render([*outcome.sections([result]), *more]))
    print(printable(f"\nRun: {result.folder}"))
    if request.deploy:
        print(f"\n{workflow.deploy([result], request.deploy, request.workdir)}")
    return 0 if result.succeeded else 1
