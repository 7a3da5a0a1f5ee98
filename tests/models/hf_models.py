"""Tiny Hugging Face models with random weights, as `save_pretrained` writes them."""

import json

import numpy as np
import tokenizers
import torch
import transformers as hf

from infer_bench.config.source import parse_models
from infer_bench.models import hf_files, hf_network

WORDS = ["the", "film", "food", "was", "very", "not", "good", "bad", "slow", "fine", ",", "!"]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 48, "initializer_range": 0.2}


def network_of(folder, shapes=None):
    (source,) = parse_models(str(folder))
    return hf_network.build(hf_files.locate(source, True), source.name, shapes or {})


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def names(*labels):
    return {"id2label": dict(enumerate(labels)), "label2id": {k: n for n, k in enumerate(labels)}}


def saved(folder, kind, config, companion):
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    companion.save_pretrained(folder)
    return folder


def tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    return hf.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, model_max_length=64)


def bert(folder, kind, **settings):
    config = hf.BertConfig(vocab_size=20, max_position_embeddings=64, **SMALL, **settings)
    return saved(folder, kind, config, tokenizer())


def text_classifier(folder):
    return bert(folder, hf.BertForSequenceClassification, **names("sad", "GLAD", "calm"))


def decoder_tokenizer(ending=""):
    """It pads on the left, or would if it had a token to pad with."""
    tokens = {token: n for n, token in enumerate(["<end>", "<unk>", *WORDS, "a", "b"])}
    own = tokenizers.Tokenizer(tokenizers.models.WordLevel(tokens, "<unk>"))
    own.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if ending:
        own.post_processor = tokenizers.processors.TemplateProcessing(
            f"$A {ending}", special_tokens=[(ending, 0)]
        )
    special = {"eos_token": "<end>", "unk_token": "<unk>", "padding_side": "left"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=own, **special)


def gpt2_classifier(folder):
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.2}
    config = hf.GPT2Config(vocab_size=20, bos_token_id=0, eos_token_id=0, **sizes)
    return saved(folder, hf.GPT2ForSequenceClassification, config, decoder_tokenizer())


def qwen3_embedder(folder):
    config = hf.Qwen3Config(vocab_size=20, num_key_value_heads=1, head_dim=16, **SMALL)
    saved(folder, hf.Qwen3ForCausalLM, config, decoder_tokenizer("<end>"))
    return with_modules(folder, {"pooling_mode_lasttoken": True})


def embedder(folder, pooling=None, after=("Normalize",)):
    return with_modules(bert(folder, hf.BertModel), pooling, after)


def with_modules(folder, pooling=None, after=("Normalize",)):
    kinds = enumerate(["Transformer", "Pooling", *after])
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in kinds
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    pooling = pooling or {"pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def image_classifier(folder):
    config = hf.ViTConfig(image_size=32, patch_size=8, **SMALL, **names("dog", "cat", "ant"))
    processor = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    return saved(folder, hf.ViTForImageClassification, config, processor)


def detector(folder):
    sizes = {"image_size": [32, 32], "patch_size": 8, "num_detection_tokens": 5}
    config = hf.YolosConfig(**sizes, **SMALL, **names("N/A", "disc", "square"))
    processor = hf.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    return saved(folder, hf.YolosForObjectDetection, config, processor)


def detr_like(folder, family, processor):
    """A detector of that family, on the smallest backbone that it takes."""
    has_levels = family in ("RTDetr", "DeformableDetr")
    stages = {"out_features": ["stage2", "stage3", "stage4"]} if has_levels else {}
    widths = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
    kind = hf.RTDetrResNetConfig if family == "RTDetr" else hf.ResNetConfig
    backbone = kind(layer_type="basic", **widths, **stages)
    sizes = {"d_model": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 2}
    sizes |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "init_std": 0.2}
    if family == "RTDetr":
        sizes |= {"encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3}
        sizes |= {"encoder_hidden_dim": 32, "initializer_range": 0.2}
    if family == "RfDetr":
        small = SMALL | {"image_size": 128, "patch_size": 16, "num_windows": 1}
        backbone = hf.RfDetrDinov2Config(**small, out_features=["stage1"])
        sizes |= {"group_detr": 1}
    config = getattr(hf, f"{family}Config")(
        backbone_config=backbone, **sizes, **names("disc", "square", "ring")
    )
    return saved(folder, getattr(hf, f"{family}ForObjectDetection"), config, processor)


def segmenter(folder, **settings):
    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
    config = hf.SegformerConfig(**sizes, decoder_hidden_size=8, **names("wall", "sky", "tree"))
    processor = hf.SegformerImageProcessor(size={"height": 64, "width": 64}, **settings)
    return saved(folder, hf.SegformerForSemanticSegmentation, config, processor)


def sentences(count):
    random = np.random.default_rng(0)
    return [" ".join(random.choice(WORDS, random.integers(4, 20))) for _ in range(count)]
