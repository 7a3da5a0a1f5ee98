"""A Hugging Face model as a network that takes tensors in order, and gives only its answer."""

import contextlib
import copy
import functools
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from infer_bench.config.source import Shapes, keeps_sizes
from infer_bench.core.errors import InferBenchError, UsageError, one_line
from infer_bench.core.manifest import Preprocess
from infer_bench.core.task import TaskKind
from infer_bench.data.classes import names_in_id2label
from infer_bench.data.collection import some_of
from infer_bench.models import hf_detectors, hf_files, hf_pictures, hf_pooling, hf_texts
from infer_bench.models.networks import EMBEDDING, Network, check_runs, with_numbers, with_open_axes
from infer_bench.standalone.text_runner.text_input import POOLING_MASK

# A model's outputs, by the ending of its class's name.
_OUTPUTS = {
    r"ForImageClassification(WithTeacher)?|ForSequenceClassification": ("logits",),
    r"ForSemanticSegmentation": ("logits",),
    r"ForObjectDetection": ("logits", "pred_boxes"),
    r"(?<!LMHead)Model|ForMaskedLM": EMBEDDING,
}
_PROBLEMS = {"regression": TaskKind.REGRESSION, "multi_label_classification": TaskKind.MULTI_LABEL}
_LOCAL_DATA = {"trust_remote_code": False, "local_files_only": True}


def build(files: hf_files.Files, name: str, shapes: Shapes) -> Network:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = hf_files.read_config(files.folder, name)
    kind, outputs = _class_of(config, name, (files.folder / hf_pooling.MODULES_FILE).is_file())
    with _loading(name, "weights"):
        model = _model(kind, files.folder, name, embeds=outputs == EMBEDDING)
    network = Network(model, {}, files.weights, preprocess_assumed=False, output_names=outputs)
    if "auto_map" in config:
        network.notes += (f"the code in its repository is not run; {kind.__name__} stands for it",)
    if model.main_input_name == hf_pictures.INPUT:
        network = with_open_axes(_of_pictures(network, files.folder, name, shapes), shapes)
    elif model.main_input_name == "input_ids":
        network = _of_texts(network, files.folder, name, shapes)
    else:
        raise _another_task(name, kind.__name__)
    check_runs(network, name)
    if problem := _PROBLEMS.get(config.get("problem_type", "")) if outputs == ("logits",) else None:
        network.stated["problem"] = problem
    return replace(network, labels=_labels(model.config) if "logits" in outputs else ())


def _class_of(config: dict[str, Any], name: str, has_modules: bool) -> tuple[Any, tuple[str, ...]]:
    stated = str((config.get("architectures") or ["model with no `architectures`"])[0])
    known = config.get("model_type") in transformers.CONFIG_MAPPING
    if "auto_map" in config and not (known and hasattr(transformers, stated)):
        raise hf_files.remote_code(name)
    if not known:
        raise UsageError(
            f"{name}: transformers {transformers.__version__} does not know the model type "
            f"'{config.get('model_type')}'. Upgrade it: pip install -U transformers"
        )
    outputs = next((o for end, o in _OUTPUTS.items() if re.search(f"({end})$", stated)), None)
    if has_modules and stated.endswith(("ForCausalLM", "LMHeadModel")):  # as Qwen3-Embedding is
        outputs = EMBEDDING
    two_towers = "text_config" in config and "vision_config" in config
    if outputs == EMBEDDING and not two_towers and not config.get("is_encoder_decoder"):
        return transformers.AutoModel, outputs
    if not outputs or outputs == EMBEDDING or not hasattr(transformers, stated):
        raise _another_task(name, stated)
    return getattr(transformers, stated), outputs


def _another_task(name: str, kind: str) -> UsageError:
    return UsageError(
        f"{name} is a {kind}, and hf: takes image classifiers, detectors, semantic segmenters, "
        "text classifiers and embedders. Load it in a function of your own, and give that as "
        "--model file.py:function"
    )


@contextlib.contextmanager
def _loading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except InferBenchError:
        raise
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{name}: its weights file is damaged, or holds pickled code, which is never run. "
            "Save the model again with save_pretrained, which writes safetensors"
        ) from error
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise hf_files.remote_code(name) from error
        raise UsageError(
            f"{name}: its {what} cannot be loaded ({one_line(error, 200)}). "
            f"Save the {what} into the model's folder, with save_pretrained"
        ) from error


def _model(kind: Any, folder: Path, name: str, embeds: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL_DATA)
    config._attn_implementation = None  # the default: for flash attention, a kernel may be fetched
    model, report = kind.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        output_loading_info=True,
        **_LOCAL_DATA,
    )
    missing = sorted(report["missing_keys"])
    if embeds and any(key.startswith("pooler.") for key in missing):
        model.pooler = None  # as in a masked language model
        missing = [key for key in missing if not key.startswith("pooler.")]
    if missing:
        raise UsageError(
            f"{name}: its file lacks weights ({some_of(missing, 3)}), which would be random. "
            "Give the model as it was saved after training"
        )
    model.config.return_dict, model.config.use_cache = True, False
    return model.eval()


def _labels(config: Any) -> tuple[str, ...]:
    return names_in_id2label(config.id2label, config.num_labels)


def _of_pictures(network: Network, folder: Path, name: str, shapes: Shapes) -> Network:
    model, outputs = network.module, network.output_names
    detects = "pred_boxes" in outputs
    heeds_mask = functools.cache(lambda shape: detects and hf_detectors.heeds_mask(model, shape))
    with _loading(name, "image processor"):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **_LOCAL_DATA)
        pictures = hf_pictures.from_processor(
            processor, with_numbers(shapes), keeps_sizes(shapes), heeds_mask
        )
    notes = (*network.notes, *pictures.notes)
    if pictures.preprocess.resize == hf_pictures.PADDED and heeds_mask(pictures.shape):
        twins = (model, _with_plain_attention(model))
        module, to_export = (_masking_module(each, pictures.preprocess) for each in twins)
        notes += hf_detectors.padding_notes(processor)
    else:
        graph, inputs = _graph_of([hf_pictures.INPUT])
        result = _call(inputs)
        if outputs != EMBEDDING:
            answer = tuple(getattr(result, output) for output in outputs)
        elif getattr(model, "pooler", True) is None:
            answer = (result.last_hidden_state[:, 0],)
            notes += ("its embedding is that of its first token",)
        else:
            answer = (result.pooler_output.flatten(1),)
            notes += ("its embedding is its pooler_output",)
        module, to_export = _module(graph, {"model": model}, answer), None
    return replace(
        network,
        module=module,
        to_export=to_export,
        examples={hf_pictures.INPUT: torch.randn(2, *pictures.shape)},
        preprocess=pictures.preprocess,
        preprocess_assumed=pictures.assumed,
        head=hf_detectors.head(processor) if detects else None,
        notes=notes,
        stated={"reduces_labels": True} if hf_pictures.reduces_labels(processor) else {},
    )


def _masking_module(model: Any, preprocess: Preprocess) -> Any:
    """A detector that finds its own pixel_mask, and gives boxes in shares of the padded input."""
    graph, inputs = _graph_of([hf_pictures.INPUT])
    mask, shares = hf_detectors.unpadded_part(inputs[hf_pictures.INPUT], preprocess)
    result = _call(inputs | {hf_pictures.MASK: mask})
    return _module(graph, {"model": model}, (result.logits, result.pred_boxes * shares))


def _of_texts(network: Network, folder: Path, name: str, shapes: Shapes) -> Network:
    model, pooling = network.module, None
    if network.output_names == EMBEDDING:
        with _loading(name, "pooling"):
            pooling = hf_pooling.read_pooling(folder, name)
    with _loading(name, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL_DATA)
        tokens = hf_texts.from_tokenizer(tokenizer, model, folder, shapes, name)
    examples, notes, stated = tokens.examples, network.notes, dict[str, Any](pad_id=tokens.pad_id)
    if pooling:
        stated |= {"prompts": pooling.prompts, "similarity": pooling.similarity}
        notes += pooling.notes
        if pooling.prompts and not pooling.includes_prompt:
            examples = examples | {POOLING_MASK: examples["attention_mask"].clone()}
    network = replace(
        network,
        module=_text_module(model, [*examples], pooling),
        to_export=_text_module(_with_plain_attention(model), [*examples], pooling),
        examples=examples,
        notes=notes,
        stated=stated,
        shapes_to_try=[dict.fromkeys(examples, (length,)) for length in tokens.lengths],
        open_axes={name: [1] for name in examples} if tokens.lengths else {},
    )
    return hf_texts.with_tokenizer(network, tokens)


def _with_plain_attention(model: Any) -> Any:
    """PyTorch's fused attention is exported with guards against NaN, which slow every engine."""
    twin = copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})
    twin.config._attn_implementation = "eager"
    return twin


def _text_module(model: Any, names: Sequence[str], pooling: hf_pooling.Pooling | None) -> Any:
    (graph, inputs), layers = _graph_of(names), {"model": model}
    result = _call(inputs)
    if not pooling:
        return _module(graph, layers, (result.logits,))
    vectors, mask = result.last_hidden_state, inputs.get(POOLING_MASK, inputs["attention_mask"])
    parts = [hf_pooling.pool(mode, vectors, mask) for mode in pooling.modes]
    answer = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    for number, layer in enumerate(pooling.steps):
        if layer is None:
            answer = torch.nn.functional.normalize(answer)
        else:
            layers[f"dense{number}"] = layer
            answer = answer.tracer.create_proxy("call_module", f"dense{number}", (answer,), {})
    return _module(graph, layers, (answer[:, : pooling.width] if pooling.width else answer,))


def _graph_of(names: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """A graph and its inputs. What is done to these is recorded.

    The module that it becomes is of PyTorch's own class, so a deployed copy needs none of ours.
    """
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    return graph, {name: tracer.create_proxy("placeholder", name, (), {}) for name in names}


def _call(inputs: dict[str, Any]) -> Any:
    """The result of the layer named `model`, in the graph that `inputs` belong to."""
    own = {name: each for name, each in inputs.items() if name != POOLING_MASK}
    return next(iter(own.values())).tracer.create_proxy("call_module", "model", (), own)


def _module(graph: Any, layers: dict[str, Any], outputs: Sequence[Any]) -> Any:
    nodes = tuple(output.node for output in outputs)
    graph.output(nodes if len(nodes) > 1 else nodes[0])
    return torch.fx.GraphModule(layers, graph).eval()
