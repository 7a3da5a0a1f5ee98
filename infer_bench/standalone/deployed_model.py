"""The model in this folder, with the settings that were measured (see deployment.json).

Modules that need Pillow are imported where they are used, since not every model requires it.
"""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .array_samples import Arrays, feed_of, holds_arrays, read_samples
from .engine_lanes import Lanes
from .own_code import OwnCode
from .picture_samples import Preprocessor, takes_pictures
from .task_runner.answers import Answer, Frame, Reader, Reading
from .task_runner.decoding import item_outputs
from .text_runner.text_input import Encoder
from .text_runner.text_tables import read_texts

if TYPE_CHECKING:
    from PIL.Image import Image

FOLDER = Path(__file__).resolve().parent
MADE_UP_INPUTS_FILE = "self_test_inputs.npz"


class Model:
    """Any number of threads may share one.

    `answer("photo.jpg")` gives a picture's classes, boxes or mask, and `answer("Some words")` a
    text's. `predict(model.read("photo.jpg"))` gives the raw outputs.
    """

    def __init__(self) -> None:
        self.deployment = deployment = json.loads((FOLDER / "deployment.json").read_text())
        self.inputs = [SimpleNamespace(**spec) for spec in deployment["inputs"]]
        for name in deployment["unset_variables"]:  # they would change threads or precision
            os.environ.pop(name, None)
        os.environ["OMP_NUM_THREADS"] = str(deployment["threads"])
        self.code = OwnCode.of(FOLDER / "code", deployment)
        runs_code = deployment["artifact_runs_code"]
        self.engine_turn = self.code.turn if runs_code else contextlib.nullcontext
        self.reading = reading = Reading(**deployment["answer"])
        listed = FOLDER / "labels.txt"
        self.labels = listed.read_text(encoding="utf-8").splitlines() if listed.exists() else []
        self.encoder: Any = None
        if deployment["takes_texts"]:
            self.encoder = Encoder(FOLDER / "tokenizer.json", self.inputs)
        with self.code.turn():  # one turn covers loading and the first call, which may compile
            self.lanes = _open_lanes(deployment)
            self.runner = self.lanes.runner
            own_head = self.code.function(reading.head, _copied) if ":" in reading.head else None
            self._reader = Reader(reading, self.labels, own_head)
            self._preprocessor = Preprocessor(FOLDER, deployment, self.inputs, self.code)
            self.example = self.feed([self._example_sample()])
            self.lanes.warm_up(self.example)

    def answer(self, picture: "str | Path | Image", threshold: float | None = None) -> Answer:
        """The `classes`, `boxes` or `mask`, in the picture's pixels. A text model takes a text."""
        if self.encoder:
            if not isinstance(picture, str):
                raise ValueError("this model takes a text, as a string")
            sample = self.encoder.sample(picture)
            answer = self.interpret(self.predict([sample])[0], None, threshold)
            return dataclasses.replace(answer, cut=self.encoder.cuts(picture, sample))
        image = self.picture(picture)
        (outputs,) = self.predict([self.preprocess(image)])
        return self.interpret(outputs, image.size, threshold)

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

    def draw(self, picture: "str | Path | Image", answer: Answer) -> "Image":
        from .task_runner.drawing import with_answer

        return with_answer(self.picture(picture), answer)

    def picture(self, picture: "str | Path | Image") -> "Image":
        """The picture upright and in RGB, as in the sweep."""
        if not takes_pictures(self.deployment):
            forms = ".csv, .jsonl or --text" if self.encoder else ".npy or .npz"
            raise ValueError(f"this model takes no pictures. Give it {forms}")
        from .picture_input import as_seen, decode

        if isinstance(picture, str | Path):
            return decode(picture, self.deployment["bit_depth"])
        return as_seen(picture)

    def holds_texts(self, file: str | Path) -> bool:
        return bool(self.encoder) and Path(file).suffix.lower() in self.deployment["file_suffixes"]

    def texts(self, file: str | Path) -> dict[int, str]:
        """The texts of a CSV or JSON Lines file, by line."""
        try:
            content = Path(file).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8") from None
        found = read_texts(content, Path(file), with_labels=False)
        for note in found.notes:
            print(note, file=sys.stderr)
        return dict(zip(found.lines, found.texts, strict=True))

    def read(self, file: str | Path) -> list[Arrays]:
        """The samples in a file, preprocessed."""
        if self.holds_texts(file):
            return [self.encoder.sample(text) for text in self.texts(file).values()]
        if not holds_arrays(file):
            return [self.preprocess(self.picture(file))]
        return read_samples(file, self.inputs, self.deployment["label_keys"])

    def preprocess(self, image: "Image") -> Arrays:
        """One sample from an RGB PIL image."""
        return self._preprocessor.sample(image)

    def predict(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Outputs by name: for each sample, or for each batch if the model does not split them."""
        batch, names = self.deployment["batch"], [o["name"] for o in self.deployment["outputs"]]
        groups = [samples[start : start + batch] for start in range(0, len(samples), batch)]
        results = []
        for first in range(0, len(groups), self.lanes.count):
            wave = groups[first : first + self.lanes.count]
            for group, outputs in zip(wave, self.call([*map(self.feed, wave)]), strict=True):
                rows = range(len(group)) if self.deployment["per_item"] else [...]
                results += [{k: v[n] for k, v in zip(names, outputs, strict=True)} for n in rows]
        return results

    def call(self, feeds: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """Run whole batches. A runtime reuses its arrays, so they are copied while on the lane."""
        with self.engine_turn():
            return self.lanes.map(lambda lane, feed: [*map(np.array, lane(feed))], feeds)

    def feed(self, samples: Sequence[Arrays]) -> Arrays:
        return feed_of(samples, self.inputs, self.deployment["batch"])

    def made_up_samples(self) -> Iterator[Arrays]:
        """The self-test's samples, made from raw pictures or texts if the model takes them."""
        with np.load(FOLDER / MADE_UP_INPUTS_FILE) as stored:
            raw = dict(stored)
        if "texts" in raw:
            return (self.encoder.sample(str(text)) for text in raw["texts"])
        if "pictures" in raw:
            return map(self._preprocessor.made_up_sample, raw["pictures"])
        names = [spec.name for spec in self.inputs]
        return (dict(zip(names, each, strict=True)) for each in zip(*raw.values(), strict=True))

    def _example_sample(self) -> Arrays:
        try:
            return next(self.made_up_samples())
        except (ImportError, OSError):
            raise
        except Exception:  # the user's function may refuse a made-up picture
            return {spec.name: np.zeros(spec.shape, spec.dtype) for spec in self.inputs}


def _open_lanes(deployment: dict[str, Any]) -> Lanes:
    from . import engine_runner  # type: ignore[attr-defined]  # `--deploy` adds it

    any_thread = hasattr(engine_runner, "any_thread") and engine_runner.any_thread(deployment)
    return Lanes(lambda: engine_runner.Runner(FOLDER, deployment), deployment["lanes"], any_thread)


def _copied(rows: Any) -> np.ndarray:
    return np.asarray(rows).copy()
