"""The worker behind `--pipeline`: a cell fed from image files, as an application would feed it."""

import io
import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench import engines
from infer_bench.core.errors import require
from infer_bench.data.inputs import Inputs
from infer_bench.engines.base import Feed
from infer_bench.measure import timing
from infer_bench.measure.bench import Loadable
from infer_bench.standalone.array_samples import normalise
from infer_bench.workers import user_code

STAGES = ("read", "decode", "preprocess", "copy", "engine")
_MOST_FILES = 500
_FEWEST_BATCHES = 3


@dataclass(frozen=True)
class PipelineTurn:
    throughput: float
    stages_ms: dict[str, float]  # means for one batch, so that they add up


class PipelineBench:
    def __init__(
        self, cell: Loadable, folder: Path, function: str | None, bit_depth: int | None
    ) -> None:
        require("PIL", "--pipeline needs pillow beside the runtime")
        from infer_bench.standalone import picture_input

        job, stored = cell.job, Inputs(cell.inputs, cell.job.model.inputs)
        self._job, self._decode = job, partial(picture_input.decode, bit_depth=bit_depth)
        names = stored.names()
        spread = names[:: -(-len(names) // _MOST_FILES)]
        self._files = itertools.cycle([folder / name for name in spread])
        self._rest = stored.batch(0, job.batch)  # for inputs that do not come from the picture
        self._main = job.model.image_input or job.model.inputs[0]
        self._preprocess = self._own(function) if function else self._usual(picture_input.to_pixels)
        self._session = engines.create(cell.engine).load(job, cell.artifact)
        timing.warm_up(lambda: self._session(self._rest))

    def turn(self, workers: int, seconds: float) -> PipelineTurn:
        """With no workers, the caller's thread does each stage in turn."""
        spent: dict[str, list[int]] = {stage: [] for stage in (*STAGES, "wait")}
        with ThreadPoolExecutor(max(workers, 1)) as pool:
            batches = self._prefetched(pool, 2 * workers) if workers else self._in_turn()

            def step() -> None:
                asked = time.perf_counter_ns()
                feed, stages = next(batches)
                ready = time.perf_counter_ns()
                self._session(feed)
                stages |= {"engine": time.perf_counter_ns() - ready, "wait": ready - asked}
                for stage, ns in stages.items():
                    spent[stage].append(ns)

            # Batches that were made ahead would flatter a slow input.
            for _ in range(2 * workers):
                step()
            turns = [timing.take_turn([step], seconds)]
            while sum(len(turn.samples_ns) for turn in turns) < _FEWEST_BATCHES * max(workers, 1):
                turns.append(timing.take_turn([step], seconds))
            pool.shutdown(cancel_futures=True)
        calls, wall_s = sum(len(t.samples_ns) for t in turns), sum(t.wall_ns for t in turns) / 1e9
        means = {stage: statistics.fmean(times[-calls:]) / 1e6 for stage, times in spent.items()}
        return PipelineTurn(calls * self._job.batch / wall_s, means)

    def _in_turn(self) -> Iterator[tuple[Feed, dict[str, int]]]:
        while True:
            yield self._batch(self._next_files())

    def _prefetched(
        self, pool: ThreadPoolExecutor, depth: int
    ) -> Iterator[tuple[Feed, dict[str, int]]]:
        ahead = deque(pool.submit(self._batch, self._next_files()) for _ in range(depth))
        while True:
            ready = ahead.popleft().result()
            ahead.append(pool.submit(self._batch, self._next_files()))
            yield ready

    def _next_files(self) -> list[Path]:
        return list(itertools.islice(self._files, self._job.batch))

    def _batch(self, files: list[Path]) -> tuple[Feed, dict[str, int]]:
        spent = dict.fromkeys(STAGES[:-1], 0)

        def timed(stage: str, work: Callable[[Any], Any], value: Any) -> Any:
            start = time.perf_counter_ns()
            result = work(value)
            spent[stage] += time.perf_counter_ns() - start
            return result

        samples = []
        for file in files:
            content = io.BytesIO(timed("read", Path.read_bytes, file))
            image = timed("decode", self._decode, content)
            samples.append(timed("preprocess", self._preprocess, image))
        return timed("copy", self._stacked, samples), spent

    def _stacked(self, samples: list[np.ndarray]) -> Feed:
        axis = self._main.batch_axis
        batch = samples[0] if axis is None else np.stack(samples, axis)
        return self._rest | {self._main.name: np.ascontiguousarray(batch)}

    def _usual(self, to_pixels: Callable[..., np.ndarray]) -> Callable[[Any], np.ndarray]:
        spec, settings = self._main, self._job.model.preprocess
        assert settings
        return lambda image: normalise(to_pixels(image, spec, settings), spec, settings)

    def _own(self, function: str) -> Callable[[Any], np.ndarray]:
        own, spec = user_code.load(function), self._main

        def sample(image: Any) -> np.ndarray:
            result = own(image)
            value = result[spec.name] if isinstance(result, dict) else result
            return np.asarray(value, spec.dtype).reshape(spec.shape)

        return sample
