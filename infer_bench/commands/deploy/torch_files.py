"""The modules that a PyTorch file needs, and a copy without its traces. It is never run."""

import json
import pickletools
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from infer_bench.core.errors import InferBenchError
from infer_bench.store.migrations.pytorch_files import pickles_in


def pickled_modules(file: Path) -> set[str]:
    """The modules that the file names. Its pickle has protocol 2, which spells each one out."""
    pickles = pickles_in(file).values()
    steps = (step for each in pickles for step in pickletools.genops(each))
    names = {str(name) for code, name, _ in steps if code.name == "GLOBAL"}
    if own := [name for name in names if name.startswith("infer_bench.")]:
        raise InferBenchError(
            f"{file} needs {own[0].replace(' ', '.')}, so it cannot run without infer-bench. "
            "Deploy another engine's cell"
        )
    return {name.split()[0] for name in names} - {"__builtin__", "copy_reg"}


def copy_without_traces(source: Path, target: Path) -> None:
    """The archive is rewritten, and never loaded. Its graph and weights stay as they are."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            entry, content = PurePosixPath(name), old.read(name)
            if entry.parent.name == "sample_inputs":
                content = b""
            elif entry.parent.name == "models" and entry.suffix == ".json":
                content = json.dumps(json.loads(content, object_hook=_without_trace)).encode()
            new.writestr(zipfile.ZipInfo(name), content)


def _without_trace(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("stack_trace", None)
    return fields
