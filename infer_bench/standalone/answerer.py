"""The way from raw items to answers. A sweep times this class, and `Model` loads it."""

import contextlib
import dataclasses
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from .array_samples import Arrays, feed_of
from .engine_lanes import Lanes
from .picture_samples import Preprocessor, own_sample
from .raw_items import ItemError, Prepared, RawItems, reason_of
from .task_runner.answers import Answer, Frame, Reader, Reading
from .task_runner.decoding import item_outputs
from .text_runner.text_input import Encoder

# Given `module:function` and a way to copy its result, it gives a callable for any thread.
LoadFunction = Callable[[str, Callable[[Any], Any]], Callable[[Any], Any]]
Outcome = tuple[Answer, Arrays] | ItemError  # an answer comes with its raw outputs
_Ready = tuple[str, Prepared | Exception]  # an item's name, and what became of it
_MOST_PREFETCHING = 4  # threads, by default
_UNCHANGING = (str, bytes, os.PathLike)


class Answerer:
    """Any number of threads may share one."""

    engine_turn: Callable[[], Any] = contextlib.nullcontext

    def __init__(
        self,
        deployment: dict[str, Any],
        lanes: Lanes,
        labels: Sequence[str],
        other_inputs: Arrays,
        tokenizer: os.PathLike[str] | None,
        load_function: LoadFunction,
    ) -> None:
        self.deployment, self.lanes, self.labels = deployment, lanes, labels
        self.inputs = specs = [SimpleNamespace(**spec) for spec in deployment["inputs"]]
        self.reading = reading = Reading(**deployment["answer"])
        own_head = load_function(reading.head, _copied) if ":" in reading.head else None
        self._reader = Reader(reading, labels, own_head)
        function = deployment["preprocess_function"]
        own = function and load_function(function, lambda result: own_sample(specs, result))
        self.encoder: Any = Encoder(tokenizer, specs) if tokenizer else None
        pictures = Preprocessor(deployment, specs, other_inputs, own)
        self.raw_items = RawItems(deployment, specs, pictures, self.encoder)

    def answer(self, item: Any, bgr: bool = False, threshold: float | None = None) -> Answer:
        """The answer for a picture, a text, or a tuple of two texts. It may raise `ItemError`.

        A picture is a path, a file's bytes, a PIL image, or an H × W × 3 array of uint8. `bgr` says
        that such an array has OpenCV's order of channels.
        """
        _check_order(bgr)
        try:
            prepared = self._prepare(item, bgr)
            return self._answer_from(self.predict([prepared.sample])[0], prepared, threshold)
        except Exception as error:
            raise ItemError(self.raw_items.name(item), reason_of(error)) from error

    def answers(
        self,
        items: Iterable[Any],
        bgr: bool = False,
        threshold: float | None = None,
        *,
        prefetch: int | None = None,
        return_errors: bool = False,
    ) -> Iterator[Any]:
        """The answers in the order of the items, which are read lazily and run in batches.

        `prefetch` threads prepare the next items while the engine runs. By default a list gets
        some, and a stream gets none, so that no answer waits for an item of a later batch.
        With `return_errors`, an item that fails gives its `ItemError`, and the others go on.
        """
        _check_order(bgr)
        if isinstance(items, (*_UNCHANGING, bytearray, Mapping)):
            raise TypeError("answers takes a list or a stream of items. For one item, call answer")
        if prefetch is None:
            prefetch = usual_prefetch() if isinstance(items, Sequence) and len(items) > 1 else 0
        return _answers_of(self.outcomes(items, bgr, threshold, prefetch), return_errors)

    def outcomes(
        self, items: Iterable[Any], bgr: bool, threshold: float | None, prefetch: int
    ) -> Iterator[Outcome]:
        size = self.deployment["batch"] * self.lanes.count  # a batch for each lane
        ready = (
            self._prefetched(items, bgr, prefetch, size) if prefetch else self._in_turn(items, bgr)
        )
        with contextlib.closing(ready):
            while wave := list(itertools.islice(ready, size)):
                sound = [each for _, each in wave if isinstance(each, Prepared)]
                results = iter(self._run(sound, threshold))
                for name, each in wave:
                    found = next(results) if isinstance(each, Prepared) else each
                    yield _item_error(name, found) if isinstance(found, Exception) else found

    def predict(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Outputs by name: for each sample, or for each batch if the model does not split them."""
        batch, results = self.deployment["batch"], []
        groups = [samples[start : start + batch] for start in range(0, len(samples), batch)]
        for first in range(0, len(groups), self.lanes.count):
            wave = groups[first : first + self.lanes.count]
            for group, outputs in zip(wave, self.call([*map(self.feed, wave)]), strict=True):
                results += self.split(outputs, len(group))
        return results

    def interpret(
        self, outputs: Arrays, size: tuple[int, int] | None = None, threshold: float | None = None
    ) -> Answer:
        """Read one of `predict`'s results. `size` is its picture's, or by default the input's."""
        frame = None
        if size and self.reading.input_size:
            from .picture_input import placement

            how = SimpleNamespace(**self.deployment["resizing"])
            width, height = self.reading.input_size
            frame = Frame(size, how.resize, placement(size, (width, height), how))
        if self.reading.input_size and not self.deployment["per_item"]:
            outputs = item_outputs(outputs, 0, per_item=False)
        return self._reader.read(outputs, frame, threshold)

    def feed(self, samples: Sequence[Arrays]) -> Arrays:
        return feed_of(samples, self.inputs, self.deployment["batch"])

    def call(self, feeds: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """Run whole batches. A runtime reuses its arrays, so they are copied while on the lane."""
        with self.engine_turn():
            return self.lanes.map(lambda lane, feed: [*map(np.array, lane(feed))], feeds)

    def split(self, outputs: Sequence[np.ndarray], count: int) -> list[Arrays]:
        """One call's outputs as `predict` gives them. `count` of its rows hold samples."""
        names = [spec["name"] for spec in self.deployment["outputs"]]
        rows = range(count) if self.deployment["per_item"] else [...]
        return [{k: v[n] for k, v in zip(names, outputs, strict=True)} for n in rows]

    def _prepare(self, item: Any, bgr: bool) -> Prepared:
        return self.raw_items.preprocess(self.raw_items.decode(item, bgr))

    def _ready(self, number: int, item: Any, bgr: bool) -> _Ready:
        name = f"{self.raw_items.name(item)} (item {number})"
        try:
            return name, self._prepare(item, bgr)
        except Exception as error:
            return name, error

    def _in_turn(self, items: Iterable[Any], bgr: bool) -> Any:
        return (self._ready(number, item, bgr) for number, item in enumerate(items))

    def _prefetched(self, items: Iterable[Any], bgr: bool, threads: int, size: int) -> Any:
        ahead: deque[Future[_Ready]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            for number, item in enumerate(items):
                ahead.append(pool.submit(self._ready, number, item, bgr))
                if not isinstance(items, Sequence) and not isinstance(item, _UNCHANGING):
                    ahead[-1].result()  # a camera may write its next frame into the same array
                if len(ahead) > size + 2 * threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, items: Sequence[Prepared], threshold: float | None) -> list[Any]:
        """For each item, its answer and outputs, or else an exception."""
        try:
            results = self.predict([each.sample for each in items])
            step = 1 if self.deployment["per_item"] else self.deployment["batch"]
            own = [results[n // step] for n in range(len(items))]
            pairs = zip(own, items, strict=True)
            return [(self._answer_from(got, each, threshold), got) for got, each in pairs]
        except Exception as error:
            if len(items) == 1:
                return [error]
        # One item must not cost the others of its batch their answers.
        return [self._run([each], threshold)[0] for each in items]

    def _answer_from(self, outputs: Arrays, item: Prepared, threshold: float | None) -> Answer:
        answer = self.interpret(outputs, item.size, threshold)
        return dataclasses.replace(answer, cut=True) if item.cut else answer


def usual_prefetch() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _MOST_PREFETCHING) if cpus > 1 else 0


def _answers_of(outcomes: Iterator[Outcome], return_errors: bool) -> Iterator[Answer | ItemError]:
    for outcome in outcomes:
        if isinstance(outcome, ItemError) and not return_errors:
            raise outcome
        yield outcome if isinstance(outcome, ItemError) else outcome[0]


def _item_error(name: str, cause: Exception) -> ItemError:
    error = ItemError(name, reason_of(cause))
    error.__cause__ = cause
    return error


def _check_order(bgr: object) -> None:
    if not isinstance(bgr, bool | np.bool_):
        raise TypeError(f"bgr is True or False, not {bgr!r}. Give a threshold as threshold=")


def _copied(rows: Any) -> np.ndarray:
    return np.asarray(rows).copy()
