"""The `tune` command for each model whose INT8 falls short, where a rescue could mend it."""

from infer_bench.analysis.constraints import accuracy_shortfall
from infer_bench.analysis.result import Result
from infer_bench.config.command_flags import names_a_module
from infer_bench.config.request import as_command
from infer_bench.core.cell import Status
from infer_bench.core.grouping import grouped
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row
from infer_bench.models import recipes
from infer_bench.quantize.rescue_items import too_few_left
from infer_bench.reporting.document import Facts, Section
from infer_bench.reporting.next_step import tuning_flags
from infer_bench.reporting.phrases import model_title
from infer_bench.reporting.scope import Scope


def section(scope: Scope) -> Section:
    titles: dict[str, str] = {}  # by command, which several runs may share
    for result in scope.results:
        mendable = [row for row in result.rows if _may_be_rescued(row, result)]
        for rows in grouped(mendable, lambda row: row.model):
            # Another engine's INT8 may be sound, and even the pick.
            engines = ", ".join(dict.fromkeys(row.engine for row in rows))
            where = f"{model_title(rows[0])} on {engines}"
            title = f"{where}: to search for an INT8 version that loses less, run:"
            titles.setdefault(_command(rows[0], result), title)
    return Section("INT8 falls short", [Facts(titles[each], command=each) for each in titles])


def _may_be_rescued(row: Row, result: Result) -> bool:
    header, model = result.run.header, result.run.models.get(row.cell.model_key)
    if header.command != "sweep" or "bundle" in header.request or not model:
        return False
    manifest, calibration = model.manifest, model.calibration
    if manifest.stored_precision != Precision.FP32 or manifest.rescued or manifest.untrained:
        return False
    if not calibration or calibration.origin != "user" or row.recipe not in recipes.INT8:
        return False
    if too_few_left(calibration.count - model.seen_twice, calibration.count):
        return False
    if row.reference_doubt or (row.lost_class and row.lost_class.not_calibrated):
        return False  # the data is at fault, and the verdict says so
    checked = row.status == Status.WRONG or row.status.is_correct
    return checked and accuracy_shortfall(row, result.goal) is not None


def _command(row: Row, result: Result) -> str:
    if names_a_module(result.run.header.request):
        return 'infer_bench.tune(model, data=data, precision="fp32,int8")'
    given = tuning_flags(result, row) | {"precision": "fp32,int8"}
    return as_command("tune", given | result.goal.accuracy_flags)
