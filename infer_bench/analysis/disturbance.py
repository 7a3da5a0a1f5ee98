"""Which turns other programs on the same machine disturbed. Their times never decide that."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from infer_bench.core.records import Block, Part, Turn

FEWEST_BLOCKS = 3  # with undisturbed turns, for a figure that rests on those alone
_MOST_WAITED = 0.15  # of a turn; waking its threads can take a tenth
_BUSY_CORES = 0.15


def had_its_cpus(block: Block, turn: Turn) -> bool:
    """If no other program was busy, the turn's threads waited only for each other."""
    load = block.surroundings
    if not turn.busy and load is not None and load.others_cpu_s < _BUSY_CORES * load.wall_s:
        return True
    if turn.waited_ns is None:  # turns with a queue do not count their waits
        return not turn.busy and not turn.yardstick_waited
    return turn.waited_ns <= _MOST_WAITED * turn.wall_ns


def are_enough(undisturbed: Collection[object], every: Collection[object]) -> bool:
    return len(undisturbed) >= min(FEWEST_BLOCKS, len(every))


def undisturbed_rounds(blocks: Sequence[Block], cells: Collection[str]) -> list[Block]:
    """The blocks with only the rounds in which each of `cells` had its CPUs. Some have none."""
    found = []
    for block in blocks:
        parts = [_undisturbed(block, part, cells) for part in block.parts]
        if all(process.turns for part in parts for process in part.values()):
            found.append(replace(block, parts=parts))
    return found


def _undisturbed(block: Block, part: Part, cells: Collection[str]) -> Part:
    disturbed = {
        index
        for cell in cells
        if cell in part
        for index, turn in enumerate(part[cell].turns)
        if not had_its_cpus(block, turn)
    }
    return {
        cell: replace(own, turns=[t for n, t in enumerate(own.turns) if n not in disturbed])
        for cell, own in part.items()
    }
