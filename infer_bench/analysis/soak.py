"""What a run holds of `--duration`."""

import statistics

from infer_bench.core.records import Window
from infer_bench.core.row import Row
from infer_bench.store.run import Run


def windows_of(run: Run, cell_id: str) -> list[Window]:
    """Of the cell's last soak, since one that was cut short starts again."""
    windows = [window for window in run.all(Window) if window.cell_id == cell_id]
    start = max((n for n, window in enumerate(windows) if not window.at_s), default=0)
    return windows[start:]


def add_fields(row: Row, windows: list[Window]) -> None:
    """The last fifth of a soak against its first."""
    fifth = max(len(windows) // 5, 1)
    row.held_s = windows[-1].at_s + windows[-1].seconds
    row.held_first_p50_ms = statistics.median(window.p50_ms for window in windows[:fifth])
    row.held_last_p50_ms = statistics.median(window.p50_ms for window in windows[-fifth:])
