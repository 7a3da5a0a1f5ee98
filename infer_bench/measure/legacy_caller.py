"""The task that holds one session in a legacy worker. Runs on Python 3.6.

Arrays come and go in files, and never while anything is timed.
"""

from typing import Any

import numpy as np

from infer_bench.measure.caller import Caller
from infer_bench.workers.server import find_task


def read_arrays(file: str) -> "list[np.ndarray]":
    with np.load(file) as stored:
        return [stored[name] for name in stored.files]


class LegacyCaller(Caller):
    def __init__(
        self,
        opener: str,
        arguments: "dict[str, Any]",
        names: "list[str]",
        feed_file: str,
        device: str,
        lane_count: int,
        callers: int,
        rate: "float | None",
    ) -> None:
        self._names = names
        session = find_task(opener)(**arguments)
        super().__init__(session, self._read_feed(feed_file), device, lane_count, callers, rate)

    def use_files(self, files: "list[str]") -> None:
        self.use([self._read_feed(file) for file in files])

    def answer(self, files: "list[str]") -> None:
        """Each file holds a feed, and is given that feed's outputs instead."""
        results = self.outputs([self._read_feed(file) for file in files])
        for number, outputs in enumerate(results):
            np.savez(files[number], *outputs)

    def report(self) -> str:
        return self._session.report()

    def _read_feed(self, file: str) -> "dict[str, np.ndarray]":
        return dict(zip(self._names, read_arrays(file)))  # noqa: B905
