"""Show the machine and each engine; for what cannot run here, why and the fix."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags
from infer_bench.core.serialization import dumps
from infer_bench.core.version import __version__
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Bullets, Facts, Part, Section, Statement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, {"engines": {"engine": flags.Flag("list", "NAME", "only these engines")}})


def run(arguments: argparse.Namespace) -> int:
    request = parse(given(arguments))
    preflight.check(request)

    from infer_bench.commands.doctor import examine
    from infer_bench.quantize import vendors

    machine, engines = examine(request.engines)
    quantizers = vendors.installed()
    if arguments.json:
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
