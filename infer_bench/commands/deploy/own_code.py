"""The user's files that a deployment needs: those that were loaded in the sweep, and unchanged."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path, PurePosixPath

from infer_bench.commands.deploy.torch_files import pickled_modules
from infer_bench.core.errors import InferBenchError
from infer_bench.core.items import unpack, unpack_names
from infer_bench.core.records import LoadedCode, LoadedFile
from infer_bench.core.serialization import file_hash
from infer_bench.core.task import is_function
from infer_bench.data.collection import some_of
from infer_bench.data.inputs import fingerprint
from infer_bench.harness.measured import Measured
from infer_bench.workers import loaded_files, user_code, user_files

_FILE_NAME = re.compile(rb"[\w.-]{1,255}\.\w{2,5}")
_SEARCHED_BYTES = 16 * 2**20


@dataclass
class OwnCode:
    files: dict[str, Path] = field(default_factory=dict)  # by their place in code/
    packages: set[str] = field(default_factory=set)  # top-level names that they import
    from_current_folder: set[str] = field(default_factory=set)  # the places of files opened there
    in_artifact: bool = False  # the runner loads some of the files
    cautions: list[str] = field(default_factory=list)

    def add(self, place: str, source: Path) -> None:
        if place in self.files and file_hash(self.files[place]) != file_hash(source):
            raise InferBenchError(
                f"{self.files[place]} and {source} would both be code/{place}. Rename one, and "
                "sweep again"
            )
        self.files[place] = source
        if source.suffix == ".py":
            self.packages |= user_files.imported_packages(source)

    def requirements(self, pinned: set[str]) -> Iterator[str]:
        for owners in self._distributions.values():
            if owners and owners[0].lower() not in pinned:
                yield f"{owners[0]}=={metadata.version(owners[0]).partition('+')[0]}"

    def never_loaded(self) -> list[str]:
        """The packages that are neither copied nor installed, since their imports never ran."""
        return [package for package, owners in self._distributions.items() if not owners]

    @cached_property
    def _distributions(self) -> dict[str, list[str]]:
        copied = {PurePosixPath(place).parts[0].partition(".")[0] for place in self.files}
        others = sorted(self.packages - copied - sys.stdlib_module_names)
        owners = metadata.packages_distributions() if others else {}
        return {package: [*owners.get(package, [])] for package in others}


def gather(measured: Measured) -> OwnCode:
    """Collect the files without running any. Raise if one is not what was measured."""
    code, artifact, task = OwnCode(), measured.artifact, measured.model.task
    pickled = {m for name in artifact.files for m in pickled_modules(artifact.folder / name)}
    code.packages |= {module.partition(".")[0] for module in pickled}
    if pickled and (paths := [*map(Path, measured.model.manifest.import_paths)]):
        files = _recorded(measured, "model")
        if files is None:
            _add_imported(code, user_files.needs(pickled, paths), "the model's source")
        else:
            _add_loaded(code, measured, "model", files, lambda start: paths[0])
    code.in_artifact = bool(code.files)
    functions = {"preprocess": measured.run.header.request.get("preprocess")}
    for flag, function in (functions | {"head": task and task.head}).items():
        if function and is_function(function):
            _add_function(code, measured, flag, function)
    return code


def _recorded(measured: Measured, flag: str) -> list[LoadedFile] | None:
    key = measured.cell.model_key, flag
    found = [each for each in measured.run.all(LoadedCode) if (each.subject, each.flag) == key]
    return [*dict.fromkeys(file for each in found for file in each.files)] if found else None


def _add_function(code: OwnCode, measured: Measured, flag: str, function: str) -> None:
    def folder_from(start: Path) -> Path:
        return Path(user_code.import_path(function, start))

    module = user_code.module_name(function.rpartition(":")[0])
    code.packages.add(module.partition(".")[0])
    if (files := _recorded(measured, flag)) is not None:
        _add_loaded(code, measured, flag, files, folder_from)
        return
    # The run does not say which files the function loaded.
    what, task = f"--{flag} {function}", measured.model.task
    was = task.head_hash if task and flag == "head" else measured.run.header.code_hashes.get(flag)
    found = False
    for start in measured.start_folders:
        if sources := user_files.needs([module], [folder_from(start)], function):
            if not was or was == user_files.source_hash(function, start):
                _add_imported(code, sources, what)
                return
            found = True
    if found:
        raise _edited(f"{what}, or a file that it imports,")
    if module.partition(".")[0] not in metadata.packages_distributions():
        raise InferBenchError(f"the sweep's {what} is not found. Deploy from the sweep's folder")


def _add_imported(code: OwnCode, sources: dict[Path, Path], what: str) -> None:
    for place, source in sources.items():
        code.add(place.as_posix(), source)
    if sources:
        code.cautions.append(
            f"the run does not say which files {what} loaded, so those that it imports are copied "
            "as they are now, and none that it opens. To ship what is measured, sweep again"
        )


def _add_loaded(
    code: OwnCode,
    measured: Measured,
    flag: str,
    files: Sequence[LoadedFile],
    folder_from: Callable[[Path], Path],
) -> None:
    left_out = []
    for file in files:
        places = [loaded_files.locate(file, folder_from(s), s) for s in measured.start_folders]
        source = next((each for each in places if loaded_files.hash_of(each) == file.hash), None)
        if not source and any(map(os.path.exists, places)):
            raise _edited(f"{file.path}, which --{flag} loaded,")
        if not source:
            raise InferBenchError(
                f"{file.path}, which the sweep's --{flag} loaded, is not at {places[0]}. "
                "Put it back, or deploy from the sweep's folder"
            )
        if not _is_inside(file.place) or (not file.is_module and _is_private(source, measured)):
            left_out.append(source.name)
            continue
        assert file.place
        code.add(file.place, source)
        if file.from_current_folder:
            code.from_current_folder.add(file.place)
    if left_out:
        code.cautions.append(
            f"your --{flag} also reads {some_of(left_out)}. Not copied: a file outside its folder, "
            "a hidden one, or one that holds your data. Provide it on the target"
        )


def _edited(what: str) -> InferBenchError:
    return InferBenchError(
        f"{what} has been edited since the sweep, so what would ship is not what was measured. "
        "Undo the change, or sweep again"
    )


def _is_inside(place: str | None) -> bool:
    """Whether a stored place stays within code/ and is not hidden, as `.env` is."""
    parts = re.split(r"[/\\]", place or "")
    return all(part and not part.startswith(".") and ":" not in part for part in parts)


def _is_private(file: Path, measured: Measured) -> bool:
    """Whether the file is among the user's data, is an item, or names some, as labels do."""
    request, items = measured.run.header.request, measured.model.items
    for flag in request.keys() & {"data", "calib", "labels"}:
        nearest = [*filter(os.path.exists, measured.places_of(request[flag]))][:1]
        given = (start / Path(request[flag]).expanduser() for start in measured.project_folders)
        if any(file.resolve().is_relative_to(data.resolve()) for data in (*nearest, *given)):
            return True
    if not items:
        return False
    with file.open("rb") as stream:
        content = stream.read(_SEARCHED_BYTES)
    names = {
        PurePosixPath(name).name.encode(errors="replace") for name in unpack_names(items.names)
    }
    is_an_item = fingerprint(content) in unpack(items.keys).tolist()
    return is_an_item or not names.isdisjoint(_FILE_NAME.findall(content))
