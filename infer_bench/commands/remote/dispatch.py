"""Runs a command where its flags say: on this machine, or on each `--host`."""

from dataclasses import replace
from pathlib import Path

from infer_bench.commands.remote.workflow import Fleet, run_on_hosts
from infer_bench.config.flags import Given
from infer_bench.config.request import Request
from infer_bench.core.serialization import dumps
from infer_bench.harness.command import Command, with_module
from infer_bench.harness.request import parse
from infer_bench.store.files import replace_file
from infer_bench.store.run import HEADER_FILE, Run


def run(command: Command, given: Given, module: Path | None = None) -> tuple[Fleet, Request]:
    if "host" not in given:
        request = command.request(given, module)
        return Fleet.of_one(command.run(request)), request
    request = with_module(parse(given), module)
    if command.check and not request.resume:
        command.check(request)
    sent = command.for_a_bundle(request) if command.for_a_bundle else request
    fleet = run_on_hosts(sent, command.name)
    if request.data.preprocess:
        for result in fleet.results:
            _record_preprocess(result.run, request.data.preprocess)
    return fleet, request


def _record_preprocess(run: Run, function: str) -> None:
    """The host was sent its results alone. A deployed folder needs the function itself."""
    run.header = replace(run.header, request=run.header.request | {"preprocess": function})
    replace_file(run.folder / HEADER_FILE, dumps(run.header, indent=1))


def succeeded(fleet: Fleet) -> bool:
    return all(result.succeeded for result in fleet.results) and not fleet.faults
