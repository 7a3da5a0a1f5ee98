"""The way from raw items to answers. A sweep times this class, and `Model` loads it."""

import contextlib
import dataclasses
import itertools
import numbers
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import own_sizes
from .array_samples import Arrays, feed_of
from .engine_lanes import Lanes
from .picture_samples import Preprocessor, main_input, own_sample
from .raw_items import ItemError, Prepared, RawItems, reason_of
from .task_runner.answers import Answer, Frame, Reader, Reading, similarity
from .task_runner.decoding import item_outputs
from .text_runner.text_input import Encoder, Prompted

# Given `module:function` and a way to copy its result, it gives a callable for any thread.
LoadFunction = Callable[[str, Callable[[Any], Any]], Callable[[Any], Any]]
Outcome = tuple[Answer, Arrays] | ItemError  # an answer comes with its raw outputs
_MOST_PREFETCHING = 4  # threads, by default
_SORTED_BATCHES_OF_A_STREAM = 8  # its answers wait for them
_LARGE_BLOCK_BYTES = 31 * 2**20
_UNCHANGING = (str, bytes, os.PathLike, tuple, Prompted)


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
        self.keeps_sizes = own_sizes.has_open_sizes(specs)
        self.encoder: Any = None
        if tokenizer:
            self.encoder = Encoder(
                tokenizer, specs, deployment["prompts"], deployment["most_tokens"]
            )
        pictures = Preprocessor(deployment, specs, other_inputs, own)
        self.raw_items = RawItems(deployment, specs, pictures, self.encoder)
        self._last_sound: list[Arrays] = []  # a sample that the engine took
        # Once it has freed so large a block, glibc keeps smaller ones for reuse. Until then it may
        # give a picture's memory back after every item, which can triple the time of a small model.
        np.empty(_LARGE_BLOCK_BYTES, "u1")

    def answer(
        self,
        item: Any,
        bgr: bool = False,
        threshold: float | None = None,
        *,
        prompt: str | None = None,
    ) -> Answer:
        """The answer for a picture, a text, or a tuple of two texts. It may raise `ItemError`.

        A picture is a path, a file's bytes, a PIL image, or an H × W × 3 array of uint8. `bgr` says
        that such an array has OpenCV's order of channels. `prompt` names one of an embedder's,
        such as "query".
        """
        _check_arguments(bgr, threshold)
        found: Any = self._ready(Prompted(item, prompt) if prompt else item, bgr)
        if isinstance(found, Prepared):
            (found,) = self._run([found], threshold)
        if isinstance(found, str):
            raise ItemError(self.raw_items.name(item), found)
        return found[0]

    def answers(
        self,
        items: Iterable[Any],
        bgr: bool = False,
        threshold: float | None = None,
        *,
        prefetch: int | None = None,
        return_errors: bool = False,
        prompt: str | None = None,
    ) -> Iterator[Any]:
        """The answers in the order of the items, which are read lazily and run in batches.

        `prefetch` threads prepare the next items while the engine runs. By default a list gets
        some. A stream gets none, since reading it ahead would hold back a live one's answers.
        With `return_errors`, an item that fails gives its `ItemError`, and the others go on.
        """
        _check_arguments(bgr, threshold)
        if self.raw_items.is_one(items):
            raise TypeError("answers takes a list or a stream of items. For one item, call answer")
        if prompt:
            prompted = (Prompted(item, prompt) for item in items)
            items = list(prompted) if isinstance(items, Sequence) else prompted
        if prefetch is None:
            prefetch = usual_prefetch() if isinstance(items, Sequence) and len(items) > 1 else 0
        return _answers_of(self.outcomes(items, bgr, threshold, prefetch), return_errors)

    def outcomes(
        self, items: Iterable[Any], bgr: bool, threshold: float | None, prefetch: int
    ) -> Iterator[Outcome]:
        size, faults = self.items_at_once(isinstance(items, Sequence)), list[Exception]()
        sound_items = _until_it_fails(items, faults)
        if prefetch:
            ready = self._prefetched(sound_items, bgr, prefetch, size, isinstance(items, Sequence))
        else:
            ready = ((self.raw_items.name(item), self._ready(item, bgr)) for item in sound_items)
        with contextlib.closing(ready):
            numbered = enumerate(ready)
            while wave := list(itertools.islice(numbered, size)):
                sound = [each for _, (_, each) in wave if isinstance(each, Prepared)]
                results = iter(self._run(sound, threshold))
                for number, (name, each) in wave:
                    found = next(results) if isinstance(each, Prepared) else each
                    if isinstance(found, str):
                        found = ItemError(f"{name} (item {number})", found)
                    yield found
        if faults:
            raise faults[0]

    def items_at_once(self, is_list: bool) -> int:
        """How many are run before any is answered. Where sizes differ, more give closer batches."""
        batches = own_sizes.SORTED_BATCHES if is_list else _SORTED_BATCHES_OF_A_STREAM
        sorts = self.keeps_sizes and self.batch_of_items > 1
        return self.batch_of_items * self.lanes.count * (batches if sorts else 1)

    @property
    def batch_of_items(self) -> int:
        """Outputs that mix a batch belong to one item only if it has the call to itself."""
        return self.deployment["batch"] if self.deployment["per_item"] else 1

    def predict(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Outputs by name: for each sample, or for each batch if the model does not split them."""
        groups, found = self.calls_for(samples), dict[int, Arrays]()
        for first in range(0, len(groups), self.lanes.count):
            wave = groups[first : first + self.lanes.count]
            batches = [[samples[n] for n in group] for group in wave]
            calls = self.call([*map(self.feed, batches)])
            for group, batch, outputs in zip(wave, batches, calls, strict=True):
                found.update(zip(group, self.split(outputs, batch), strict=False))
        return [found[n] for n in sorted(found)]

    def calls_for(self, samples: Sequence[Arrays]) -> Sequence[Sequence[int]]:
        """The positions of the samples that go into each call."""
        batch, every = self.deployment["batch"], range(len(samples))
        if not self.keeps_sizes or batch == 1:
            return [every[start : start + batch] for start in every[::batch]]
        sizes = [own_sizes.sizes_in(sample, self.inputs) for sample in samples]
        return own_sizes.like_sized(sizes, batch, own_sizes.may_pad(self.inputs))

    def interpret(
        self,
        outputs: Arrays,
        size: tuple[int, int] | None = None,
        threshold: float | None = None,
        sample: Arrays | None = None,
    ) -> Answer:
        """Read one of `predict`'s results. `size` is its picture's, or by default the input's."""
        frame = None
        if self.reading.input_size:
            spec = main_input(self.inputs)
            fed = own_sizes.input_size_for(size or (1, 1), spec)
            if sample:
                fed = own_sizes.picture_size_in(sample[spec.name].shape, spec)
            frame = Frame(fed, "stretch", (0, 0, *fed), fed)
            if size:
                from .picture_input import placement

                how = SimpleNamespace(**self.deployment["resizing"])
                frame = Frame(size, how.resize, placement(size, fed, how), fed)
            if not self.deployment["per_item"]:
                outputs = item_outputs(outputs, 0, per_item=False)
        return self._reader.read(outputs, frame, threshold)

    def feed(self, samples: Sequence[Arrays]) -> Arrays:
        rows = len(samples) if self.keeps_sizes else self.deployment["batch"]
        return feed_of(samples, self.inputs, rows)

    def call(self, feeds: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """Run whole batches. A runtime reuses its arrays, so they are copied while on the lane."""
        with self.engine_turn():
            return self.lanes.map(lambda lane, feed: [*map(np.array, lane(feed))], feeds)

    def split(self, outputs: Sequence[np.ndarray], samples: Sequence[Arrays]) -> list[Arrays]:
        """One call's outputs as `predict` gives them, without filler rows and padding."""
        named = list(zip(self.deployment["outputs"], outputs, strict=True))
        if not self.deployment["per_item"]:
            return [{spec["name"]: output for spec, output in named}]
        results = [{spec["name"]: o[n] for spec, o in named} for n in range(len(samples))]
        for spec in (spec for spec, _ in named if spec["size_names"]):
            for result, sample in zip(results, samples, strict=True):
                sizes, names = own_sizes.sizes_in(sample, self.inputs), spec["size_names"][1:]
                result[spec["name"]] = own_sizes.without_padding(result[spec["name"]], names, sizes)
        return results

    def _ready(self, item: Any, bgr: bool) -> Prepared | str:
        """A failure is given as its reason, since an exception would keep the picture in memory."""
        try:
            return self.raw_items.preprocess(self.raw_items.decode(item, bgr))
        except Exception as error:
            return reason_of(error)

    def _prefetched(
        self, items: Iterable[Any], bgr: bool, threads: int, size: int, is_list: bool
    ) -> Generator[tuple[str, Prepared | str], None, None]:
        ahead: deque[tuple[Any, str, Future[Prepared | str]]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            for item in items:
                may_change = not isinstance(item, _UNCHANGING)
                if may_change:  # two threads cannot load one PIL image
                    wait([job for other, _, job in ahead if other is item])
                ahead.append((item, self.raw_items.name(item), pool.submit(self._ready, item, bgr)))
                if may_change and not is_list:  # a camera may write its next frame over this one
                    wait([ahead[-1][2]])
                if len(ahead) > size + 2 * threads:
                    _, name, job = ahead.popleft()
                    yield name, job.result()
            yield from ((name, job.result()) for _, name, job in ahead)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, items: Sequence[Prepared], threshold: float | None) -> list[Any]:
        """For each item, its answer and outputs, or else the reason why it has none."""
        samples = [sample for each in items for sample in each.samples]
        if self.batch_of_items < self.deployment["batch"]:
            samples = [each for each in samples for _ in range(self.deployment["batch"])]
        try:
            results = iter(self.predict(samples))
            found = [self._answer_from(results, each, threshold) for each in items]
        except Exception as error:
            if len(items) == 1:
                self.predict(self._last_sound)  # if this fails too, the item is not to blame
                return [reason_of(error)]
            # One item must not cost the others of its batch their answers.
            return [self._run([each], threshold)[0] for each in items]
        self._last_sound = samples[:1] or self._last_sound
        return found

    def _answer_from(
        self, results: Iterator[Arrays], item: Prepared, threshold: float | None
    ) -> tuple[Answer, Arrays]:
        outputs = next(results)
        answer = self.interpret(outputs, item.size, threshold, item.sample)
        if item.second:
            second, name = next(results), self.reading.output
            score = similarity(outputs[name], second[name], self.deployment["similarity"])
            answer = Answer(f"{self.deployment['similarity']} {score:.4g}", score=score)
            outputs = {name: np.stack([outputs[name], second[name]]) for name in outputs}
        return dataclasses.replace(answer, cut=True) if item.cut else answer, outputs


def usual_prefetch() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _MOST_PREFETCHING) if cpus > 1 else 0


def _answers_of(outcomes: Iterator[Outcome], return_errors: bool) -> Iterator[Answer | ItemError]:
    for outcome in outcomes:
        if isinstance(outcome, ItemError) and not return_errors:
            raise outcome
        yield outcome if isinstance(outcome, ItemError) else outcome[0]


def _until_it_fails(items: Iterable[Any], faults: list[Exception]) -> Iterator[Any]:
    """A stream's own failure is put in `faults`, to be raised after the answers before it."""
    try:
        for item in items:  # noqa: UP028  (`yield from` would close the caller's stream)
            yield item
    except Exception as error:
        faults.append(error)


def _check_arguments(bgr: object, threshold: object) -> None:
    if not isinstance(bgr, bool | np.bool_):
        raise TypeError(f"bgr is True or False, not {bgr!r}. Give a threshold as threshold=")
    if threshold is not None and not isinstance(threshold, numbers.Real):
        raise TypeError(f"threshold is a number, not {threshold!r}")


def _copied(rows: Any) -> np.ndarray:
    return np.asarray(rows).copy()
