"""The modules that a PyTorch file needs, and the copy of it that ships. It is never run."""

import json
import pickletools
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from infer_bench.core.errors import InferBenchError
from infer_bench.store.files import copy_archive, copy_file
from infer_bench.store.migrations.pytorch_files import upgraded


def pickled_modules(file: Path) -> set[str]:
    """The modules that the file names. Its pickle has protocol 2, which spells each one out."""
    pickles = map(upgraded, _pickles_in(file).values())
    steps = (step for each in pickles for step in pickletools.genops(each))
    names = {str(name) for code, name, _ in steps if code.name == "GLOBAL"}
    if own := [name for name in names if name.startswith("infer_bench.")]:
        raise InferBenchError(
            f"{file} needs {own[0].replace(' ', '.')}, so it cannot run without infer-bench. "
            "Deploy another engine's cell"
        )
    return {name.split()[0] for name in names} - {"__builtin__", "copy_reg"}


def copy_to_ship(source: Path, target: Path) -> None:
    """Copy an artifact's file. A PyTorch program loses its traces; an old module is upgraded."""
    target.parent.mkdir(parents=True, exist_ok=True)
    pickles = _pickles_in(source).items()
    if source.suffix.lower() == ".pt2":
        copy_archive(source, target, _without_traces)
    elif changed := {name: new for name, old in pickles if (new := upgraded(old)) != old}:
        copy_archive(source, target, changed.get)
    else:
        copy_file(source, target)


def _pickles_in(file: Path) -> dict[str, bytes]:
    """The pickles of a `.pt` file, by their name in its archive."""
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return {}
    with zipfile.ZipFile(file) as archive:
        names = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        return {name: archive.read(name) for name in names}


def _without_traces(name: str, content: bytes) -> bytes:
    """A program's graph and weights stay as they are."""
    entry = PurePosixPath(name)
    if entry.parent.name == "models" and entry.suffix == ".json":
        return json.dumps(json.loads(content, object_hook=_without_stack)).encode()
    return b"" if entry.parent.name == "sample_inputs" else content


def _without_stack(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("stack_trace", None)
    return fields
