"""Runs on a machine whose speed and neighbours the test chooses."""

import itertools
import random
from dataclasses import dataclass, replace

from infer_bench.core import records
from infer_bench.core.records import Process, SystemLoad, Turn
from infer_bench.harness.results import read
from tests import runs

ORT, TORCH = runs.cell("ort"), runs.cell("torch")
ROUNDS, CALLS = 12, 3
_numbers = itertools.count()


@dataclass(frozen=True)
class Conditions:
    speed: float = 1  # every time is multiplied by this
    busy: float = 0  # the share of rounds in which a neighbour doubles every time
    visible: bool = True  # the neighbour is on this machine, so threads are seen to wait
    yardstick: float | None = None  # its time, as a factor, if it was timed


def write(folder, times_ms, conditions=Conditions(), blocks=8, seed=0, slow_rounds=None):
    """`slow_rounds` gives cells a factor of their own, in three rounds of every four."""
    draw = random.Random(seed)

    def turn(ms, is_busy):
        slowed = conditions.speed * (2 if is_busy else 1)
        call_ns = round(ms * 1e6 * slowed * draw.lognormvariate(0, 0.005))
        waits, wall_ns = is_busy and conditions.visible, call_ns * CALLS
        found = Turn([call_ns] * CALLS, wall_ns, wall_ns, waited_ns=wall_ns // 2 if waits else 0)
        return replace(
            found, yardstick_ns=conditions.yardstick and round(5e5 * conditions.yardstick)
        )

    def process(ms, rounds, slow):
        ms *= draw.lognormvariate(0, 0.005)
        return Process([turn(ms * (slow if n % 4 else 1), b) for n, b in enumerate(rounds)])

    def block(index):
        first = draw.randrange(ROUNDS)  # the neighbour stays for a while
        rounds = [(n + first) % ROUNDS < conditions.busy * ROUNDS for n in range(ROUNDS)]
        part = {
            cell.id: process(ms, rounds, (slow_rounds or {}).get(cell, 1))
            for cell, ms in times_ms.items()
        }
        load = SystemLoad(1.0, conditions.busy if conditions.visible else 0.0)
        return records.Block(ORT.group, index, [part], 1.0, load)

    made = [block(index) for index in range(blocks)]
    return read(runs.write(folder / f"run{next(_numbers)}", list(times_ms), made))
