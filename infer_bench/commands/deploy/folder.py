"""The files of one deployment."""

import contextlib
import importlib
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench import engines, standalone
from infer_bench.commands.deploy import own_code, self_test, torch_files
from infer_bench.commands.deploy.own_code import OwnCode
from infer_bench.core.errors import InferBenchError
from infer_bench.core.manifest import TOKENIZER_FILE
from infer_bench.core.row import FAST
from infer_bench.core.serialization import dumps, file_hash
from infer_bench.core.task import TaskKind
from infer_bench.core.version import __version__
from infer_bench.data.inputs import Inputs
from infer_bench.data.synthetic import other_inputs
from infer_bench.engines.targets import deployment_of
from infer_bench.harness import answering
from infer_bench.harness.measured import Measured
from infer_bench.reporting import raw_items
from infer_bench.reporting.findings import gap_text
from infer_bench.standalone.picture_samples import OTHER_INPUTS_FILE, takes_pictures
from infer_bench.store.files import copy_file
from infer_bench.system.privacy import home, last_parts, with_texts
from infer_bench.tasks.class_matching import names_of_classes
from infer_bench.workers.worker import OVERRIDES

_MAY_BE_PATHS = ("model", "weights", "engine")


def write(measured: Measured, folder: Path) -> list[str]:
    """Fill the empty `folder`, and return what the user should know."""
    name = engines.named(measured.engine.name).runner
    if not name:
        raise InferBenchError(f"{measured.engine.name} has no runner to deploy. Sweep without it")
    runner, artifact = importlib.import_module(name), measured.artifact
    for file in artifact.files:
        torch_files.copy_to_ship(artifact.folder / file, folder / file)
    _copy_package(Path(standalone.__file__).parent, folder)
    _copy_runner(Path(str(runner.__file__)), folder)
    code = own_code.gather(measured)
    for place, source in code.files.items():
        copy_file(source, folder / "code" / place)
    of_labels = _write_labels(measured, folder)
    deployment = _deployment(measured, code, (folder / "labels.txt").exists())
    deployment["self_test"] = self_test.write(measured, folder, takes_pictures(deployment))
    (folder / "deployment.json").write_text(dumps(deployment, indent=1))
    details = measured.run.plan.runtimes[measured.cell.runtime].details
    needed = [*runner.requirements(deployment), f"numpy=={details['numpy']}"]
    if takes_pictures(deployment):
        if others := other_inputs(measured.model.manifest):
            np.savez(folder / OTHER_INPUTS_FILE, *others.values())
        needed += map(_as_installed, ("pillow", "pillow-heif"))
    how = deployment["preprocess"]
    if deployment["fast_preprocessing"] or (how and how.interpolation == "opencv"):
        needed.append(_as_installed("opencv-python-headless"))
    if deployment["takes_texts"]:
        copy_file(measured.tokenizer, folder / TOKENIZER_FILE)
        needed.append(_as_installed("tokenizers"))
    needed += code.requirements(pinned={line.partition("==")[0].lower() for line in needed})
    heading = f"# measured on Python {details['python']}"
    _write_lines(folder / "requirements.txt", [heading, *needed])
    untested = filter(None, [deployment["self_test"].get("note")])
    return [
        *of_labels,
        *_cautions(measured),
        *_code_cautions(code),
        *_detector_cautions(measured),
        *untested,
    ]


def is_too_old_for_run_py(python: str) -> bool:
    """The Pythons of JetPack 4 and 5 are too old."""
    return tuple(map(int, python.split(".")[:2])) < (3, 10)


def _as_installed(package: str) -> str:
    """Pin the package if it is installed. A board that only sweeps bundles may lack it."""
    try:
        return f"{package}=={metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package


def _copy_package(source: Path, target: Path) -> None:
    for file in source.rglob("*.py"):
        copy_file(file, target / file.relative_to(source))


def _copy_runner(source: Path, folder: Path) -> None:
    """A built-in session may be a package. Of a plug-in's, only the module named is taken."""
    if source.name == "__init__.py" and source.is_relative_to(Path(engines.__file__).parent):
        _copy_package(source.parent, folder / "engine_runner")
    else:
        copy_file(source, folder / "engine_runner.py")


def _deployment(measured: Measured, code: OwnCode, has_labels: bool) -> dict[str, Any]:
    cell, row = measured.cell, measured.row
    settings = measured.run.checks[cell.id].costs.settings
    private = [home(), *measured.project_folders]
    return {
        **vars(cell),
        **{key: last_parts(name) for key in _MAY_BE_PATHS if (name := vars(cell)[key])},
        **deployment_of(measured.job(), with_texts(settings, partial(_shortened_path, private))),
        "quantizer": row.quantizer,
        "quantizer_version": row.quantizer_version,
        "infer_bench": __version__,
        "run": measured.run.folder.resolve().name,
        "machine": row.machine,
        "p50_ms": row.p50_ms,
        "answer_ms": row.answer_ms,
        "paced": bool(cell.rate or cell.scenario),
        "version": row.engine_version,
        "unset_variables": OVERRIDES,
        "files": [*measured.artifact.files],
        **answering.settings(measured, has_labels, row.preprocessing == FAST),
        "code": {place: file_hash(source) for place, source in sorted(code.files.items())},
        "artifact_runs_code": code.in_artifact,
        "read_from_current_folder": sorted(code.from_current_folder),
    }


def _shortened_path(private: list[Path], text: str) -> str:
    """Cut a private path to its last part. A plug-in's runner may need others, as a library's."""
    inside = any(Path(text).is_relative_to(folder) for folder in private if folder.name)
    return Path(text).name if inside else text


def _write_labels(measured: Measured, folder: Path) -> list[str]:
    manifest, listed = measured.model.manifest, measured.run.header.request.get("classes")
    task, output = measured.model.task, manifest.class_output
    if not (output or task) or manifest.untrained:
        return []
    items, notes = measured.model.items, []
    names = list(items.classes) if items else []  # as the sweep read them
    if not items:
        with contextlib.suppress(InferBenchError):
            names = names_of_classes(manifest, task, listed and measured.file_of(listed))
        if listed and names and not (task and any(task.classes)):
            notes.append(
                f"the run lacks its classes' names, so labels.txt has those in {listed} now"
            )
    if not names and not listed and output and output.width:
        names = _classes_of_the_data(measured, output.width)
    if names:
        _write_lines(folder / "labels.txt", [" ".join(name.split()) for name in names])
    elif listed and not items:
        notes.append(f"--classes {listed} cannot be read, so there is no labels.txt")
    return notes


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


def _cautions(measured: Measured) -> list[str]:
    request = measured.run.header.request
    found = [
        f"warning: not fit to ship, since {gap_text(measured.row, gap)}"
        + (f". Give --{gap.flag}" if gap.flag else "")
        for gap in measured.row.gaps
    ]
    manifest, data = measured.model.manifest, measured.model.evaluation
    if not measured.row.is_ok:
        found.append(f"warning: it is a {measured.row.status}: {measured.row.reason}")
    if measured.row.ruled_out:
        found.append(f"warning: the verdict rules it out: {measured.row.ruled_out}")
    if data.folder and (text := raw_items.preprocessing(measured.row)):
        found.append(text)
    if answering.lacks_its_function(measured):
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


def _code_cautions(code: OwnCode) -> list[str]:
    found = [f"copied to code/: {', '.join(sorted(code.files))}"] if code.files else []
    if lacking := code.never_loaded():
        found.append(
            f"not copied: {', '.join(lacking)}. The code that ships did not import it in the "
            "sweep. If other inputs make it do so, add it to code/"
        )
    if opened := sorted(code.from_current_folder):
        found.append(
            f"your code opens {', '.join(opened)} from the current folder, so run it from code/. "
            "To run it from anywhere, open each by Path(__file__).parent, and sweep again"
        )
    return [*found, *code.cautions]


def _detector_cautions(measured: Measured) -> list[str]:
    manifest, task, found = measured.model.manifest, measured.model.task, []
    if not task or task.kind != TaskKind.DETECTION:
        return []
    if not manifest.per_item and measured.cell.batch > 1:
        found.append("its outputs mix a batch's pictures, so it gives no boxes. Sweep --batch 1")
    if not any(task.classes):
        found.append("its classes have no names. List them in labels.txt there, one a line")
    return found


def _write_lines(file: Path, lines: list[str]) -> None:
    # A stored name must not start a line of its own, which pip would take for an option.
    text = "".join(line.replace("\n", " ") + "\n" for line in lines)
    file.write_text(text, encoding="utf-8", errors="replace")  # a folder's name may be any bytes
