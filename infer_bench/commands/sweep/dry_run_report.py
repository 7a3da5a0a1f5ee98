"""What `--dry-run` prints."""

from infer_bench.commands.sweep.dry_run import CellState, Forecast
from infer_bench.core.cell import Cell
from infer_bench.reporting.document import Bullets, Line, Section, Table, prose
from infer_bench.reporting.progress import duration
from infer_bench.reporting.text import counted, megabytes


def sections(forecast: Forecast) -> list[Section]:
    cells, steps = forecast.cells, forecast.steps
    table = Table([*map(_line, cells)], ("model", "engine", "device", "precision", "state"))
    reasons = [f"{_name(each.cell)}: {each.reason}" for each in cells if each.reason]
    builds = [
        Line({"to build": s.what, "time": duration(s.seconds), "disk": megabytes(s.disk_mb)})
        for s in steps
    ]
    build_s, disk_mb = sum(step.seconds for step in steps), sum(step.disk_mb for step in steps)
    building = f"about {duration(build_s)} and {megabytes(disk_mb)} of disk to build"
    total = (
        f"{counted(len(cells), 'cell')}: {building if steps else 'nothing to build'}, and about "
        f"{duration(forecast.measuring_s)} to measure. These are rough; nothing was written."
    )
    return [
        Section("", [table, Bullets(list(dict.fromkeys(reasons)), "*")]),
        Section("", [Table(builds, ["to build"])]),
        *map(prose, [*forecast.notes, total]),
    ]


def _name(cell: Cell) -> str:
    has_maker = cell.quantizer or cell.model_variant
    return f"{cell.engine} {cell.precision_name}" if has_maker else cell.engine


def _line(foreseen: CellState) -> Line:
    cell = foreseen.cell
    model = f"{cell.model} ({cell.shape})" if cell.shape else cell.model
    model += f", {cell.concurrency} at once" if cell.concurrency else ""
    model += f", {cell.rate:g} a second" if cell.rate else ""
    entries = {
        "model": model,
        "engine": cell.engine,
        "device": cell.device,
        "precision": cell.precision_name,
        "batch": str(cell.batch),
        "threads": str(cell.threads),
        "state": foreseen.state,
    }
    return Line(entries)
