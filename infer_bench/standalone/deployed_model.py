"""The model in this folder, with the settings that were measured (see deployment.json)."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .answerer import Answerer
from .array_samples import Arrays, holds_arrays, read_samples
from .engine_lanes import Lanes
from .own_code import OwnCode
from .own_sizes import Buckets
from .picture_samples import OTHER_INPUTS_FILE, main_input
from .task_runner.answers import Answer
from .text_runner.text_tables import read_texts

if TYPE_CHECKING:
    from PIL.Image import Image

FOLDER = Path(__file__).resolve().parent
MADE_UP_INPUTS_FILE = "self_test_inputs.npz"


class Model(Answerer):
    """Any number of threads may share one.

    `answer("photo.jpg")` gives a picture's classes, boxes or mask, and `answer("Some words")` a
    text's. `answers(items)` takes many. `predict(model.read("photo.jpg"))` gives the raw outputs.
    """

    def __init__(self) -> None:
        deployment = json.loads((FOLDER / "deployment.json").read_text())
        for name in deployment["unset_variables"]:  # they would change threads or precision
            os.environ.pop(name, None)
        os.environ["OMP_NUM_THREADS"] = str(deployment["threads"])
        self.code = OwnCode.of(FOLDER / "code", deployment)
        if deployment["artifact_runs_code"]:
            self.engine_turn = self.code.turn
        listed = FOLDER / "labels.txt"
        labels = listed.read_text(encoding="utf-8").splitlines() if listed.exists() else []
        tokenizer = FOLDER / "tokenizer.json" if deployment["takes_texts"] else None
        with self.code.turn():  # one turn covers loading and the first call, which may compile
            lanes, others = _open_lanes(deployment), _other_inputs(deployment)
            super().__init__(deployment, lanes, labels, others, tokenizer, self.code.function)
            self.runner = lanes.runner
            self.example = self.feed([self._example_sample()])
            lanes.warm_up(self.example)

    def draw(self, picture: Any, answer: Answer, bgr: bool = False) -> "Image":
        from .task_runner.drawing import with_answer

        return with_answer(self.picture(picture, bgr), answer)

    def picture(self, picture: Any, bgr: bool = False) -> "Image":
        """The whole picture, upright and in RGB."""
        return self.raw_items.picture(picture, bgr, whole=True).as_image()

    def holds_texts(self, file: str | Path) -> bool:
        return bool(self.encoder) and Path(file).suffix.lower() in self.deployment["file_suffixes"]

    def texts(self, file: str | Path) -> dict[int, str | tuple[str, str]]:
        """The texts, or the pairs of texts, of a CSV or JSON Lines file, by line."""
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
        if holds_arrays(file):
            return read_samples(file, self.inputs, self.deployment)
        return [self.raw_items.preprocess(self.raw_items.picture(file)).sample]

    def preprocess(self, image: "Image") -> Arrays:
        """One sample from an RGB PIL image as it is, such as `picture` gives."""
        frame = np.asarray(image.convert("RGB"))
        return self.raw_items.preprocess(self.raw_items.picture(frame)).sample

    def made_up_samples(self) -> Iterator[Arrays]:
        """The self-test's samples, made from raw pictures or texts if the model takes them."""
        raw = made_up_inputs()
        if "texts" in raw:
            return (self.encoder.sample(str(text)) for text in raw["texts"])
        if "pictures" in raw:
            return map(self.raw_items.pictures.made_up_sample, raw["pictures"])
        names = [spec.name for spec in self.inputs]
        return (dict(zip(names, each, strict=True)) for each in zip(*raw.values(), strict=True))

    def _example_sample(self) -> Arrays:
        try:
            return next(self.made_up_samples())
        except (ImportError, OSError):
            raise
        except Exception:  # the user's function may refuse a made-up picture
            return {spec.name: np.zeros(spec.shape, spec.dtype) for spec in self.inputs}


def made_up_inputs() -> Arrays:
    with np.load(FOLDER / MADE_UP_INPUTS_FILE) as stored:
        return dict(stored)


def _open_lanes(deployment: dict[str, Any]) -> Lanes:
    from . import engine_runner  # type: ignore[attr-defined]  # `--deploy` adds it

    any_thread = hasattr(engine_runner, "any_thread") and engine_runner.any_thread(deployment)
    opener = engine_runner.Runner
    if deployment["buckets"]:
        opener = partial(Buckets.of_folders, opener)
    return Lanes(partial(opener, FOLDER, deployment), deployment["lanes"], any_thread)


def _other_inputs(deployment: dict[str, Any]) -> Arrays:
    if not (FOLDER / OTHER_INPUTS_FILE).exists():
        return {}
    specs = [SimpleNamespace(**spec) for spec in deployment["inputs"]]
    names = [spec.name for spec in specs if spec is not main_input(specs)]
    with np.load(FOLDER / OTHER_INPUTS_FILE) as stored:
        return {name: stored[f"arr_{n}"] for n, name in enumerate(names)}
