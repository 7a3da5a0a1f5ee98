"""How `sweep` and `tune` end."""

import sys
from collections.abc import Sequence

from infer_bench.commands.deploy.workflow import deploy_each
from infer_bench.commands.remote.workflow import Fleet
from infer_bench.config.request import Request
from infer_bench.reporting import next_step, outcome, terminal, trust
from infer_bench.reporting.document import Section
from infer_bench.reporting.text import printable


def conclude(fleet: Fleet, request: Request, more: Sequence[Section] = ()) -> int:
    results, several = fleet.results, len(request.hosts) > 1
    for result in results:
        whose = f"{result.folder.name}: " if several else ""
        for warning in trust.warnings(result.run, result.rows):
            print(printable(f"warning: {whose}{warning}"), file=sys.stderr)
    after = next_step.section(results, request.given)
    print(terminal.render([*outcome.sections(results), *more, after]))
    print(printable(f"\n{'Runs' if several else 'Run'}: {fleet.folder}"), flush=True)
    if request.deploy:
        print(f"\n{deploy_each(results, request)}")
    for fault in fleet.faults:
        print(printable(f"infer-bench: {fault}"), file=sys.stderr)
    return 0 if fleet.succeeded else 1
