"""List the catalogue."""

import argparse

from infer_bench.config.catalogue import CATALOGUE
from infer_bench.reporting import terminal
from infer_bench.reporting.document import Line, Section, Statement, Table

_OWN_WEIGHTS = {"lenet5": "trained on first export", "lstm": "untrained"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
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
