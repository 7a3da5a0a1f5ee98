"""The pooling of tokens' vectors into one embedding, as sentence-transformers files describe it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from infer_bench.core.errors import UsageError
from infer_bench.models import checkpoint
from infer_bench.models.hf_files import CONFIG_FILE, read_json

MODULES_FILE = "modules.json"
# The older key of each mode. Several modes are joined in this order.
_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")
_MASKED = -6e4  # below any real value, and within FP16


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    steps: tuple[Any, ...]  # layers that follow, or None where the vector is normalised
    notes: tuple[str, ...]
    prompts: dict[str, str] = field(default_factory=dict)  # as in Manifest
    includes_prompt: bool = True
    similarity: str = "cosine"
    width: int | None = None  # only this many of the last module's values are kept


def read_pooling(folder: Path, name: str) -> Pooling:
    modules = read_json(folder / MODULES_FILE, list)
    if not modules:
        note = "it has no modules.json, so its embedding is the mean of its tokens, unnormalised"
        return Pooling(("mean",), (), (note,))
    modes: tuple[str, ...] = ()
    steps: list[Any] = []
    config = {}
    for module in modules[1:]:  # the first is the transformer
        # Its `type` names a class to import. Only the name is looked at.
        kind, place = str(module["type"]), folder / Path(module["path"]).name
        known = kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else ""
        if known == "Pooling" and not modes:
            modes = _modes(config := read_json(place / CONFIG_FILE), name)
        elif known == "Dense" and modes:
            steps += _dense(place, name)
        elif known == "Normalize" and modes:
            steps.append(None)
        else:
            raise _unknown(name, f"the module {kind}")
    if not modes:
        raise _unknown(name, "no pooling")
    normalised = ", normalised" if steps[-1:] == [None] else ""
    notes = [f"its embedding is by {' and '.join(modes)} pooling{normalised}, as modules.json says"]
    settings = read_json(folder / "config_sentence_transformers.json")
    prompts = {key: str(text or "") for key, text in (settings.get("prompts") or {}).items()}
    if default := prompts.get(settings.get("default_prompt_name", "")):
        prompts[""] = default
        notes.append(f"each text gets its default prompt, {default!r}")
    if named := [key for key, text in prompts.items() if key and text and text != default]:
        notes.append(
            f"it has prompts named {', '.join(named)}. Queries with graded texts get theirs. In "
            f"the deployed folder, name one: answer(text, prompt={named[0]!r})"
        )
    similarity = (settings.get("similarity_fn_name") or "cosine").removesuffix("_product")
    prompts, whole = prompts if any(prompts.values()) else {}, config.get("include_prompt", True)
    return Pooling(
        modes, tuple(steps), tuple(notes), prompts, whole, similarity, settings.get("truncate_dim")
    )


def pool(mode: str, tokens: Any, attention_mask: Any) -> Any:
    """The padding may be on either side."""
    mask = attention_mask.unsqueeze(-1)
    positions = mask.cumsum(1) * mask  # from 1
    if mode == "max":
        return tokens.masked_fill(mask == 0, _MASKED).amax(1)
    if mode in ("cls", "lasttoken"):
        mask = positions == (1 if mode == "cls" else mask.sum(1, keepdim=True))
    weights = (positions if mode == "weightedmean" else mask).to(tokens.dtype)
    count = weights.sum(1).clamp(min=1)
    return (tokens * weights).sum(1) / (count.sqrt() if mode == "mean_sqrt_len_tokens" else count)


def _modes(config: dict[str, Any], name: str) -> tuple[str, ...]:
    stated = config.get("pooling_mode") or [mode for mode in _MODES if config.get(_MODES[mode])]
    modes = (stated,) if isinstance(stated, str) else tuple(stated)
    if not modes or not set(modes) <= set(_MODES):
        raise _unknown(name, f"the pooling {list(modes)}")
    return modes


def _dense(folder: Path, name: str) -> list[Any]:
    config = read_json(folder / CONFIG_FILE)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    files = [*folder.glob("model.safetensors"), *folder.glob("pytorch_model.bin")]
    if activation not in _ACTIVATIONS or not files:
        raise _unknown(name, f"a dense layer with {activation if files else 'no weights'}")
    layer = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    checkpoint.load_into(layer, checkpoint.read(files[0]), name)
    return [layer, getattr(torch.nn, activation)()]


def _unknown(name: str, what: str) -> UsageError:
    return UsageError(
        f"{name}: its modules.json has {what}, so its embedding cannot be made here. Load it in a "
        "function of your own, and give that as --model file.py:function"
    )
