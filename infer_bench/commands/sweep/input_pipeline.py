"""`--pipeline`: each cell fed from its image files, with and without prefetching workers."""

import random

from infer_bench import engines
from infer_bench.commands.sweep.context import Context
from infer_bench.core.records import Pipeline
from infer_bench.measure import schedule
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.input_pipeline import STAGES, Fed
from infer_bench.measure.schedule import doublings
from infer_bench.workers.worker import Worker

_TURN_S, _MOST_WORKERS = 0.2, 16


def feed(context: Context, entrant: BuiltCell) -> Pipeline:
    request, cell, limit_s = context.request, entrant.cell, entrant.timeout_s
    counts = [0, *doublings(min(context.machine.usable_cores, _MOST_WORKERS))]
    blocks: list[dict[int, Fed]] = []
    for block in range(request.blocks or schedule.FEWEST_BLOCKS):
        context.progress.step(f"timing {cell} with its input: block {block + 1}")
        with Worker.spawn(entrant.engine.python, cell.threads) as worker:
            worker.call(
                "measure.input_pipeline:Feeder",
                None,
                limit_s,
                engine=engines.registry()[entrant.engine.name],
                job=entrant.built.job,
                artifact=entrant.built.artifact.folder,
                inputs=entrant.inputs,
                data=request.data.data,
                function=request.data.preprocess,
            )
            order = random.Random(block).sample(counts, len(counts))
            blocks.append(
                {n: worker.call("feed", Fed, limit_s, workers=n, seconds=_TURN_S) for n in order}
            )
    stages_ms = {stage: [fed[0].stages_ms[stage] for fed in blocks] for stage in STAGES}
    for count in counts[1:]:
        stages_ms[f"wait-{count}"] = [fed[count].stages_ms["wait"] for fed in blocks]
    throughput = {str(count): [fed[count].throughput for fed in blocks] for count in counts}
    return Pipeline(cell.id, stages_ms, throughput)
