"""A Hugging Face tokenizer, as one file that needs only the `tokenizers` package."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers

from infer_bench.config.source import Shapes
from infer_bench.core.drift import snr_db
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import OPEN
from infer_bench.models import torch_file
from infer_bench.models.hf_files import read_json
from infer_bench.models.networks import Network
from infer_bench.standalone.text_runner.text_input import FIELDS

_SHORTEST = 4
_USUAL_LENGTH, _LONGEST_VERIFIED = 32, 512
_MOST_TOKENS = 2**15  # for a model that states no limit
_SAME_DB = 60


@dataclass(frozen=True)
class Tokens:
    tokenizer: Tokenizer  # it cuts texts, and does not pad them
    examples: dict[str, Any]  # a batch for each of the model's inputs
    pad_id: int
    lengths: tuple[int, ...]  # at which to verify an open length, a usual one first. Else empty


def from_tokenizer(tokenizer: Any, model: Any, folder: Path, shapes: Shapes, name: str) -> Tokens:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(
            f"{name}: its {type(tokenizer).__name__} has no tokenizer.json form. Give the model "
            "as --model file.py:function, and its tokens as an .npz file"
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes this from no files
        raise UsageError(f"{name} has no vocabulary. Add it: tokenizer.save_pretrained(FOLDER)")
    taken = inspect.signature(model.forward).parameters
    if "attention_mask" not in taken:
        raise UsageError(f"{name} takes no attention mask, so padding would change its answers")
    sentences = read_json(folder / "sentence_bert_config.json")
    limits = (sentences.get("max_seq_length") or tokenizer.model_max_length, _positions(model))
    most = min(each for each in (*limits, _MOST_TOKENS) if each and each > 0)
    fixed = _fixed_length(shapes, most, name)
    own = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    if sentences.get("do_lower_case"):
        steps = [normalizers.Lowercase(), *filter(None, [own.normalizer])]
        own.normalizer = normalizers.Sequence(steps)
    pad_id, length = _pad_id(tokenizer, model.config), fixed or min(_USUAL_LENGTH, most)
    own.enable_truncation(length)
    own.enable_padding(pad_id=pad_id, length=length)
    # One is padded, since a model may skip a mask that hides nothing.
    encoded = [own.encode(text) for text in ("a b", "a " * length)]
    given = {*tokenizer.model_input_names, "attention_mask"}
    examples = {
        key: torch.tensor([getattr(each, field) for each in encoded])
        for key, field in FIELDS.items()
        if key in given and key in taken
    }
    own.enable_truncation(fixed or most, direction=tokenizer.truncation_side)
    own.no_padding()
    lengths = () if fixed else (length, _SHORTEST + 1, min(most, _LONGEST_VERIFIED))
    return Tokens(own, examples, pad_id, lengths)


def with_tokenizer(network: Network, tokens: Tokens) -> Network:
    """At a fixed length, texts are padded on the side that leaves the model's answer alone."""
    if not tokens.lengths:
        side = next((each for each in ("right", "left") if _ignores_padding(network, each)), None)
        length = network.examples["input_ids"].shape[1]
        tokens.tokenizer.enable_padding(
            direction=side or "right", pad_id=tokens.pad_id, length=length
        )
        if not side:
            note = "padding changes its answers. Without --shape, no text is padded"
            network = replace(network, notes=(*network.notes, note))
    return replace(network, tokenizer=tokens.tokenizer.to_str())


def _ignores_padding(network: Network, side: str) -> bool:
    rows = [tensor[:1] for tensor in network.examples.values()]
    used = int(network.examples["attention_mask"][0].sum())
    padded = rows if side == "right" else [row.roll(-used, 1) for row in rows]
    alone = torch_file.run(network.module, [row[:, :used] for row in rows])
    return snr_db(alone[0].numpy(), torch_file.run(network.module, padded)[0].numpy()) > _SAME_DB


def _positions(model: Any) -> int | None:
    """RoBERTa's positions start after its padding's."""
    count = getattr(model.config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)
    return count if not count or skipped is None else count - skipped - 1


def _pad_id(tokenizer: Any, config: Any) -> int:
    """A decoder's classifier reads the last token that is not its config's padding token."""
    if getattr(config, "pad_token_id", None) is None:
        ending = tokenizer("a")["input_ids"][-1]
        spare = (tokenizer.pad_token_id, *tokenizer.all_special_ids, 0, 1)
        config.pad_token_id = next(each for each in spare if each not in (None, ending))
    return max(config.pad_token_id, 0)


def _fixed_length(shapes: Shapes, most: int, name: str) -> int | None:
    asked = {shape for key, shape in shapes.items() if key in ("", *FIELDS)}
    shape = asked.pop() if asked else (OPEN,)
    if asked or shape[:-1] not in ((), (1,)):
        raise UsageError(f"{name} takes texts. Give their length in tokens, as in --shape 128")
    if shape[-1] != OPEN and not _SHORTEST <= shape[-1] <= most:
        raise UsageError(f"--shape {shape[-1]}: {name} takes {_SHORTEST} to {most} tokens")
    return None if shape[-1] == OPEN else shape[-1]
