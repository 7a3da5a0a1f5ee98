"""Build a candidate of the INT8 rescue, and judge it against FP32 on the calibration items."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from infer_bench.core.drift import Drift, worst_db
from infer_bench.core.precision import Precision
from infer_bench.core.task import TaskKind
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, append_call, read_calls
from infer_bench.models import graphs
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.recipes import Int8Choices
from infer_bench.quantize.rescue_aim import RescueJob, Trial, expected_flips
from infer_bench.quantize.rescue_scoring import Scores
from infer_bench.tasks.drift import Comparison, scores_position
from infer_bench.tasks.floors import AGREEMENT_FLOOR, ENOUGH_ITEMS, past_any_floor, score_of
from infer_bench.workers.server import heartbeat

_MACS_TO_SPEND, _FEWEST_ITEMS = 2e11, 64
_ABANDON_DB = 5  # a candidate this bad on the first items is not run further


class TrialRunner:
    def __init__(self, job: RescueJob, items: Inputs) -> None:
        model, steering, task = job.model, job.steering, job.steering.task
        self._job, self._model, self._items, self._steering = job, model, items, steering
        self._level, self._batch = "all" if job.native else "off", model.fixed_batch or 1
        self._classifies = task is not None and task.kind == TaskKind.CLASSIFICATION
        self._scores = scores_position(model.outputs, self._classifies)
        affordable = max(round(_MACS_TO_SPEND / (model.macs + 1)), _FEWEST_ITEMS)
        starts = items.spread(self._batch, max(affordable // self._batch, 1))
        self._starts = np.random.default_rng(0).permutation(starts).tolist()
        self.count = min(len(starts) * self._batch, items.count)
        self._reference = Scores(steering, model, items)
        with (job.scratch / OUTPUTS_FILE).open("wb") as stream:
            for start, outputs in zip(self._starts, self._run(job.graph, "all"), strict=True):
                append_call(stream, outputs)
                self._reference.add(start, outputs)

    def of_model(self, model: onnx.ModelProto, choices: Int8Choices) -> Trial:
        with tempfile.TemporaryDirectory(dir=self._job.scratch) as folder:
            return self.of_file(graphs.write(model, Path(folder)), choices)

    def of_file(self, file: Path, choices: Int8Choices) -> Trial:
        scores = Scores(self._steering, self._model, self._items, self._reference)
        drift, flips = self._compare(file, choices, scores)
        snr_db = worst_db(drift if self._steering.labelled else drift.on_what_varies())
        if drift.fault:
            return Trial(choices, False, snr_db, snr_db, flips)
        metric, boxes_db = scores.metric(), scores.closeness_db()
        score = score_of(self._steering.task, metric, drift.answers)
        closeness_db = snr_db if boxes_db is None else boxes_db
        wrong = not score and self._is_wrong(drift)
        sound = not wrong and not past_any_floor(drift, score, self._model, Precision.INT8)
        trial = Trial(choices, sound, snr_db, closeness_db, flips, drift.answers, metric, score)
        if metric and score and self._job.aim.met(trial, safely=False):  # an interval is slow
            return replace(trial, metric=scores.metric(with_interval=True))
        return trial

    def _compare(
        self, file: Path, choices: Int8Choices, scores: Scores
    ) -> tuple[Drift, float | None]:
        """The drift, and the expected share of answers or detections that differ."""
        outputs, at, batch = self._model.outputs, self._scores, self._batch
        comparison, tables = Comparison(outputs, self._model.per_item, self._classifies), []
        reference = read_calls(self._job.scratch / OUTPUTS_FILE, len(outputs))
        calls = zip(self._starts, reference, self._run(file, self._level), strict=True)
        for done, (start, expected, actual) in enumerate(calls, 1):
            heartbeat(f"trying {choices}")
            comparison.add(expected, actual, self._labels(start))
            if comparison.fault:
                return comparison.result(), None
            scores.add(start, actual)
            if at is not None:
                tables.append([side[at].reshape(batch, -1) for side in (expected, actual)])
            if done == ENOUGH_ITEMS and not scores.are_kept and self._is_wrong(comparison.result()):
                break
        drift = comparison.result()
        flips = [1 - each.matched for each in drift.outputs if each.matched is not None]
        if tables:
            flips.append(expected_flips(*map(np.concatenate, zip(*tables, strict=True))))
        elif drift.answers:
            flips.append(1 - drift.answers.agreed / drift.answers.compared)
        return drift, max(flips, default=None)

    def _labels(self, start: int) -> np.ndarray:
        """The labels of one call's items, without a batch's filler."""
        labels = self._items.labels[start : start + self._batch]
        return labels if self._steering.labelled else np.full_like(labels, UNLABELLED)

    def _is_wrong(self, drift: Drift) -> bool:
        """Logits with a large common offset keep a fair SNR after the answers are lost."""
        answers = None if self._model.untrained else drift.answers
        lost = answers is not None and answers.agreed < AGREEMENT_FLOOR * answers.compared
        figures = (each.snr_db for each in drift.outputs if each.snr_db is not None)
        return lost or bool(drift.fault) or min(figures, default=_ABANDON_DB) < _ABANDON_DB

    def _run(self, file: Path, level: str) -> Iterator[list[np.ndarray]]:
        session = plain_session(file, session_options(level, self._job.threads))
        for start in self._starts:
            heartbeat()
            yield session.run(None, self._items.batch(start, self._batch))
