"""A first sweep with --data, beside two busy processes ÷ alone. Target: at most 2.5."""

import argparse
import shutil
from pathlib import Path

import _neighbours
from _sweeps import SIX_CELLS, sweep

from infer_bench.store.cache import ENGINES, KEEPSAKES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="a folder of pictures")
parser.add_argument("--workdir", type=Path, required=True, help="keeps the cache and the runs")
options = parser.parse_args()


def seconds(name: str, blocks: int = 4) -> float:
    """The builds are cached. The probes and checks are not."""
    shutil.rmtree(options.workdir / ENGINES / KEEPSAKES, ignore_errors=True)
    flags = f"{SIX_CELLS} --data {options.data.resolve()} --blocks {blocks}"
    return sweep(options.workdir, f"crowded-{name}", flags).seconds


seconds("fill", blocks=1)
alone = seconds("alone")
with _neighbours.busy(), _neighbours.busy():
    crowded = seconds("beside")
print(f"{alone:.0f} s alone, {crowded:.0f} s beside two busy processes: {crowded / alone:.2f}")
