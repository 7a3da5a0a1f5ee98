"""Builds a candidate of the INT8 rescue, and judges it against FP32 on the calibration items."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from infer_bench.core.drift import Drift, worst_db
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, append_call, read_calls
from infer_bench.models import graphs
from infer_bench.models.recipes import Int8Choices
from infer_bench.quantize.calibration import quiet_session
from infer_bench.quantize.rescue_aim import Trial, expected_flips
from infer_bench.tasks.drift import Comparison, scores_position
from infer_bench.tasks.floors import AGREEMENT_FLOOR, past_floor
from infer_bench.workers.server import heartbeat

_MACS_TO_SPEND, _FEWEST_ITEMS = 2e11, 64
_FIRST_LOOK, _HOPELESS_DB = 12, 5  # after so many calls, a candidate this bad is not run further


class Judge:
    """`native`: this CPU has kernels for the recipe. If not, its Q/DQ nodes are run as written."""

    def __init__(
        self,
        graph: Path,
        model: Manifest,
        items: Inputs,
        labelled: bool,
        native: bool,
        threads: int,
        scratch: Path,
    ) -> None:
        self._model, self._items, self._threads, self._scratch = model, items, threads, scratch
        self._level, self._batch = "all" if native else "off", model.fixed_batch or 1
        self._scores = scores_position(model.outputs, labelled)
        affordable = max(round(_MACS_TO_SPEND / (model.macs + 1)), _FEWEST_ITEMS)
        starts = items.spread(self._batch, max(affordable // self._batch, 1))
        self._starts = np.random.default_rng(0).permutation(starts).tolist()
        self.count = min(len(starts) * self._batch, items.count)
        with (scratch / OUTPUTS_FILE).open("wb") as stream:
            for outputs in self._run(graph, "all"):
                append_call(stream, outputs)

    def of_model(self, model: onnx.ModelProto, choices: Int8Choices) -> Trial:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            return self.of_file(graphs.write(model, Path(folder)), choices)

    def of_file(self, file: Path, choices: Int8Choices) -> Trial:
        outputs, at, batch = self._model.outputs, self._scores, self._batch
        comparison, scores = Comparison(outputs, self._model.per_item, False), []
        reference = read_calls(self._scratch / OUTPUTS_FILE, len(outputs))
        for done, pair in enumerate(zip(reference, self._run(file, self._level), strict=True), 1):
            heartbeat(f"trying {choices}")
            comparison.add(*pair, np.full(batch, UNLABELLED))
            if comparison.fault:
                break
            if at is not None:
                scores.append([side[at].reshape(batch, -1) for side in pair])
            if done == _FIRST_LOOK and self._hopeless(comparison.result()):
                break
        drift = comparison.result()
        flips = [1 - each.matched for each in drift.outputs if each.matched is not None]
        if scores and not drift.fault:
            flips.append(expected_flips(*map(np.concatenate, zip(*scores, strict=True))))
        sound = not self._hopeless(drift) and not any(
            past_floor(each, output.kind == "selection", Precision.INT8)
            for each, output in zip(drift.outputs, outputs, strict=True)
        )
        return Trial(choices, sound, worst_db(drift), max(flips, default=None))

    def _hopeless(self, drift: Drift) -> bool:
        """Logits with a large common offset keep a fair SNR after the answers are lost."""
        answers = None if self._model.untrained else drift.answers
        lost = answers is not None and answers.agreed < AGREEMENT_FLOOR * answers.compared
        figures = (each.snr_db for each in drift.outputs if each.snr_db is not None)
        return lost or bool(drift.fault) or min(figures, default=_HOPELESS_DB) < _HOPELESS_DB

    def _run(self, file: Path, level: str) -> Iterator[list[np.ndarray]]:
        session = quiet_session(file, level, self._threads)
        for start in self._starts:
            heartbeat()
            yield session.run(None, self._items.batch(start, self._batch))
