"""The files of one deployment."""

import contextlib
import importlib
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.commands.deploy import own_code, self_test
from infer_bench.commands.deploy.measured import Measured
from infer_bench.commands.deploy.reading import as_deployed, reading_of
from infer_bench.core.errors import InferBenchError
from infer_bench.core.manifest import TOKENIZER_FILE
from infer_bench.core.moved_names import current_name
from infer_bench.core.serialization import dumps
from infer_bench.core.task import TaskKind, is_function
from infer_bench.core.version import __version__
from infer_bench.data.arrays import LABEL_KEYS
from infer_bench.data.folders import ARRAY_SUFFIXES, IMAGE_SUFFIXES, TEXT_SUFFIXES
from infer_bench.data.inputs import Inputs
from infer_bench.engines.deployment import deployment_of
from infer_bench.store.files import file_hash
from infer_bench.tasks.naming import names_of_classes
from infer_bench.workers import user_code, user_files
from infer_bench.workers.worker import OVERRIDES

_HERE = Path(__file__).parent
_TASK_FILES = ("__init__.py", "answers.py", "decoding.py", "drawing.py")
_TEXT_FILES = ("__init__.py", "cells.py", "text_input.py", "text_tables.py")


def write(measured: Measured, folder: Path) -> list[str]:
    """Fills the empty `folder`, and returns what the user should know."""
    name = engines.named(measured.engine.name).runner
    if not name:
        raise InferBenchError(f"{measured.engine.name} has no runner to deploy. Sweep without it")
    runner, artifact = importlib.import_module(current_name(name)), measured.artifact
    for file in artifact.files:
        _copy(artifact.folder / file, folder / file)
    _copy_runner(Path(str(runner.__file__)), folder)
    _copy(_HERE / "run.py", folder / "run.py")
    for module in _TASK_FILES:
        _copy(_HERE.parents[1] / "tasks" / module, folder / "task_runner" / module)
    code = _own_code(measured)
    for place, source in code.files.items():
        _copy(source, folder / "code" / place)
    deployment = _deployment(measured) | {"self_test": self_test.write(measured, folder)}
    of_labels = _write_labels(measured, folder)
    deployment["answer"] = reading_of(measured, folder)
    (folder / "deployment.json").write_text(dumps(deployment, indent=1))
    details = measured.run.plan.runtimes[measured.cell.runtime].details
    needed = [*runner.requirements(deployment), f"numpy=={details['numpy']}"]
    if deployment["preprocess"] or deployment["preprocess_function"]:
        for module in ("picture_input.py", "normalising.py"):
            _copy(_HERE.parents[1] / "data" / module, folder / module)
        needed += map(_as_installed, ("pillow", "pillow-heif"))
    if deployment["takes_texts"]:
        needed.append(_write_text_input(measured, folder))
    pinned = {line.partition("==")[0].lower() for line in needed}
    needed += [
        line for line in code.requirements() if line.partition("==")[0].lower() not in pinned
    ]
    _write_lines(
        folder / "requirements.txt", [f"# measured on Python {details['python']}", *needed]
    )
    return [*of_labels, *_cautions(measured, code), *_of_the_detector(measured, code)]


def _write_text_input(measured: Measured, folder: Path) -> str:
    """Returns the requirement that it adds."""
    _copy(measured.tokenizer, folder / TOKENIZER_FILE)
    for module in _TEXT_FILES:
        _copy(_HERE.parents[1] / "data" / module, folder / "text_runner" / module)
    try:
        return f"tokenizers=={metadata.version('tokenizers')}"
    except metadata.PackageNotFoundError:  # a bundle's texts are tokens already
        return "tokenizers"


def is_too_old_for_run_py(python: str) -> bool:
    """As the Python of JetPack 4 and 5 is."""
    return tuple(map(int, python.split(".")[:2])) < (3, 10)


def _as_installed(package: str) -> str:
    """A board that sweeps bundles reads no pictures, and may lack it."""
    try:
        return f"{package}=={metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package


def _copy_runner(source: Path, folder: Path) -> None:
    """A built-in session may be a package. Of a plug-in's, only the module named is taken."""
    if source.name == "__init__.py" and source.is_relative_to(Path(engines.__file__).parent):
        for file in source.parent.glob("*.py"):
            _copy(file, folder / "engine_runner" / file.name)
    else:
        _copy(source, folder / "engine_runner.py")


def _deployment(measured: Measured) -> dict[str, Any]:
    cell, manifest, row = measured.cell, measured.model.manifest, measured.row
    function = measured.run.header.request.get("preprocess")
    by_flags = manifest.image_input and not function and not _lacks_its_function(measured)
    other_files = TEXT_SUFFIXES if manifest.tokenizer else ARRAY_SUFFIXES
    return {
        **vars(cell),
        **deployment_of(measured.job(), measured.run.checks[cell.id].costs.settings),
        "quantizer": row.quantizer,
        "quantizer_version": row.quantizer_version,
        "infer_bench": __version__,
        "run": measured.run.folder.resolve().name,
        "machine": row.machine,
        "p50_ms": row.p50_ms,
        "paced": bool(cell.rate or cell.scenario),
        "version": row.engine_version,
        "unset_variables": OVERRIDES,
        "files": [*measured.artifact.files],
        "per_item": manifest.per_item,
        "bit_depth": measured.model.evaluation.bit_depth,
        "label_keys": LABEL_KEYS,
        "takes_texts": bool(manifest.tokenizer),
        "file_suffixes": IMAGE_SUFFIXES if function or by_flags else other_files,
        "preprocess": manifest.preprocess if by_flags else None,
        "preprocess_function": function and as_deployed(function),
        "resizing": manifest.preprocess,  # also of a --preprocess, for the way back to the picture
    }


def _lacks_its_function(measured: Measured) -> bool:
    """A bundle holds what its --preprocess made, and not the code."""
    by_function = measured.model.evaluation.preprocessed_by == "function"
    return by_function and "preprocess" not in measured.run.header.request


def _own_functions(measured: Measured) -> dict[str, str]:
    """By flag."""
    task = measured.model.task
    given = {
        "--preprocess": measured.run.header.request.get("preprocess"),
        "--head": task.head if task else None,
    }
    return {flag: name for flag, name in given.items() if name and is_function(name)}


def _own_code(measured: Measured) -> user_files.Needs:
    artifact = measured.artifact
    modules = {
        m for file in artifact.files for m in own_code.pickled_modules(artifact.folder / file)
    }
    code = user_files.needs(modules, [*map(Path, measured.model.manifest.import_paths)])
    for flag, function in _own_functions(measured).items():
        module = user_code.module_name(function.rpartition(":")[0])
        more = user_files.needs([module], [Path(user_code.import_path(function)), measured.workdir])
        if not more.files and module.partition(".")[0] not in metadata.packages_distributions():
            raise InferBenchError(
                f"the sweep's {flag} {function} is not found. Deploy from the sweep's folder"
            )
        code.files |= more.files
        code.packages |= more.packages
    return code


def _write_labels(measured: Measured, folder: Path) -> list[str]:
    manifest, listed = measured.model.manifest, measured.run.header.request.get("classes")
    task, output = measured.model.task, manifest.class_output
    if not (output or task) or manifest.untrained:
        return []
    names: list[str] = []
    with contextlib.suppress(InferBenchError):
        names = names_of_classes(manifest, task, listed and Path(listed).expanduser())
    if not names and not listed and output and output.width:
        names = _classes_of_the_data(measured, output.width)
    if names:
        _write_lines(folder / "labels.txt", [" ".join(name.split()) for name in names])
    elif listed:
        return [f"--classes {listed} cannot be read, so there is no labels.txt"]
    return []


def _classes_of_the_data(measured: Measured, width: int) -> list[str]:
    """The class folders, as the sweep numbered them, if it saw one for each output."""
    if not measured.evaluation or "labels" in measured.run.header.request:
        return []
    inputs = Inputs(measured.evaluation.folder, measured.model.manifest.inputs)
    folders: dict[int, set[str]] = {}
    for name, label in zip(inputs.names(), inputs.labels.tolist(), strict=True):
        folders.setdefault(label, set()).add(Path(name).parent.name)
    names = [min(folders[n]) for n in range(width) if len(folders.get(n, ())) == 1]
    return names if len(set(names) - {""}) == width else []


def _cautions(measured: Measured, code: user_files.Needs) -> list[str]:
    request = measured.run.header.request
    found = [
        f"warning: not fit to ship, since {gap.text}" + (f". Give --{gap.flag}" if gap.flag else "")
        for gap in measured.row.gaps
    ]
    if code.files:
        found.append(
            "your own code is copied to code/ as it is now, without the files that it opens"
        )
    manifest, data = measured.model.manifest, measured.model.evaluation
    if _lacks_its_function(measured):
        found.append("the bundle lacks your --preprocess function, so run.py takes only arrays")
    elif data.preprocessed_by == "user" and manifest.image_input and "preprocess" not in request:
        found.append(
            "it was measured on arrays, so what run.py does to a picture is untested: "
            f"{manifest.preprocess}"
        )
    python = measured.run.plan.runtimes[measured.cell.runtime].details["python"]
    if is_too_old_for_run_py(python):
        found.append(
            f"run.py needs Python 3.10, and this runtime was measured on {python}. There, call "
            "engine_runner as docs/boards.md shows"
        )
    if "cpus" in request:
        found.append(f"it was measured on --cpus {','.join(request['cpus'])}; pin it likewise")
    return found


def _of_the_detector(measured: Measured, code: user_files.Needs) -> list[str]:
    manifest, task, found = measured.model.manifest, measured.model.task, []
    if not task or task.kind != TaskKind.DETECTION:
        return []
    if not manifest.per_item and measured.cell.batch > 1:
        found.append("its outputs mix a batch's pictures, so it gives no boxes. Sweep --batch 1")
    if not any(task.classes):
        found.append("its classes have no names. List them in labels.txt there, one a line")
    sources = {file_hash(file) for file in code.files.values()}
    if sources and task.head:  # 0.1.0 hashed its file alone, without what that imports
        sources.add(user_files.source_hash(task.head))
    if task.head_hash and sources and task.head_hash not in sources:
        found.append(f"--head {task.head} has been edited since the sweep, and was not scored so")
    return found


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _write_lines(file: Path, lines: list[str]) -> None:
    # A stored name must not start a line of its own, which pip would take for an option.
    text = "".join(line.replace("\n", " ") + "\n" for line in lines)
    file.write_text(text, encoding="utf-8", errors="replace")  # a folder's name may be any bytes
