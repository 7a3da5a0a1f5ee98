"""A Hugging Face tokenizer, as one file that needs only the `tokenizers` package."""

import inspect
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers

from infer_bench.config.source import Shapes
from infer_bench.core.errors import UsageError
from infer_bench.models.hf_files import read_json
from infer_bench.standalone.text_runner.text_input import FIELDS

_USUAL_LENGTH = 128
_SHORTEST = 4


def from_tokenizer(
    tokenizer: Any, model: Any, folder: Path, shapes: Shapes, name: str
) -> tuple[str, dict[str, Any]]:
    """The tokenizer as JSON, and an example of each of the model's inputs."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(
            f"{name}: its {type(tokenizer).__name__} has no tokenizer.json form. Give the model "
            "as --model file.py:function, and its tokens as an .npz file"
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes this from no files
        raise UsageError(f"{name} has no vocabulary. Add it: tokenizer.save_pretrained(FOLDER)")
    if tokenizer.pad_token is None:
        raise UsageError(f"{name}: its tokenizer has no pad_token. Set one, and save it again")
    sentences = read_json(folder / "sentence_bert_config.json")
    positions = getattr(model.config, "max_position_embeddings", None)
    limits = (sentences.get("max_seq_length") or tokenizer.model_max_length, positions)
    length = _length(shapes, min(each for each in limits if each and each > 0), name)

    own = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    if sentences.get("do_lower_case"):
        steps = [normalizers.Lowercase(), *filter(None, [own.normalizer])]
        own.normalizer = normalizers.Sequence(steps)
    own.enable_truncation(length, direction=tokenizer.truncation_side)
    own.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
        length=length,
    )
    taken = inspect.signature(model.forward).parameters
    if "attention_mask" not in taken:
        raise UsageError(f"{name} takes no attention mask, so padding would change its answers")
    given = {*tokenizer.model_input_names, "attention_mask"}
    # One is padded, since a model may skip a mask that hides nothing.
    encoded = [own.encode(text) for text in ("a", "a " * length)]
    examples = {
        key: torch.tensor([getattr(each, field) for each in encoded])
        for key, field in FIELDS.items()
        if key in given and key in taken
    }
    return own.to_str(), examples


def _length(shapes: Shapes, most: int, name: str) -> int:
    asked = {shape for key, shape in shapes.items() if key in ("", *FIELDS)}
    if not asked:
        return min(_USUAL_LENGTH, most)
    shape = asked.pop()
    if asked or shape[:-1] not in ((), (1,)):
        raise UsageError(f"{name} takes texts. Give their length in tokens, as in --shape 128")
    if not _SHORTEST <= shape[-1] <= most:
        raise UsageError(f"--shape {shape[-1]}: {name} takes {_SHORTEST} to {most} tokens")
    return shape[-1]
