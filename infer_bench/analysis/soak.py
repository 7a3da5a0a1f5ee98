"""What a run holds of `--duration`."""

from infer_bench.core.records import Window
from infer_bench.store.run import Run


def windows_of(run: Run, cell_id: str) -> list[Window]:
    """Of the cell's last soak, since one that was cut short starts again."""
    windows = [window for window in run.all(Window) if window.cell_id == cell_id]
    start = max((n for n, window in enumerate(windows) if not window.at_s), default=0)
    return windows[start:]
