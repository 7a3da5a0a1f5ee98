"""What a reader must know before believing a run's rows."""

from infer_bench.analysis import trust
from infer_bench.core.row import Row
from infer_bench.store.run import Run

_ENOUGH_ITEMS = 20


def cautions(run: Run, rows: list[Row]) -> list[str]:
    found = [*run.notes, *trust.warnings(run, rows)]
    subjects = {cell.id: cell.model_key for cell in run.plan.cells}
    for row in rows:
        if (row.labelled or 0) >= _ENOUGH_ITEMS:
            outputs = run.models[subjects[row.cell_id]].manifest.outputs
            chance = 1 / next(output.width for output in outputs if output.width)
            if row.top1_ref < chance + 0.1 * (1 - chance):
                found.append(
                    f"{row.model}: the reference itself scores {row.top1_ref:.1%}, near "
                    f"chance ({chance:.1%}). Check the preprocessing, and the order in --classes"
                )
    return list(dict.fromkeys(found))
