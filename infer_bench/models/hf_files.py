"""The files of a Hugging Face model: fetching them, and refusing those that would run code."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from infer_bench.config.size_limits import read_user_text
from infer_bench.config.source import Source
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.serialization import digest, file_hash

CONFIG_FILE = "config.json"
# `1_Pooling` and its like are the modules of sentence-transformers.
_SETTINGS = ("*.json", "*.txt", "*.model")
_SAFETENSORS = ("model.safetensors", "model-*.safetensors", "[0-9]_*/model.safetensors")
_PICKLES = ("pytorch_model.bin", "pytorch_model-*.bin", "[0-9]_*/pytorch_model.bin")
_OTHER_FORMATS = ("onnx/*", "openvino/*", "coreml/*", "checkpoint-*/*", "runs/*")


@dataclass(frozen=True)
class Files:
    folder: Path
    weights: str  # where they came from
    hash: str


def locate(source: Source, download: bool) -> Files | None:
    """A worker task. It returns None if the model is only on the hub, and may not be downloaded."""
    folder, weights = Path(source.target), source.name
    if folder.is_dir():
        read_config(folder, source.name)
    elif snapshot := _snapshot(source, download):
        folder, weights = snapshot, f"{source.name.partition('@')[0]}@{snapshot.name[:7]}"
    else:
        return None
    files = (file for each in ("*", "[0-9]_*/*") for file in sorted(folder.glob(each)))
    names = [file.relative_to(folder).as_posix() for file in files if file.is_file()]
    if not any(fnmatch(name, each) for name in names for each in (*_SAFETENSORS, *_PICKLES)):
        if not download:
            return None
        raise UsageError(
            f"{source.name} has no model.safetensors or pytorch_model.bin. Save it with "
            "save_pretrained, or give an ONNX file of it as --model"
        )
    patterns = (*_SETTINGS, *_SAFETENSORS, *_PICKLES)
    read = [name for name in names if any(fnmatch(name, each) for each in patterns)]
    return Files(folder, weights, digest({name: file_hash(folder / name) for name in read}))


def takes_texts(source: Source, download: bool) -> bool | None:
    """A worker task, which fetches no weights. It returns None if the files are not here."""
    folder = Path(source.target)
    found = folder if folder.is_dir() else _snapshot(source, download, with_weights=False)
    if not found:
        return None
    has_processor = any(found.glob("*processor_config.json"))
    # A timm model has its preprocessing in its config, wrapped in transformers or not.
    return not has_processor and "architecture" not in read_json(found / CONFIG_FILE)


def is_timm(config: dict[str, Any]) -> bool:
    """Whether timm itself saved the model."""
    return "architecture" in config and "model_type" not in config


def read_json(file: Path, kind: type = dict) -> Any:
    """A missing file reads as empty."""
    if not file.is_file():
        return kind()
    try:
        value = json.loads(read_user_text(file))
        if not isinstance(value, kind):
            raise ValueError(f"it holds no {kind.__name__}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is damaged ({one_line(error, 100)}). Save it again") from error
    return value


def read_config(folder: Path, name: str) -> dict[str, Any]:
    if (folder / "adapter_config.json").is_file():
        raise UsageError(
            f"{name} is an adapter. Save the whole model: merge_and_unload().save_pretrained(DIR)"
        )
    config = read_json(folder / CONFIG_FILE)
    if not config:
        raise UsageError(f"{name} has no {CONFIG_FILE}. Give a folder that save_pretrained wrote")
    if "quantization_config" in config:
        raise UsageError(f"{name} is quantised already. Give the model that it was made from")
    for file in ("tokenizer_config.json", "preprocessor_config.json"):
        if "auto_map" in read_json(folder / file):  # transformers would put another in its place
            raise remote_code(name)
    # A kernel that is named as `owner/name` would be fetched from the hub, and run.
    if re.search(r'_implementation\w*": *(\{[^}]*)?"[^"]*/', json.dumps(config)):
        raise remote_code(name)
    return config


def remote_code(name: str) -> UsageError:
    return UsageError(
        f"{name} needs code from its own repository, which is never run. If you trust it, load "
        "it in a function of your own, and give that as --model file.py:function"
    )


def _snapshot(source: Source, download: bool, with_weights: bool = True) -> Path | None:
    """Without a connection, the hub's client gives what its cache holds."""
    import huggingface_hub
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    repository, _, revision = source.target.partition("@")

    def fetch(patterns: tuple[str, ...]) -> Path:
        place = huggingface_hub.snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=list(patterns),
            ignore_patterns=list(_OTHER_FORMATS),
            local_files_only=not download,
        )
        return Path(place)

    try:
        read_config(folder := fetch(_SETTINGS), source.name)  # before the large files
        if not with_weights:
            return folder
        folder = fetch(_SAFETENSORS)
        return folder if any(folder.glob("model*.safetensors")) else fetch(_PICKLES)
    except UsageError:
        raise
    except Exception as error:  # the client's own, and those of whichever library it connects by
        if not download:
            return None
        raise UsageError(
            f"{source.name} is no folder here, and cannot be fetched from the hub "
            f"({one_line(error, 160)}). Check the name and the connection; for a private or gated "
            "model, run `hf auth login`"
        ) from error
