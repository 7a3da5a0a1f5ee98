"""A PyTorch model on disk. These files are code: they are read only from the user's own cache."""

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def save(module: Any, file: Path) -> None:
    # It takes classes defined in a notebook or inside a function, too.
    from infer_bench.workers import pickling

    torch.save(module, file, pickle_module=pickling)


def load(file: Path, import_paths: Sequence[str] = ()) -> Any:
    if file.suffix.lower() == ".pt2":
        return torch.export.load(file).module()
    make_importable(import_paths)
    return torch.load(file, map_location="cpu", weights_only=False)


def make_importable(import_paths: Sequence[str]) -> None:
    """A pickle may name the user's modules."""
    sys.path.extend(path for path in import_paths if path not in sys.path)


def output_tensors(result: Any) -> list[Any]:
    """A model's outputs in the order that its ONNX export has them."""
    if isinstance(result, torch.Tensor):
        return [result]
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def load_from_caller(file: Path) -> tuple[tuple[str, ...], Any]:
    """What the Python API pickled: the caller's import paths, then its module."""
    with file.open("rb") as stream:
        paths = pickle.load(stream)
        make_importable(paths)
        return tuple(paths), pickle.load(stream)
