"""The worker that holds a cell inside the deployed code, and feeds it the user's raw items."""

import importlib
import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from infer_bench.core.errors import require
from infer_bench.core.records import Batches, Turn
from infer_bench.data.raw_data import RawData
from infer_bench.data.synthetic import other_inputs
from infer_bench.engines import buckets
from infer_bench.measure import item_schedule, timing
from infer_bench.measure.bench import Bench, Loadable
from infer_bench.measure.caller import Caller
from infer_bench.standalone.answerer import Answerer
from infer_bench.standalone.engine_lanes import Lanes
from infer_bench.standalone.picture_samples import takes_pictures
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat

T = TypeVar("T")
_FEWEST_BATCHES, _HELD_BATCHES, _LONG_LIST = 3, 32, 100_000


@dataclass(frozen=True)
class Answering:
    """What a deployed folder would hold beside the artifact, and the items for it."""

    deployment: dict[str, Any]
    labels: tuple[str, ...]
    tokenizer: Path | None
    data: RawData


@dataclass(frozen=True)
class Stream:
    throughput: float
    stages_ms: dict[str, float]  # means for one batch, so that they add up


class RawBench(Bench):
    """A request is `size` raw items, and it ends with their answers."""

    def __init__(
        self,
        cell: Loadable,
        answering: Answering,
        size: int = 1,
        callers: int = 1,
        rate: float | None = None,
    ) -> None:
        super().__init__(cell, callers, rate)
        self._answering, self._size = answering, size
        self._batches = self._inputs.batch_count(size)
        self._held: list[Any] = []

    def load(self) -> None:
        job, own, deployment = self._job, self._answering, self._answering.deployment
        if takes_pictures(deployment) and own.data.kind != "arrays":
            require("PIL", "the runtime's Python lacks pillow. Install it there")
        if deployment["fast_preprocessing"]:
            require("cv2", "the runtime's Python lacks opencv-python-headless. Install it there")
        self._item = own.data.reader(self._inputs)
        others = other_inputs(job.model)
        self._answerer = Answerer(
            deployment, self._lanes(), own.labels, others, own.tokenizer, _load_function
        )
        self._answerer.lanes.warm_up(self._feed)
        (first,) = self._requests([0])
        lanes = job.lanes if self._callers > 1 else 1
        serving = _Serving(self._answerer)
        self._caller = Caller(serving, first, job.target.device, lanes, self._callers, self._rate)

    def use(self, batches: Batches) -> None:
        self._caller.use(self._requests(batches.numbers(self._batches)))
        self._in_use = batches

    def answer_turn(self, seconds: float, start_share: float) -> Turn:
        """Each turn goes on through the items, from that far into them, as a user's loop would."""
        if not self._held:
            count = item_schedule.most_held(self._batches, self._item_bytes(), 1)
            numbers = Batches(int(start_share * self._batches), count).numbers(self._batches)
            self._held = [item for (item,) in self._requests(numbers)]
            self._endless = itertools.cycle(self._held)
            self._start_share = start_share
        answer, items = self._answerer.answer, self._endless
        rewarm_s = timing.rewarm_s_for(0, self._job.target.device)
        turn = timing.take_turn([lambda: answer(next(items))], seconds, rewarm_s=rewarm_s)
        return Turn(**turn._asdict())

    def stages(self, seconds: float) -> Stream:
        """Take whole batches through each stage in turn. It must follow an `answer_turn`."""
        answerer, raw, watch = self._answerer, self._answerer.raw_items, _Stopwatch()

        source, counts = self._raw_batches(), []

        def batch() -> None:
            ready = []
            for item in next(source):
                content = watch.time("read", _content, item)
                ready.append(
                    watch.time(
                        "preprocess", raw.preprocess, watch.time("decode", raw.decode, content)
                    )
                )
            samples = [each.sample for each in ready]
            counts.append(len(samples))
            feed = watch.time("copy", answerer.feed, samples)
            (outputs,) = watch.time("engine", answerer.call, [feed])
            for each, own in zip(ready, answerer.split(outputs, samples), strict=False):
                watch.time("postprocess", answerer.interpret, own, each.size, None, each.sample)

        batches, wall_s = _repeat(batch, seconds)
        return Stream(sum(counts) / wall_s, watch.means_ms(batches))

    def _raw_batches(self) -> Iterator[list[Any]]:
        batch, inputs = self._job.batch, self._inputs
        if not inputs.keeps_sizes:
            return iter(lambda: [*itertools.islice(self._endless, batch)], None)
        total = inputs.batch_count(batch)
        numbers = Batches(int(self._start_share * total), min(total, _HELD_BATCHES)).numbers(total)
        return itertools.cycle(
            [[*map(self._item, row)] for row in inputs.shuffled_items(numbers, batch)]
        )

    def prefetched(self, threads: int, seconds: float) -> Stream:
        """Time `answers` on a long list. `wait` is the time in which its caller had no batch."""
        answerer, watch, batch = self._answerer, _Stopwatch(), self._answerer.batch_of_items
        methods = {name: getattr(answerer, name) for name in ("predict", "interpret")}
        vars(answerer).update({n: partial(watch.time, "busy", m) for n, m in methods.items()})
        size, items = (
            answerer.items_at_once(is_list=True),
            self._held * math.ceil(_LONG_LIST / len(self._held)),
        )
        answers = itertools.chain.from_iterable(
            answerer.answers(each, prefetch=threads) for each in itertools.repeat(items)
        )
        try:
            # Items that were prepared ahead would flatter a slow input.
            list(itertools.islice(answers, size * (2 + math.ceil(2 * threads / size))))
            watch.spent_ns.clear()
            waves, wall_s = _repeat(lambda: list(itertools.islice(answers, size)), seconds, threads)
        finally:
            vars(answerer).update(methods)
        batches = waves * size // batch
        wait_ms = max(1e3 * wall_s / batches - watch.means_ms(batches)["busy"], 0)
        return Stream(batches * batch / wall_s, {"wait": wait_ms})

    def _outputs(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        answerer, raw = self._answerer, self._answerer.raw_items
        batch, count = self._job.batch, self._inputs.count
        for start in range(0, count, batch):
            heartbeat(f"{start}/{count}")
            items = (self._item(index % count) for index in range(start, start + batch))
            samples = [raw.preprocess(raw.decode(item)).sample for item in items]
            yield start, answerer.call([answerer.feed(samples)])[0]

    def _item_bytes(self) -> int:
        size = self._inputs.size(0) if self._answering.data.kind == "decoded" else None
        return 4 * math.prod(size) if size else self._batch_bytes // self._job.batch

    def _requests(self, numbers: Sequence[int]) -> list[Any]:
        rows = self._inputs.shuffled_items(numbers, self._size)
        return [[*map(self._item, row)] for row in rows]

    def _lanes(self) -> Lanes:
        def opened() -> Any:
            session = buckets.load(self._engine, self._job, self._artifact)
            return session if hasattr(session, "lane") else SimpleNamespace(lane=lambda: session)

        any_thread = True
        if self._engine.runner:
            said = getattr(importlib.import_module(self._engine.runner), "any_thread", None)
            any_thread = bool(said and said(self._answering.deployment))
        return Lanes(opened, self._job.lanes, any_thread)


class _Serving:
    """The deployed code, in the form of a session."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer

    def __call__(self, items: list[Any]) -> object:
        if len(items) == 1:
            return self._answerer.answer(items[0])
        return list(self._answerer.answers(items, prefetch=0))

    def lane(self) -> "_Serving":
        return self


class _Stopwatch:
    def __init__(self) -> None:
        self.spent_ns: Counter[str] = Counter()

    def time(self, stage: str, work: Callable[..., T], *arguments: Any) -> T:
        start = timing.wall_clock()
        result = work(*arguments)
        self.spent_ns[stage] += timing.wall_clock() - start
        return result

    def means_ms(self, count: int) -> dict[str, float]:
        return {stage: ns / count / 1e6 for stage, ns in self.spent_ns.items()}


def _repeat(step: Callable[[], object], seconds: float, threads: int = 1) -> tuple[int, float]:
    """Return how often the step ran, and for how many seconds."""
    calls, wall_ns = 0, 0
    while calls < _FEWEST_BATCHES * threads:
        turn = timing.take_turn([step], seconds, rewarm_s=0)
        calls, wall_ns = calls + len(turn.samples_ns), wall_ns + turn.wall_ns
    return calls, wall_ns / 1e9


def _content(item: Any) -> Any:
    return item.read_bytes() if isinstance(item, Path) else item


def _load_function(reference: str, copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
    own, one_at_a_time = user_code.load(reference), threading.Lock()

    def call(argument: Any) -> Any:
        with one_at_a_time:
            return copy(own(argument))

    return call
