"""Runs the model in this folder with the settings that were measured (see deployment.json).

    python run.py FILE...       pictures, .npy or .npz, or folders of them
    python run.py photo.jpg --draw drawn.png
    python run.py texts.csv     for a model of texts: .csv or .jsonl, or --text "Some words"
    python run.py --pair "A query" "A text"
    python run.py photos/ --json
    python run.py --self-test

An item that fails does not stop the others, and the exit status is then 2.

From Python: `from run import Model`, then `Model().answer("photo.jpg")` for its classes, boxes or
mask. A model of texts takes the text itself. See `help(Model)`.
"""

import argparse
import contextlib
import itertools
import json
import os
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .answerer import usual_prefetch
from .array_samples import Arrays, holds_arrays
from .deployed_model import FOLDER, Model
from .raw_items import ItemError, excerpt, reason_of
from .self_test import self_test
from .task_runner.answers import Answer
from .text_runner.text_input import Prompted

if TYPE_CHECKING:
    from PIL.Image import Image

Item = tuple[str, Any]  # a name, and the raw item or else the ItemError of its file


def main() -> int:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    parser = _parser()
    arguments = parser.parse_args()
    arguments.text += map(tuple, arguments.pair)
    if arguments.self_test == bool(arguments.files or arguments.text):
        parser.error("give files or --text, or else --self-test")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists. Give a new file")
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"--out {arguments.out}: its folder does not exist")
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
        return 0 if _answer_all(model, arguments) else 2
    except BrokenPipeError:  # its reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        parser.exit(2, f"{error}\n")
    except Exception as error:  # each runtime has its own
        sys.exit(f"the engine has stopped working ({type(error).__name__}: {error})")


def _parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--text", action="append", default=[], help="a text to answer; repeatable")
    parser.add_argument(
        "--pair", action="append", default=[], nargs=2, metavar="TEXT", help="two texts; repeatable"
    )
    parser.add_argument("--prompt", metavar="NAME", help="an embedder's prompt, such as query")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each item")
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
    if (arguments.text or arguments.prompt) and not model.encoder:
        flag = "pair" if arguments.pair else "text" if arguments.text else "prompt"
        raise ValueError(f"--{flag} is for a model of texts, and this is none")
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
        if not os.path.isdir(place):  # noqa: PTH112  (Path's raises on a long text)
            files.append(place)
            continue
        inside = (file for file in sorted(place.rglob("*")) if not file.name.startswith("."))
        found = [file for file in inside if file.name.lower().endswith(suffixes) and file.is_file()]
        if not found:
            raise ValueError(f"{place} holds no file that this model takes ({' '.join(suffixes)})")
        files += found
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


def _answer_all(model: Model, arguments: argparse.Namespace) -> bool:
    """Print each answer as it comes, and return whether every item had one."""
    drawings = _drawing_files(arguments.draw, arguments.files) if arguments.draw else []
    typed = (
        (excerpt(text) if isinstance(text, str) else " | ".join(map(excerpt, text)), text)
        for text in arguments.text
    )
    named, ahead = itertools.tee(itertools.chain(typed, _items(model, arguments.files)))
    readable = (item for _, item in ahead if not isinstance(item, ItemError))
    if arguments.prompt:
        readable = (Prompted(item, arguments.prompt) for item in readable)
    outcomes = model.outcomes(readable, False, arguments.score_threshold, usual_prefetch())
    failed = total = 0
    with contextlib.ExitStack() as stack:
        archive = None  # it is made for the first answer
        for total, (name, item) in enumerate(named, 1):
            outcome = item if isinstance(item, ItemError) else next(outcomes)
            if isinstance(outcome, ItemError):
                failed += 1
                _print_failure(name, outcome.reason, arguments.json)
                continue
            answer, outputs = outcome
            if answer.cut:
                count, length = model.encoder.count(item), model.encoder.length
                print(f"{name}: cut from {count} tokens to {length}", file=sys.stderr)
            if arguments.out:
                archive = archive or stack.enter_context(zipfile.ZipFile(arguments.out, "x"))
                _save_outputs(archive, total - 1, outputs)
            if drawings:
                _save(model.draw(item, answer), drawings[total - 1])
            _print_answer(name, answer, drawings[total - 1] if drawings else None, arguments.json)
    if failed and total > 1:
        print(f"{failed} of {total} items failed", file=sys.stderr)
    return not failed


def _print_answer(name: str, answer: Answer, drawing: Path | None, as_json: bool) -> None:
    if as_json:
        drawn = {"drawn": str(drawing)} if drawing else {}
        print(json.dumps({"item": name, **answer.as_dict(), **drawn}), flush=True)
    else:
        print(f"{name}: {answer.text}" + (f"\ndrawn in {drawing}" if drawing else ""), flush=True)


def _print_failure(name: str, reason: str, as_json: bool) -> None:
    print(f"{name}: {reason}", file=sys.stderr)
    if as_json:
        print(json.dumps({"item": name, "error": reason}), flush=True)


def _save_outputs(archive: zipfile.ZipFile, number: int, outputs: Arrays) -> None:
    """They go into the .npz as they come, so that many take no more memory than few."""
    for name, array in outputs.items():
        with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as stream:
            np.lib.format.write_array(stream, np.asarray(array))


def _items(model: Model, files: Sequence[Path]) -> Iterator[Item]:
    for file in files:
        try:
            yield from _items_in(model, file)
        except Exception as error:  # each reader has its own
            yield str(file), ItemError(str(file), reason_of(error).removeprefix(f"{file}: "))


def _items_in(model: Model, file: Path) -> list[Item]:
    if not os.path.exists(file):  # noqa: PTH110
        or_text = ", or give a text as --text" if model.encoder else ""
        raise ValueError(f"it does not exist. Check the path{or_text}")
    if model.holds_texts(file):
        return [(f"{file}:{line}", text) for line, text in model.texts(file).items()]
    if not holds_arrays(file) and not model.encoder:
        return [(str(file), file)]
    samples = model.read(file)
    return [(f"{file}[{n}]" if len(samples) > 1 else str(file), s) for n, s in enumerate(samples)]
