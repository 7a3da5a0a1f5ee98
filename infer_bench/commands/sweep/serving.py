"""`--scenario server`: a block without arrivals, then a block for each rate that is tried."""

import itertools
from dataclasses import replace

from infer_bench.analysis import capacity, pairing
from infer_bench.commands.sweep.block_scheduler import BlockScheduler
from infer_bench.commands.sweep.context import Context
from infer_bench.core.records import Block
from infer_bench.measure.bench import Trial
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.store.run import Run


def find_rates(context: Context, run: Run, timer: BlockScheduler) -> None:
    limit_ms = context.request.goal.max_p99_ms
    assert limit_ms
    with timer:
        for contest in timer.alive() if run.quota is None else ():
            for index in itertools.count(len(run.block_seconds[contest])):
                due, blocks = list(timer.rivals(contest).values()), run.blocks(contest)
                if blocks:
                    due = [e for each in due if (e := _with_next_trial(each, blocks, limit_ms))]
                if not due:
                    break
                cell, trials = due[0].cell, [each.trial for each in due if each.trial]
                rates = f"{', '.join(f'{trial.rate:g}' for trial in trials)} requests a second"
                context.progress.step(
                    f"timing {cell.model}, batch {cell.batch}: {rates if trials else 'capacity'}",
                    sum(trial.requests / trial.rate for trial in trials) or None,
                )
                timer.block(index, due)
    timer.finish()


def _with_next_trial(entrant: BuiltCell, blocks: list[Block], limit_ms: float) -> BuiltCell | None:
    turns = [turn for block in blocks for turn in pairing.turns_of(block, entrant.cell.id)]
    rate = capacity.next_rate(turns, limit_ms, entrant.built.job.lanes)
    if not rate:
        return None
    # Rivals get the same pattern of arrivals.
    trial = Trial(rate, capacity.requests(rate, limit_ms), limit_ms, seed=len(blocks))
    return replace(entrant, trial=trial)
