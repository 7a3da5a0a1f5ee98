"""The kinds of file that hold a model, and the folders that the cache keeps them in."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.serialization import digest

SIDECAR_PREFIX = "about-"  # such a file describes an artifact, and is no part of its hash


@dataclass(frozen=True)
class Format:
    """A kind of file. Two formats with one name are the same."""

    name: str
    file: str = field(compare=False)  # what such a file is called in an artifact's folder
    described: str = field(default="", compare=False)  # as in "an ONNX graph"
    # Loading it runs no code, and it suits any machine. Only then does a bundle hold it.
    is_data: bool = field(default=False, compare=False)
    # For `--variant`: what users' files end in, and the endings of the files that go with one.
    suffixes: tuple[str, ...] = field(default=(), compare=False)
    companions: tuple[str, ...] = field(default=(), compare=False)
    # A `module:function` that describes a user's file without a runtime, if that can be done.
    reader: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.described or f"the format '{self.name}'"

    def files_of(self, file: Path) -> list[Path]:
        return [file, *map(file.with_suffix, self.companions)]


ONNX = Format("onnx", GRAPH_FILE, "an ONNX graph", is_data=True, suffixes=(".onnx",))
MODULE = Format("pytorch-module", "module.pt", "a PyTorch module")


@dataclass(frozen=True)
class Artifact:
    """A folder that is named by everything it was made from."""

    folder: Path
    made_from: dict[str, Any]
    files: dict[str, str]  # name → SHA-256
    build_s: float
    details: Any = None
    holds: Format | None = None  # None for inputs and outputs, which are no model

    @property
    def hash(self) -> str:
        return artifact_hash(self.files)

    @property
    def size_mb(self) -> float:
        return sum((self.folder / name).stat().st_size for name in self.files) / 1e6

    @property
    def file(self) -> Path:
        assert self.holds
        return self.folder / self.holds.file

    @property
    def notes(self) -> list[str]:
        return self.details.get("notes", []) if isinstance(self.details, dict) else []

    def graph(self) -> "Artifact":
        """The ONNX graph alone, without the PyTorch file and the tokenizer of an export."""
        files = {name: each for name, each in self.files.items() if name.startswith(GRAPH_FILE)}
        return replace(self, files=files, holds=ONNX)

    def without_module(self) -> "Artifact":
        """An export as if it had no PyTorch file, which is code. Other artifacts are unchanged."""
        if not isinstance(self.details, dict) or "torch_file" not in self.details:
            return self
        files = {k: v for k, v in self.files.items() if k != self.details["torch_file"]}
        details: dict[str, Any] = self.details | {"torch_file": None, "import_paths": []}
        return replace(self, files=files, details=details)


def artifact_hash(files: dict[str, str]) -> str:
    return digest({k: v for k, v in files.items() if not k.startswith(SIDECAR_PREFIX)})
