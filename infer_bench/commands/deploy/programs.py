"""A PyTorch program holds the inputs that it was exported with, and the paths of its source."""

import json
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any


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
