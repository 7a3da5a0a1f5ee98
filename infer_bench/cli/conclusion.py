"""How `sweep` and `tune` end."""

import sys

from infer_bench.analysis import trust
from infer_bench.analysis.result import Result
from infer_bench.config.request import Request
from infer_bench.reporting import next_step, outcome, terminal
from infer_bench.reporting.document import Section
from infer_bench.reporting.text import printable


def conclude(result: Result, request: Request, *more: Section) -> int:
    for warning in trust.warnings(result.run, result.rows):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    after = next_step.section([result], request.given)
    print(terminal.render([*outcome.sections([result]), *more, after]))
    print(printable(f"\nRun: {result.folder}"))
    if request.deploy:
        from infer_bench.commands.deploy.workflow import deploy

        print(f"\n{deploy([result], request.deploy, request.workdir)}")
    return 0 if result.succeeded else 1
