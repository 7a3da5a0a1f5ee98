"""Runs the model in this folder with the settings that were measured (see deployment.json).

    python run.py FILE...       pictures, .npy or .npz, or folders of them
    python run.py photo.jpg --draw drawn.png
    python run.py texts.csv     for a model of texts: .csv or .jsonl, or --text "Some words"
    python run.py --self-test

From Python: `from run import Model`, then `Model().answer("photo.jpg")` for its classes, boxes or
mask. A model of texts takes the text itself. See `help(Model)`.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .array_samples import Arrays, holds_arrays
from .deployed_model import FOLDER, Model
from .self_test import self_test

if TYPE_CHECKING:
    from PIL.Image import Image

Item = tuple[str, tuple[int, int] | None, Arrays]  # a name, its picture's size, and the sample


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
        sys.exit(f"{error}. Run: pip install -r {FOLDER / 'requirements.txt'}")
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
    if arguments.draw and any(map(holds_arrays, arguments.files)):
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
            image = None if holds_arrays(file) else model.picture(file)
            found = [model.preprocess(image)] if image else model.read(file)
        except Exception as error:  # each decoder has its own
            raise ValueError(f"{file}: {error}") from error
        for n, sample in enumerate(found):
            name = f"{file}[{n}]" if len(found) > 1 else str(file)
            yield name, image.size if image else None, sample
