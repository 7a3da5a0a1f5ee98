"""Show the machine and each engine; for what cannot run here, why and the fix."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags
from infer_bench.core.serialization import dumps
from infer_bench.core.version import __version__
from infer_bench.reporting.text import paragraph, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, {"engines": {"engine": flags.Flag("list", "NAME", "only these engines")}})


def run(arguments: argparse.Namespace) -> int:
    request = parse(given(arguments))
    preflight.check(request)

    from infer_bench.commands.doctor import examine

    machine, engines = examine(request.engines)
    if arguments.json:
        print(dumps({"infer_bench": __version__, "machine": machine, "engines": engines}, indent=1))
        return 0
    lines = [
        paragraph(f"{machine.name}, {machine.memory_mb / 1000:.1f} GB", "machine   "),
        paragraph(f"{machine.system}, Python {machine.python}", "system    "),
        paragraph(" ".join(machine.cpu_features) or "unknown", "features  "),
        "\nCan run here",
    ]
    for engine in (each for each in engines if each.available):
        heading = f"{engine.engine} on {engine.device}: {engine.version}"
        lines.append(paragraph(f"{heading}; takes {', '.join(engine.precisions)}", "  "))
        builds = [*engine.details.get("builds", []), *engine.details.get("libraries", [])]
        lines += [paragraph("; ".join(builds), "      ")] if builds else []
    lines.append("\nCannot run here")
    for engine in (each for each in engines if not each.available):
        lines += [f"  {engine.engine} on {engine.device}", paragraph(engine.reason or "", "      ")]
    print(printable("\n".join(lines).removesuffix("\n\nCannot run here")))
    return 0
