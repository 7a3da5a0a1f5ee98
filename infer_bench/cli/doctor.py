"""`doctor`: its flags, and the list of engines."""

import argparse

from infer_bench.config.flags import Flag, Given
from infer_bench.config.request import Request
from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import dumps
from infer_bench.core.version import __version__
from infer_bench.harness import preflight
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Bullets, Facts, Part, Section, Statement
from infer_bench.store.files import replace_file

_SELECTION = {
    "engine": Flag("NAME", help="only these engines"),
    "device": Flag("D", help="only these devices, such as cuda:1"),
}
_OF_VERIFY = {
    "bundle": Flag("DIR", help="verify with a bundle's smallest model, as on a board"),
    "budget": Flag("TIME", help="start no check that would end after this (default: 5m)"),
    "timeout": Flag("SECONDS", help="limit on each step of a check (default: 300)"),
    "out": Flag("FILE", help="the file for a bug report (default: a new one here)"),
}
GROUPS = {"engines": _SELECTION, "with --verify": _OF_VERIFY}


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="run a small model on every engine, device and precision, and check the results",
    )


def doctor(arguments: argparse.Namespace, asked: Given) -> int:
    """Show the machine and each engine, with the fix for what cannot run;
    --verify tests the rest."""
    request = parse(asked)
    preflight.check(request)
    if arguments.verify:
        return _verify(request, arguments.json)
    if stray := [flag for flag in _OF_VERIFY if flag in request.given]:
        raise UsageError(f"--{stray[0]} is for --verify. Add that, or drop --{stray[0]}")
    return _list_engines(request, arguments.json)


def _verify(request: Request, as_json: bool) -> int:
    from infer_bench.commands.doctor import bug_report, report, workflow

    file = bug_report.new_file(request.out)
    found = workflow.verify(request)
    text = bug_report.as_json(found, request)
    try:
        print(text if as_json else terminal.render(report.sections(found, file)), flush=True)
    finally:  # a closed pipe must not cost the file
        replace_file(file, text + "\n")
    return found.exit_status


def _list_engines(request: Request, as_json: bool) -> int:
    from infer_bench.commands.doctor.health import examine
    from infer_bench.quantize import vendors

    machine, engines = examine(request)
    quantizers = vendors.installed()
    if as_json:
        found = {"infer_bench": __version__, "machine": machine, "engines": engines}
        print(dumps(found | {"quantizers": quantizers}, indent=1))
        return 0
    facts = {
        "machine": f"{machine.name}, {machine.memory_mb / 1000:.1f} GB",
        "system": f"{machine.system}, Python {machine.python}",
        "features": " ".join(machine.cpu_features) or "unknown",
        "quantisers": ", ".join(["builtin", *(f"{n} {v}" for n, v in quantizers.items())]),
    }
    can: list[Part] = []
    cannot: list[Part] = []
    for engine in engines:
        name = f"{engine.engine} on {engine.device}"
        if engine.available:
            builds = [*engine.details.get("builds", []), *engine.details.get("libraries", [])]
            takes = ", ".join(engine.precisions)
            can += _entry(f"{name}: {engine.version}; takes {takes}", "; ".join(builds))
        else:
            cannot += _entry(name, engine.reason)
    sections = [Section("Can run here", can), Section("Cannot run here", cannot)]
    print(terminal.render([Section("", [Facts("", facts)]), *sections]))
    return 0


def _entry(heading: str, detail: str | None) -> list[Part]:
    return [Statement(heading), Bullets([detail] if detail else [], marker="   ")]
