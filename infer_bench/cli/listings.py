"""`models` and `cache`, which list what there is."""

import argparse

from infer_bench.config.flags import Given
from infer_bench.config.source import CATALOGUE
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Line, Section, Statement, Table

_OWN_WEIGHTS = {"lenet5": "trained on first export", "lstm": "untrained"}
_STALE_DAYS = 30


def models(arguments: argparse.Namespace, asked: Given) -> int:
    """List the catalogue."""
    table = Table([*map(_line, CATALOGUE)], ("model", "input", "weights"))
    others = "Also: all, timm:NAME, torchvision:NAME, FILE.onnx, FILE.pt2 and module:function."
    offline = "Where weights cannot be fetched, the model is marked untrained."
    notes = [Statement(others), Statement(offline)]
    print(terminal.render([Section("", [table]), Section("", notes)]))
    return 0


def _line(name: str) -> Line:
    entry = CATALOGUE[name]
    weights = _OWN_WEIGHTS.get(name, f"{entry.library}:{entry.architecture}")
    millions = f"{entry.parameters_m:.2f}"
    return Line(
        {"model": name, "input": entry.input, "parameters, M": millions, "weights": weights}
    )


def add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only entries that start so, such as resnet18")
    add(
        "--prune",
        action="store_true",
        help=f"delete those chosen (default: leftovers, and all unused for {_STALE_DAYS} days)",
    )
    add("--unused-days", type=float, metavar="N", help="only entries unused for this long")
    add("--all", action="store_true", help="every entry")


def cache(arguments: argparse.Namespace, asked: Given) -> int:
    """Show what models/ and engines/ hold, and prune it. Runs are never touched."""
    from infer_bench.commands import cache as entries

    workdir, days = parse(asked).workdir, arguments.unused_days
    if days is None:
        days = _STALE_DAYS if arguments.prune and not (arguments.names or arguments.all) else 0
    chosen = entries.choose(workdir, arguments.names, days)
    if arguments.prune:
        entries.prune(chosen)
    print(terminal.render(entries.sections(chosen, arguments.prune)))
    return 0
