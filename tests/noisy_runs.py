"""Runs with a yardstick, on a machine whose speed and neighbours the test chooses."""

import itertools
import random
from dataclasses import dataclass, replace

from infer_bench.commands.sweep.results import read
from infer_bench.core import records
from infer_bench.core.records import Process, SystemLoad, Turn
from tests import runs

ORT, TORCH = runs.cell("ort"), runs.cell("torch")
ROUNDS, CALLS = 12, 3
_numbers = itertools.count()


@dataclass(frozen=True)
class Conditions:
    speed: float = 1  # every time is multiplied by this
    busy: float = 0  # the share of rounds in which a neighbour doubles every time
    visible: bool = True  # the neighbour is on this machine, so threads are seen to wait


def write(folder, times_ms, conditions=Conditions(), blocks=8, seed=0, slow_rounds=None):
    """`slow_rounds` gives cells a factor of their own, in three rounds of every four."""
    draw = random.Random(seed)

    def turn(ms, is_busy):
        factor = conditions.speed * (2 if is_busy else 1) * draw.lognormvariate(0, 0.005)
        wall_ns = round(ms * factor * 1e6) * CALLS
        waited_ns = wall_ns // 2 if is_busy and conditions.visible else 0
        return Turn([wall_ns // CALLS] * CALLS, wall_ns, wall_ns, waited_ns=waited_ns)

    def process(ms, rounds, slow=1):
        ms *= draw.lognormvariate(0, 0.005)
        return Process([turn(ms * (slow if n % 4 else 1), each) for n, each in enumerate(rounds)])

    def block(index):
        first = draw.randrange(ROUNDS)  # the neighbour stays for a while
        rounds = [(n + first) % ROUNDS < conditions.busy * ROUNDS for n in range(ROUNDS)]
        part = {
            cell.id: process(ms, rounds, (slow_rounds or {}).get(cell, 1))
            for cell, ms in times_ms.items()
        }
        load = SystemLoad(1.0, conditions.busy if conditions.visible else 0.0)
        return records.Block(ORT.group, index, [part], 1.0, load, [process(0.5, rounds)])

    made = [block(index) for index in range(blocks)]
    return read(runs.write(folder / f"run{next(_numbers)}", list(times_ms), made))


def without_yardstick(result):
    """As releases before it wrote their runs."""
    blocks = [replace(block, yardstick=[]) for block in result.run.blocks(ORT.group)]
    folder = result.folder.with_name(f"run{next(_numbers)}")
    return read(runs.write(folder, result.run.plan.cells, blocks))
