"""What is running and how long is left, on standard error."""

import shutil
import sys
import time

from infer_bench.reporting.text import printable

_QUIET_S = 10  # between lines about one step, in a log


class Progress:
    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._step = ""
        self._shown_at = 0.0
        self._said: set[str] = set()

    def step(self, text: str, left_s: float | None = None) -> None:
        self._step = text + ("" if left_s is None else f" (about {duration(left_s)} left)")
        self._show(self._step)

    def detail(self, text: str) -> None:
        if self._in_place or time.monotonic() - self._shown_at > _QUIET_S:
            self._show(f"{self._step}: {text}")

    def say(self, text: str) -> None:
        """The line stays on the screen, and is said only once."""
        if text not in self._said:
            self._said.add(text)
            self.clear()
            print(printable(text), file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _show(self, text: str) -> None:
        self._shown_at = time.monotonic()
        self.clear()
        width = shutil.get_terminal_size().columns - 1 if self._in_place else None
        end = "" if self._in_place else "\n"
        print(printable(text)[:width], end=end, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
