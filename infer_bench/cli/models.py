"""List the catalogue."""

import argparse

from infer_bench.config.catalogue import CATALOGUE
from infer_bench.reporting.text import table

_OWN_WEIGHTS = {"lenet5": "trained on first export", "lstm": "untrained"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    rows = [
        (
            name,
            e.input,
            f"{e.parameters_m:.2f}",
            _OWN_WEIGHTS.get(name, f"{e.library}:{e.architecture}"),
        )
        for name, e in CATALOGUE.items()
    ]
    print(table(("model", "input", "parameters, M", "weights"), rows, left=(0, 1, 3)))
    others = "Also: all, timm:NAME, torchvision:NAME, FILE.onnx, FILE.pt2 and module:function."
    print(f"\n{others}\nWhere weights cannot be fetched, the model is marked untrained.")
    return 0
