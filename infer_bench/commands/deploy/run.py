"""Runs the model in this folder with the settings that were measured (see deployment.json).

    python run.py FILE...       pictures, .npy or .npz, or folders of them
    python run.py photo.jpg --draw drawn.png
    python run.py texts.csv     for a model of texts: .csv or .jsonl, or --text "Some words"
    python run.py --self-test

From Python: `model = Model()`, then `model.answer("photo.jpg")` for its classes, boxes or mask,
or `model.predict(model.read("photo.jpg"))` for the raw outputs. A model of texts takes the text
itself: `model.answer("Some words")`. Any number of threads may share one `Model`.
"""

import argparse
import dataclasses
import hashlib
import importlib
import itertools
import json
import operator
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

    from infer_bench.tasks.answers import Answer

HERE = Path(__file__).resolve().parent
CODE = HERE / "code"
# The files beside this one are imported under it, so two folders in one process share none.
PACKAGE = f"deployed_{hashlib.sha256(os.fsencode(HERE)).hexdigest()[:12]}"
Arrays = dict[str, np.ndarray]
Item = tuple[str, tuple[int, int] | None, Arrays]  # a name, its picture's size, and the sample


class Model:
    def __init__(self) -> None:
        self.deployment = deployment = json.loads((HERE / "deployment.json").read_text())
        self.inputs = [SimpleNamespace(**spec) for spec in deployment["inputs"]]
        for name in deployment["unset_variables"]:  # they would change threads or precision
            os.environ.pop(name, None)
        os.environ["OMP_NUM_THREADS"] = str(deployment["threads"])
        _check_own_code(deployment)
        if CODE.exists():
            sys.path.insert(0, str(CODE))
        engine = _beside("engine_runner")
        any_thread = hasattr(engine, "any_thread") and engine.any_thread(deployment)
        self.lanes = _beside("engine_lanes").Lanes(
            lambda: engine.Runner(HERE, deployment), deployment["lanes"], any_thread
        )
        self.runner = self.lanes.runner
        self._answers = _beside("task_runner.answers")
        self.reading = reading = self._answers.Reading(**deployment["answer"])
        listed = HERE / "labels.txt"
        self.labels = listed.read_text(encoding="utf-8").splitlines() if listed.exists() else []
        self._in_own_code = lock = threading.Lock()  # a user's function may keep state
        own_head = _one_at_a_time(_function(reading.head), lock) if ":" in reading.head else None
        self._reader = self._answers.Reader(reading, self.labels, own_head)
        function = deployment["preprocess_function"]
        self._own_preprocess = function and _function(function)
        self.encoder: Any = None
        if deployment["takes_texts"]:
            text_input = _beside("text_runner.text_input")
            self.encoder = text_input.Encoder(HERE / "tokenizer.json", self.inputs)
        self._takes_pictures = (HERE / "picture_input.py").exists()
        self._main = next((spec for spec in self.inputs if spec.image_layout), self.inputs[0])
        self._others: Arrays = {}
        if (HERE / "other_inputs.npz").exists():
            names = [spec.name for spec in self.inputs if spec is not self._main]
            with np.load(HERE / "other_inputs.npz") as stored:
                self._others = {name: stored[f"arr_{n}"] for n, name in enumerate(names)}
        self.example = self._feed([self._example_sample()])
        self.lanes.warm_up(self.example)

    def answer(self, picture: "str | Path | Image", threshold: float | None = None) -> "Answer":
        """Its `classes`, `boxes` or `mask`, in the picture's pixels. A model of texts takes one."""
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
    ) -> "Answer":
        """One of `predict`'s results. `size` is its picture's; without it, the input's is used."""
        frame = None
        if size and self.reading.input_size:
            how = SimpleNamespace(**self.deployment["resizing"])
            place = _beside("picture_input").placement
            frame = self._answers.Frame(size, how.resize, place(size, self.reading.input_size, how))
        if self.reading.input_size and not self.deployment["per_item"]:
            outputs = self._answers.decoding.item_outputs(outputs, 0, per_item=False)
        return self._reader.read(outputs, frame, threshold)

    def draw(self, picture: "str | Path | Image", answer: "Answer") -> "Image":
        return _beside("task_runner.drawing").with_answer(self.picture(picture), answer)

    def picture(self, picture: "str | Path | Image") -> "Image":
        """Upright and in RGB, as in the sweep."""
        if not self._takes_pictures:
            forms = ".csv, .jsonl or --text" if self.encoder else ".npy or .npz"
            raise ValueError(f"this model takes no pictures. Give it {forms}")
        if isinstance(picture, str | Path):
            decode = _beside("picture_input").decode
            return decode(picture, self.deployment["bit_depth"])
        return _beside("picture_input").as_seen(picture)

    def holds_texts(self, file: str | Path) -> bool:
        return bool(self.encoder) and Path(file).suffix.lower() in self.deployment["file_suffixes"]

    def texts(self, file: str | Path) -> dict[int, str]:
        """Those of a CSV or JSON Lines file, by line."""
        try:
            content = Path(file).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8") from None
        tables = _beside("text_runner.text_tables")
        found = tables.read_texts(content, Path(file), with_labels=False)
        for note in found.notes:
            print(note, file=sys.stderr)
        return dict(zip(found.lines, found.texts, strict=True))

    def read(self, file: str | Path) -> list[Arrays]:
        """The samples in a file, preprocessed."""
        if self.holds_texts(file):
            return [self.encoder.sample(text) for text in self.texts(file).values()]
        if not _holds_arrays(file):
            return [self.preprocess(self.picture(file))]
        loaded, names = np.load(file), [spec.name for spec in self.inputs]
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not set(names) <= set(arrays):
            given = [key for key in arrays if key.lower() not in self.deployment["label_keys"]]
            in_order = len(names) == 1 or all(key.startswith("arr_") for key in given)
            if len(given) != len(names) or not in_order:
                raise ValueError(f"it needs an array named after each input: {', '.join(names)}")
            arrays = {name: arrays[key] for name, key in zip(names, given, strict=True)}
        stacks = {spec.name: _samples(arrays[spec.name], spec) for spec in self.inputs}
        counts = {len(stacks[s.name]) for s in self.inputs if s.batch_axis is not None} or {1}
        if len(counts) > 1:
            raise ValueError("its arrays differ in their number of samples")
        return [{k: v[n % len(v)] for k, v in stacks.items()} for n in range(counts.pop())]

    def preprocess(self, image: Any) -> Arrays:
        """One sample from an RGB PIL image. Other inputs get the values that the sweep made up."""
        sample = self._filled_by(image)
        lacking = [spec.name for spec in self.inputs if spec.name not in sample]
        if lacking and not self.deployment["other_inputs_were_made_up"]:
            raise ValueError(
                f"a picture does not fill {', '.join(lacking)}, which the sweep took from your "
                "data. Give .npz with an array for each input"
            )
        return {name: self._others[name].copy() for name in lacking} | sample

    def made_up_samples(self) -> Iterator[Arrays]:
        """The self-test's, from raw pictures or texts if the model takes them."""
        with np.load(HERE / "self_test_inputs.npz") as stored:
            raw = dict(stored)
        if "texts" in raw:
            return (self.encoder.sample(str(text)) for text in raw["texts"])
        if "pictures" in raw:
            images = map(importlib.import_module("PIL.Image").fromarray, raw["pictures"])
            return (self._others | self._filled_by(image) for image in images)
        names = [spec.name for spec in self.inputs]
        return (dict(zip(names, each, strict=True)) for each in zip(*raw.values(), strict=True))

    def _example_sample(self) -> Arrays:
        try:
            return next(self.made_up_samples())
        except (ImportError, OSError):
            raise
        except Exception:  # an older run's function was never tried on a made-up picture
            return {spec.name: np.zeros(spec.shape, spec.dtype) for spec in self.inputs}

    def _filled_by(self, image: Any) -> Arrays:
        main = self._main
        if self._own_preprocess:
            image = image.copy()  # the function may resize it in place
            with self._in_own_code:
                result = self._own_preprocess(image)
                return self._copied(result if isinstance(result, dict) else {main.name: result})
        if not (main.image_layout and self.deployment["preprocess"]):
            raise ValueError("this model takes no pictures. Give it .npy or .npz")
        how = SimpleNamespace(**self.deployment["preprocess"])
        pixels = _beside("picture_input").to_pixels(image, main, how)
        return {main.name: _beside("normalising").normalise(pixels, main, how)}

    def _copied(self, given: dict[str, Any]) -> Arrays:
        """The function may reuse its arrays."""
        specs = (spec for spec in self.inputs if spec.name in given)
        return {s.name: np.asarray(given[s.name]).astype(s.dtype).reshape(s.shape) for s in specs}

    def predict(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Outputs by name: for each sample, or for each batch if the model does not split them."""
        batch, names = self.deployment["batch"], [o["name"] for o in self.deployment["outputs"]]
        groups = [samples[start : start + batch] for start in range(0, len(samples), batch)]
        results = []
        for first in range(0, len(groups), self.lanes.count):
            wave = groups[first : first + self.lanes.count]
            for group, outputs in zip(wave, self.call([*map(self._feed, wave)]), strict=True):
                rows = range(len(group)) if self.deployment["per_item"] else [...]
                results += [{k: v[n] for k, v in zip(names, outputs, strict=True)} for n in rows]
        return results

    def call(self, feeds: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """Whole batches. A runtime reuses its arrays, so they are copied while the lane is held."""
        return self.lanes.map(lambda lane, feed: [np.array(each) for each in lane(feed)], feeds)

    def _feed(self, samples: Sequence[Arrays]) -> Arrays:
        """The batch size is fixed, so the last sample fills up a short batch."""
        filled = [*samples, *samples[-1:] * (self.deployment["batch"] - len(samples))]
        feed = {}
        for spec in self.inputs:
            values = [sample[spec.name] for sample in filled]
            shared = spec.batch_axis is None
            joined = values[0] if shared else np.stack(values, spec.batch_axis)
            feed[spec.name] = np.array(joined, spec.dtype, order="C")
        return feed


def _beside(module: str) -> Any:
    if PACKAGE not in sys.modules:
        sys.modules[PACKAGE] = package = ModuleType(PACKAGE)
        package.__path__ = [str(HERE)]
    return importlib.import_module(f"{PACKAGE}.{module}")


def _check_own_code(deployment: dict[str, Any]) -> None:
    """That nothing else of the same name will stand in for a file in code/."""
    for file in CODE.rglob("*.py"):
        name = ".".join(file.relative_to(CODE).with_suffix("").parts).removesuffix(".__init__")
        other = getattr(sys.modules.get(name), "__file__", None)
        if other and _hash(Path(other)) != _hash(file):
            raise RuntimeError(
                f"{file} cannot be imported, since this process has another '{name}', from "
                f"{other}. Rename one of them, or run this model in a process of its own"
            )
    for name in deployment["read_from_current_folder"]:
        if _hash(Path(name)) != deployment["code"][name]:
            raise RuntimeError(
                f"this model's code opens {name} from the current folder, which lacks the one "
                f"that was measured. Run it from {CODE}"
            )


def _hash(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _one_at_a_time(head: Callable[[Arrays], Any], lock: Any) -> Callable[[Arrays], np.ndarray]:
    def call(outputs: Arrays) -> np.ndarray:
        with lock:
            return np.asarray(head(outputs)).copy()

    return call


def _function(reference: str) -> Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    return operator.attrgetter(name)(importlib.import_module(module))


def _holds_arrays(file: str | Path) -> bool:
    return Path(file).suffix.lower() in (".npy", ".npz")


def _samples(array: np.ndarray, spec: Any) -> np.ndarray:
    wanted = [size for size in spec.shape if size != 1]
    shapes = ([size for size in shape if size != 1] for shape in (array.shape, array.shape[1:]))
    if wanted not in shapes or not array.size:
        raise ValueError(f"it has the shape {array.shape}; '{spec.name}' takes N of {spec.shape}")
    if array.dtype.kind == "f" and np.dtype(spec.dtype).kind != "f":
        raise ValueError(f"it is {array.dtype}, but '{spec.name}' takes {spec.dtype}")
    return array.reshape(-1, *spec.shape).astype(spec.dtype)


def p50_ms(model: Model, seconds: float) -> float:
    def timed(lane: Callable[[Arrays], Any], feed: Arrays) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or len(times) < 3:
            lane(feed)
            times.append(time.perf_counter() - start)
        return times[len(times) // 4 :]  # the others warm up

    lanes, callers = model.deployment["lanes"], model.deployment["concurrency"] or 1
    times = [each for own in model.lanes.each(timed, model.example) for each in own]
    return 1e3 * statistics.median(times) * callers / lanes  # the callers wait for a lane


def self_test(model: Model, seconds: float) -> bool:
    deployment, passed = model.deployment, True
    for name, (fine, finding) in _findings(model):
        print(f"{name}: {finding}")
        passed &= fine
    if note := deployment["self_test"].get("note"):
        print(f"note: {note}")
    report = f"the report has {deployment['p50_ms']:.3g} ms on {deployment['machine']}"
    paced = ", paced" if deployment["paced"] else ""
    print(f"p50 {p50_ms(model, seconds):.4g} ms; {report}{paced}")
    print(f"self-test {'passed' if passed else 'FAILED'}")
    return passed


def _findings(model: Model) -> Iterator[tuple[str, tuple[bool, str]]]:
    deployment, compare = model.deployment, _beside("self_test_rules")
    test, batch, samples = deployment["self_test"], deployment["batch"], [*model.made_up_samples()]
    endless = itertools.cycle(samples)  # as the sweep filled its last batch
    feeds = [model._feed([*itertools.islice(endless, batch)]) for _ in samples[::batch]]
    calls, rows = model.call(feeds), batch if deployment["per_item"] else None
    stored = dict(np.load(HERE / "self_test_outputs.npz")) if "outputs" in test else {}
    for spec, expected in zip(model.inputs, test.get("inputs", ()), strict=False):
        fed = [feed[spec.name] for feed in feeds]
        fine, finding = compare.against_the_record(fed, expected, stored, "what was measured")
        if not fine:
            yield f"input '{spec.name}'", (fine, f"{finding}. The preprocessing has changed")
    for n, spec in enumerate(deployment["outputs"]):
        got = [call[n] for call in calls]
        if expected := stored and test["outputs"][n]:
            measured = "the measured engine's output"
            yield spec["name"], compare.against_the_record(got, expected, stored, measured)
        else:
            yield spec["name"], compare.without_a_record(got, rows, spec["width"])
    for place, hashed in deployment["code"].items():
        if _hash(CODE / place) != hashed:
            yield f"code/{place}", (False, "it is not the file that was measured")
    if ":" in model.reading.head:  # a user's head must find all that it loads
        model.interpret(model.predict(samples[:1])[0])


def _parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--text", action="append", default=[], help="a text to answer; repeatable")
    parser.add_argument("--out", type=Path, metavar="NEW.npz", help="save outputs, as N/NAME")
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="SHARE",
        help="the score over which a box or a label counts (default: 0.25 for boxes, or the "
        "sweep's if higher; 0.5 for labels)",
    )
    parser.add_argument(
        "--draw", type=Path, metavar="NEW.png", help="draw boxes or masks; for many, give a folder"
    )
    parser.add_argument("--self-test", action="store_true", help="check the outputs, and time it")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long the self-test times")
    return parser


def _check_flags(model: Model, arguments: argparse.Namespace) -> None:
    if arguments.text and not model.encoder:
        raise ValueError("--text is for a model of texts, and this is none")
    if arguments.score_threshold is not None:
        if model.reading.threshold is None:
            raise ValueError("--score-threshold is for boxes and labels, and this model has none")
        if not 0 <= arguments.score_threshold <= 1:
            raise ValueError("--score-threshold takes a number from 0 to 1, such as 0.5")
    if arguments.draw and model.reading.kind not in ("boxes", "mask"):
        raise ValueError("--draw is for boxes and masks, and this model gives none")
    if arguments.draw and any(map(_holds_arrays, arguments.files)):
        raise ValueError("--draw needs pictures, not arrays")


def _files_in(model: Model, places: Sequence[Path]) -> list[Path]:
    """A folder stands for the files in it, at any depth, that the model can take."""
    suffixes, files = tuple(model.deployment["file_suffixes"]), []
    for place in places:
        if not os.path.exists(place):  # noqa: PTH110  (Path's raises on a long text)
            or_text = ", or give a text as --text" if model.encoder else ""
            raise ValueError(f"{place} does not exist. Check the path{or_text}")
        inside = (file for file in sorted(place.rglob("*")) if not file.name.startswith("."))
        found = [file for file in inside if file.name.lower().endswith(suffixes) and file.is_file()]
        if place.is_dir() and not found:
            raise ValueError(f"{place} holds no file that this model takes ({' '.join(suffixes)})")
        files += found or [place]
    return files


def _drawing_files(target: Path, files: Sequence[Path]) -> list[Path]:
    if target.suffix.lower() in (".png", ".jpg", ".jpeg"):
        if len(files) > 1:
            raise ValueError(f"--draw {target} is one picture. For several, give a folder")
        targets = [target]
    elif len({file.stem.lower() for file in files}) == len(files):
        targets = [target / f"{file.stem}.png" for file in files]
    else:
        targets = [target / f"{n}-{file.stem}.png" for n, file in enumerate(files)]
    if taken := next(filter(os.path.lexists, targets), None):
        raise ValueError(f"{taken} exists. Give --draw a new place")
    return targets


def _save(drawn: "Image", file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        drawn.save(file)
    except OSError as error:
        raise ValueError(f"cannot write {file}: {error}. Give --draw another place") from error
    print(f"drawn in {file}")


def _answer_files(model: Model, arguments: argparse.Namespace) -> None:
    drawings = iter(_drawing_files(arguments.draw, arguments.files) if arguments.draw else [])
    batch, kept = model.deployment["batch"], []
    step = 1 if model.deployment["per_item"] else batch
    typed = (_text_item(model, " ".join(text.split())[:60], text) for text in arguments.text)
    items = itertools.chain(typed, _items(model, arguments.files))
    # A batch for each lane at a time, so that a large folder takes no more memory than a small one.
    while wave := list(itertools.islice(items, batch * model.deployment["lanes"])):
        results = model.predict([sample for _, _, sample in wave])
        for (name, size, _), outputs in zip(wave[::step], results, strict=True):
            answer = model.interpret(outputs, size, arguments.score_threshold)
            print(f"{name}: {answer.text}")
            if arguments.draw:
                _save(model.draw(name, answer), next(drawings))
        kept += results if arguments.out else []
    if arguments.out:
        arrays: Any = {f"{n}/{k}": v for n, each in enumerate(kept) for k, v in each.items()}
        with arguments.out.open("xb") as stream:
            np.savez(stream, **arrays)


def _text_item(model: Model, name: str, text: str) -> Item:
    if (count := model.encoder.count(text)) > model.encoder.length:
        print(f"{name}: cut from {count} tokens to {model.encoder.length}", file=sys.stderr)
    return name, None, model.encoder.sample(text)


def _items(model: Model, files: Sequence[Path]) -> Iterator[Item]:
    for file in files:
        if model.holds_texts(file):
            texts = model.texts(file).items()
            yield from (_text_item(model, f"{file}:{line}", text) for line, text in texts)
            continue
        try:
            image = None if _holds_arrays(file) else model.picture(file)
            found = [model.preprocess(image)] if image else model.read(file)
        except Exception as error:  # each decoder has its own
            raise ValueError(f"{file}: {error}") from error
        for n, sample in enumerate(found):
            name = f"{file}[{n}]" if len(found) > 1 else str(file)
            yield name, image.size if image else None, sample


def main() -> int:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.self_test == bool(arguments.files or arguments.text):
        parser.error("give files or --text, or else --self-test")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists. Give a new file")
    try:
        model = Model()
    except ImportError as error:
        sys.exit(f"{error}. Run: pip install -r {HERE / 'requirements.txt'}")
    except (RuntimeError, OSError) as error:  # such as a plan for another GPU
        sys.exit(str(error))
    except Exception as error:  # the runtime and the user's code each have their own
        sys.exit(f"the model cannot start ({type(error).__name__}: {error})")
    if arguments.self_test:
        try:
            return 0 if self_test(model, arguments.seconds) else 1
        except Exception as error:
            sys.exit(f"self-test FAILED ({type(error).__name__}: {error})")
    try:
        arguments.files = _files_in(model, arguments.files)
        _check_flags(model, arguments)
        _answer_files(model, arguments)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
