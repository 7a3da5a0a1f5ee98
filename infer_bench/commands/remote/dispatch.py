"""Runs a command where its flags say: on this machine, or on each `--host`."""

from collections.abc import Iterator
from pathlib import Path

from infer_bench.analysis import trust
from infer_bench.commands.remote.workflow import Fleet, run_on_hosts
from infer_bench.commands.request import parse
from infer_bench.commands.sweep.command import Command, with_module
from infer_bench.config.flags import Given
from infer_bench.config.request import Request


def run(command: Command, given: Given, module: Path | None = None) -> tuple[Fleet, Request]:
    if "host" not in given:
        request = command.request(given, module)
        return Fleet.of_one(command.run(request)), request
    request = with_module(parse(given), module)
    if command.check and not request.resume:
        command.check(request)
    sent = command.for_a_bundle(request) if command.for_a_bundle else request
    return run_on_hosts(sent, command.name), request


def warnings(fleet: Fleet) -> Iterator[str]:
    """Why its times may not be trusted."""
    for result in fleet.results:
        whose = "" if result.folder == fleet.folder else f"{result.folder.name}: "
        yield from (whose + text for text in trust.warnings(result.run, result.rows))


def succeeded(fleet: Fleet) -> bool:
    return all(result.succeeded for result in fleet.results) and not fleet.faults
