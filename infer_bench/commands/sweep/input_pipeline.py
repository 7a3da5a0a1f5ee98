"""`--pipeline`: each cell fed from its image files, with and without prefetching workers."""

import random
from collections.abc import Sequence
from pathlib import Path

from infer_bench.core.errors import InferBenchError
from infer_bench.core.records import Pipeline
from infer_bench.data.inputs import EVALUATION
from infer_bench.harness.context import Context
from infer_bench.harness.planning import Planned
from infer_bench.harness.stages import Stages
from infer_bench.measure import schedule
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.input_pipeline import STAGES, PipelineBench

_TURN_S, _MOST_WORKERS = 0.2, 16


def time_each(stages: Stages, cells: Sequence[BuiltCell], planned: Sequence[Planned]) -> None:
    # Not from the run's records, since the data may have moved before a --resume.
    models = {each.cell.model_key: each.model for each in planned}
    run, done = stages.run, {record.cell_id for record in stages.run.all(Pipeline)}
    for built in cells:
        cell = built.cell
        folder = models[cell.model_key].prepared(EVALUATION).folder
        if not folder:
            text = f"{cell.model}: it takes no pictures, so it has no --pipeline"
            stages.note(text, model=cell.model)
        elif cell.id not in run.failures and cell.id not in done:
            try:
                record = _time(stages.context, built, Path(folder))
            except InferBenchError as error:  # the cell's own figures still stand
                text = f"{cell} has no --pipeline figures: {error}"
                stages.note(text, model=cell.model, of_cell=True)
            else:
                run.append(record)


def _time(context: Context, built: BuiltCell, folder: Path) -> Pipeline:
    cell, spec, blocks = built.cell, context.request.data, []
    counts = [0, *schedule.doublings(min(context.machine.usable_cores, _MOST_WORKERS))]
    for block in range(context.request.blocks or schedule.FEWEST_BLOCKS):
        context.progress.step(f"timing {cell} with its input: block {block + 1}")
        with built.spawn() as worker:
            bench = worker.create(
                PipelineBench, built.loadable, folder, spec.preprocess, spec.bit_depth
            )
            order = random.Random(block).sample(counts, len(counts))
            blocks.append({n: bench.call(PipelineBench.turn, n, _TURN_S) for n in order})
    stages_ms = {stage: [fed[0].stages_ms[stage] for fed in blocks] for stage in STAGES}
    for count in counts[1:]:
        stages_ms[f"wait-{count}"] = [fed[count].stages_ms["wait"] for fed in blocks]
    throughput = {str(count): [fed[count].throughput for fed in blocks] for count in counts}
    return Pipeline(cell.id, stages_ms, throughput)
