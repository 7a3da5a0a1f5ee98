"""The worker task that tries the usual preprocessings on a model's labelled pictures."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config.request import DataSpec
from infer_bench.core import usual_inputs
from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import NotBuilt, UsageError
from infer_bench.core.manifest import GRAPH_FILE, Manifest, Preprocess
from infer_bench.core.records import Prepared
from infer_bench.core.row import known
from infer_bench.core.serialization import file_hash, from_plain, to_plain
from infer_bench.core.task import Scoring, TaskKind
from infer_bench.core.usual_inputs import Outcome, Settings
from infer_bench.data.collection import PICTURES
from infer_bench.data.inputs import CALIBRATION, EVALUATION, Inputs
from infer_bench.data.labelling import label
from infer_bench.data.prepare import prepare
from infer_bench.data.selection import Selection, select
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.store.cache import MODELS, Cache
from infer_bench.tasks.class_order import FAR_BELOW_CHANCE
from infer_bench.tasks.identify import identify
from infer_bench.tasks.trial_scores import Attempt
from infer_bench.workers.server import heartbeat

_REVISION = 1
_MOST_ITEMS, _FIRST_ITEMS, _FEWEST_ITEMS = 48, 12, 8
_CLOSE, _SLIGHTLY_WORSE = 0.85, 0.9  # shares of the best one's lead over chance
_NEARLY_PERFECT = 0.97  # nothing could beat this clearly on so few items


def settle(
    workdir: Path,
    look_only: bool,
    spec: DataSpec,
    model: Manifest,
    graph: Artifact,
    scoring: Scoring,
    threads: int,
) -> Outcome:
    """`model` has the assumed preprocessing. Its `preprocess_given` are never changed."""
    if not _open_settings(model):
        return Outcome(None)
    # A fault in the data is named when all of it is prepared.
    with contextlib.suppress(UsageError, NotBuilt):
        for part, fewest in ((CALIBRATION, 2 * _FEWEST_ITEMS), (EVALUATION, _FEWEST_ITEMS)):
            chosen = _some_labelled(select(spec, model, part), spec, model)
            if len(chosen.indices) >= fewest:
                break
        else:
            return Outcome(None)
        first = prepare(workdir, spec, model, CALIBRATION, look_only, selection=chosen)

        def make(folder: Path) -> Outcome:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:

                @cache
                def pictures(resize: str) -> Path:
                    own = replace(model, preprocess=replace(known(model.preprocess), resize=resize))
                    if own == model:
                        return first.folder
                    return prepare(Path(scratch), spec, own, CALIBRATION, selection=chosen).folder

                options = session_options("all", threads)
                session = plain_session(graph.folder / GRAPH_FILE, options)
                trial = _Trial(model, first.details, scoring, spec.classes, session, pictures)
                return trial.outcome(f"{first.details.count} {part} pictures")

        labels = Inputs(first.folder, model.inputs).labels
        key: dict[str, Any] = {"model": graph.hash, "manifest": replace(model, notes=())}
        key |= {"items": [first.hash, labels, first.details.classes], "scoring": scoring}
        key |= {"classes": spec.classes and file_hash(spec.classes), "revision": _REVISION}
        stored = Cache(workdir, look_only).get(MODELS, "preprocessing", key, make, Outcome)
        return from_plain(Outcome, to_plain(stored.details))
    return Outcome(None)


def _open_settings(model: Manifest) -> list[str]:
    image, closed = known(model.image_input), set(model.preprocess_given)
    if "scale" in closed or image.dtype == "uint8":
        closed |= {"scale", "mean", "std"} - model.guessed_preprocessing.keys()
    if image.size_names or "crop" in closed:
        closed.add("resize")
    if image.is_grey:
        closed.add("channels")
    return [name for name in ("resize", "channels", "scale", "mean", "std") if name not in closed]


def _some_labelled(selection: Selection, spec: DataSpec, model: Manifest) -> Selection:
    labels, indices = label(selection, spec, model, calibrating=True), selection.indices

    def is_labelled(index: int) -> bool:
        if labels.indices is not None:
            return bool(labels.indices[index] >= 0)
        return labels.read(index) is not None

    is_usable = selection.origin == "user" and selection.collection.kind == PICTURES and labels.kind
    shuffled = np.random.default_rng(0).permutation(indices) if is_usable else ()
    chosen = itertools.islice(filter(is_labelled, shuffled), _MOST_ITEMS)
    return replace(selection, indices=np.array(sorted(chosen), int))


class _Trial:
    def __init__(
        self,
        model: Manifest,
        data: Prepared,
        scoring: Scoring,
        class_list: Path | None,
        session: Any,
        pictures: Callable[[str], Path],
    ) -> None:
        self._model, self._data, self._scoring, self._class_list = model, data, scoring, class_list
        self._session, self._pictures = session, pictures
        self._assumed, self._is_grey = known(model.preprocess), known(model.image_input).is_grey
        self._open = _open_settings(model)
        self._attempts: dict[Preprocess, Attempt | None] = {}

    def outcome(self, items: str) -> Outcome:
        assumed = self._attempt(self._assumed)
        if assumed and self._needs_no_trial(assumed):
            return Outcome(None)
        ranges = [self._assumed, *self._other_ranges()]
        best = self._best(ranges)
        if not best:
            return Outcome(None)
        left = [best.preprocess] if best.beats_chance else ranges
        best = known(self._best([best.preprocess, *map(self._flipped, left)]))
        usual = usual_inputs.FOR_HEAD.get(best.task.head or "")
        family = [self._with(self._assumed, usual)] if usual else []
        best = known(self._best([*family, best.preprocess, *self._other_resizes(best.preprocess)]))
        # A few dozen pictures cannot tell close settings apart, so the head's usual ones go first.
        own = self._attempt(family[0]) if family else None
        if own and (own.share_of(best) >= _CLOSE or not best.clearly_beats(own)):
            best = own
        tried = f"{len(self._attempts)} usual preprocessings were tried on {items}"
        flags = usual_inputs.as_flags({name: vars(best.preprocess)[name] for name in self._open})
        if not best.beats_chance:
            return Outcome(None, f"{tried}, and none is clearly better than chance")
        if best is assumed:
            return Outcome(None, f"{tried}, and none does better than the assumed one")
        scores = best.against(assumed)
        # A wrong setting may truly gain a little, as by thickening masks that are too thin.
        is_slight = assumed and best is not own and assumed.share_of(best) > _SLIGHTLY_WORSE
        if assumed and (is_slight or not best.clearly_beats(assumed)):
            return Outcome(None, f"{tried}, and none wins clearly. The best ({scores}) is {flags}")
        return Outcome(best.preprocess, f"{tried}. It gets the clear winner ({scores}): {flags}")

    def _needs_no_trial(self, assumed: Attempt) -> bool:
        if assumed.task.kind == TaskKind.REGRESSION:
            return False
        # Two classes that are mostly answered the other way round are seen well, but swapped.
        has_two = assumed.task.kind == TaskKind.CLASSIFICATION and len(self._data.classes) == 2
        is_swapped = has_two and assumed.class_mean() < FAR_BELOW_CHANCE
        return is_swapped or assumed.score() >= _NEARLY_PERFECT

    def _with(self, own: Preprocess, settings: Settings) -> Preprocess:
        return replace(own, **{name: settings[name] for name in self._open if name in settings})

    def _other_ranges(self) -> Iterator[Preprocess]:
        fitting = (r for r in usual_inputs.RANGES if not self._is_grey or len(r["mean"]) == 1)
        return (self._with(self._assumed, each) for each in fitting)

    def _flipped(self, own: Preprocess) -> Preprocess:
        return self._with(own, {"channels": "rgb" if own.channels == "bgr" else "bgr"})

    def _other_resizes(self, own: Preprocess) -> Iterator[Preprocess]:
        is_spatial = self._data.kind in (TaskKind.DETECTION, TaskKind.SEGMENTATION)
        resizes = ("stretch", "letterbox", "letterbox-corner" if is_spatial else "crop")
        return (self._with(own, {"resize": each}) for each in resizes)

    def _best(self, candidates: Sequence[Preprocess]) -> Attempt | None:
        """The first of the best. Those that are far behind on a few items are run no further."""
        attempts = [*filter(None, map(self._attempt, dict.fromkeys(candidates)))]
        leads = [each.lead(_FIRST_ITEMS) for each in attempts]
        bar = max(leads, default=0) / 2
        left = [each for each, lead in zip(attempts, leads, strict=True) if lead >= bar or bar <= 0]
        return max(left, key=Attempt.lead, default=None)

    def _attempt(self, preprocess: Preprocess) -> Attempt | None:
        """There is none if the outputs cannot be read, as those for a wrong range may not be."""
        if preprocess in self._attempts:
            return self._attempts[preprocess]
        model = replace(self._model, preprocess=preprocess)
        items = Inputs(self._pictures(preprocess.resize), model.inputs, normalised_as=preprocess)

        def run(start: int) -> Sequence[np.ndarray]:
            heartbeat("trying preprocessings")
            return self._session.run(None, items.batch(start, model.fixed_batch or 1))

        self._attempts[preprocess] = None
        with contextlib.suppress(UsageError), np.errstate(all="ignore"):
            seen = cache(run)
            task = identify(model, items, self._data, self._scoring, self._class_list, seen)
            if task and (task.metric or task.kind == TaskKind.CLASSIFICATION):
                self._attempts[preprocess] = attempt = Attempt(task, model, items, seen)
                attempt.lead(_FIRST_ITEMS)
                attempt.run = run
        return self._attempts[preprocess]
