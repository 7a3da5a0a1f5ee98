"""Checkpoints as training scripts save them, read without running any code of theirs."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch

from infer_bench.config.source import how_to_export_torchscript, how_to_export_yolo, is_torchscript
from infer_bench.core.errors import UsageError, one_line
from infer_bench.data.collection import some_of

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights")
_AVERAGED = r"(?i)(?<![a-z])(ema|swa)(?![a-z])"
_NO_WEIGHTS = r"(?i)optim|sched|scaler|rng"
# Plain data that scripts save beside the weights: their arguments, and NumPy scores.
_HARMLESS = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]


class Mismatch(UsageError):
    """The checkpoint is of another architecture."""


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    tensors: dict[str, Any]
    classes: tuple[str, ...]
    notes: tuple[str, ...]


def read(file: Path, key: str | None = None) -> Checkpoint:
    if is_torchscript(file):
        raise UsageError(f"--weights {file} is TorchScript. {how_to_export_torchscript(str(file))}")
    if export := how_to_export_yolo(str(file)):
        raise UsageError(f"--weights {file} {export}")
    try:
        if file.suffix.lower() == ".safetensors":
            saved = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                saved = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        needs = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needs:
            reason = f"it holds a pickled {needs[1]}, and loading that would run code"
        else:
            reason = f"it is cut off or is not a checkpoint ({one_line(error, 80)})"
        raise UsageError(
            f"--weights {file}: {reason}. Save it with torch.save(model.state_dict(), file)"
        ) from error
    if not (sets := _sets_of_weights(saved)):
        raise UsageError(f"--weights {file} holds no weights. Save model.state_dict() in it")
    if key and key not in sets:
        held = f"It has {', '.join(filter(None, sets))}" if any(sets) else "It has only one set"
        raise UsageError(f"--weights-key {key}: {file} has no such weights. {held}")
    most = max(map(len, sets.values()))
    whole = [name for name, tensors in sets.items() if 2 * len(tensors) > most]
    averaged = [name for name in whole if re.search(_AVERAGED, name)]
    usual = [name for name in _WRAPPERS if name in sets]
    taken = key or next(iter([*averaged, *usual]), max(whole, key=lambda name: len(sets[name])))
    notes = []
    if not key and (others := [name for name in whole if name and name != taken]):
        which = "the averaged weights" if re.search(_AVERAGED, taken) else "the weights"
        notes.append(
            f"{file.name}: {which} '{taken}' were taken. For the others, give "
            f"--weights-key {' or '.join(others)}"
        )
    return Checkpoint(file, sets[taken], _class_names(saved), tuple(notes))


def matched_to(checkpoint: Checkpoint, model: Any, name: str) -> dict[str, Any]:
    """The tensors under the model's own keys. Their shapes may still differ."""
    wanted = [key for key in model.state_dict() if not key.endswith("num_batches_tracked")]
    known = set(wanted)
    # `module.`, `_orig_mod.`, `model.` and so on: whatever prefix makes the most keys fit.
    prefixes = Counter(
        key[:cut]
        for key in checkpoint.tensors
        for cut in [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        if key[cut:] in known
    )
    prefix = prefixes.most_common(1)[0][0] if prefixes else ""
    given = {
        k.removeprefix(prefix): v for k, v in checkpoint.tensors.items() if k.startswith(prefix)
    }
    unused = [k for k in given if k not in known and not re.search("(?i)aux|num_batches", k)]
    missing = [key for key in wanted if key not in given]
    if missing == wanted[-2:] and [k.rpartition(".")[2] for k in unused] == ["weight", "bias"]:
        # The last layer was replaced by, say, Sequential(Dropout, Linear).
        given |= {new: given[old] for new, old in zip(missing, unused, strict=True)}
    elif missing or unused:
        fault = f"it lacks {some_of(missing, 3)}" if missing else f"it adds {some_of(unused, 3)}"
        raise Mismatch(
            f"--weights {checkpoint.file} does not fit {name}: {fault}. Name the architecture it "
            "was trained as: --model timm:NAME, torchvision:NAME or module:function"
            + "".join(f". {note}" for note in checkpoint.notes)
        )
    return {key: given[key] for key in wanted}


def load_into(model: Any, checkpoint: Checkpoint, name: str) -> None:
    tensors, file = matched_to(checkpoint, model, name), checkpoint.file
    for key, own in model.state_dict().items():
        if key in tensors and tensors[key].shape != own.shape:
            raise Mismatch(
                f"--weights {file} does not fit {name}: {key} is {list(tensors[key].shape)}, where "
                f"the model has {list(own.shape)}. Name the architecture it was trained as"
            )
    model.load_state_dict(tensors, strict=False)  # only BatchNorm's counters are left out


def _sets_of_weights(saved: Any) -> dict[str, dict[str, Any]]:
    """The file's state dicts by key. Tensors at its top level have the key ""."""
    if not isinstance(saved, Mapping):
        return {}
    sets = {"": {k: v for k, v in saved.items() if isinstance(k, str) and torch.is_tensor(v)}}
    sets |= {str(k): _unwrap(v) for k, v in saved.items() if not re.search(_NO_WEIGHTS, str(k))}
    found: dict[str, dict[str, Any]] = {}
    for key, tensors in sets.items():
        found |= _side_by_side(tensors) or ({key: tensors} if tensors else {})
    return found


def _side_by_side(tensors: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Split by prefix a state dict that holds a model and its average, as Lightning saves them."""
    groups: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        groups.setdefault(key.partition(".")[0], {})[key] = tensor
    large = {name: group for name, group in groups.items() if 3 * len(group) > len(tensors)}
    averaged = [name for name in large if re.search(_AVERAGED, name)]
    return large if len(large) == 2 and len(averaged) == 1 else {}


def _unwrap(saved: Any) -> dict[str, Any]:
    if not isinstance(saved, Mapping):
        return {}
    tensors = {k: v for k, v in saved.items() if isinstance(k, str) and torch.is_tensor(v)}
    inner = [_unwrap(saved[key]) for key in _WRAPPERS if key in saved]
    others = [_unwrap(value) for value in saved.values()]
    return next(filter(None, inner), None) or max([tensors, *others], key=len)


def _class_names(saved: Mapping[str, Any]) -> tuple[str, ...]:
    if isinstance(positions := saved.get("class_to_idx"), Mapping):
        return tuple(str(name) for name in sorted(positions, key=positions.__getitem__))
    names = saved.get("classes", saved.get("class_names"))
    return tuple(map(str, names)) if isinstance(names, (list, tuple)) else ()
