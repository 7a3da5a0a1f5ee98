"""What `--dry-run` prints."""

from infer_bench.commands.sweep.dry_run import Forecast
from infer_bench.reporting.progress import duration
from infer_bench.reporting.text import megabytes, paragraph, printable, table


def render(forecast: Forecast) -> str:
    headers = ("model", "engine", "device", "precision", "batch", "threads", "state")
    rows, reasons = [], []
    for each in forecast.cells:
        cell, word, reason = each.cell, each.state, each.reason
        model = f"{cell.model} ({cell.shape})" if cell.shape else cell.model
        model += f", {cell.concurrency} at once" if cell.concurrency else ""
        model += f", {cell.rate:g} a second" if cell.rate else ""
        axes = (cell.engine, cell.device, cell.precision, cell.batch, cell.threads)
        rows.append((model, *map(str, axes), word))
        if reason:
            reasons.append(paragraph(f"{cell.engine}: {reason}", "* "))
    sections = ["\n".join([table(headers, rows, left=(0, 1, 2, 3, 6)), *dict.fromkeys(reasons)])]
    if forecast.steps:
        steps = [(s.what, duration(s.seconds), megabytes(s.disk_mb)) for s in forecast.steps]
        sections.append(table(("to build", "time", "disk"), steps))
    build_s, disk_mb = (sum(getattr(s, f) for s in forecast.steps) for f in ("seconds", "disk_mb"))
    building = f"about {duration(build_s)} and {megabytes(disk_mb)} of disk to build"
    total = (
        f"{len(rows)} cells: {building if forecast.steps else 'nothing to build'}, and about "
        f"{duration(forecast.measuring_s)} to measure. These are rough; nothing was written."
    )
    return printable("\n\n".join([*sections, *map(paragraph, [*forecast.notes, total])]))
