"""Worker tasks that take in an ONNX graph, from any exporter, and write its manifest."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from infer_bench.config.source import Shapes, Survey
from infer_bench.core.errors import Unsupported, UsageError
from infer_bench.core.manifest import GRAPH_FILE, Input, Manifest, Output, Preprocess
from infer_bench.core.precision import Precision
from infer_bench.core.serialization import digest, file_hash
from infer_bench.data.arrays import array_shapes
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.models import (
    batching,
    graphs,
    makers,
    metadata,
    open_sizes,
    ort_profile,
    output_kinds,
    randomness,
    signature,
    value_dependence,
)
from infer_bench.models.makers import scikit_learn
from infer_bench.models.names import name_nodes
from infer_bench.models.stored_form import stored_form

_OLDEST_OPSET = 7  # that ONNX Runtime runs


def survey(file: Path, arrays: Path | None) -> Survey:
    """The quick look that finds a bad file before any long work."""
    model = graphs.read_structure(file)
    weights = sorted({target for _, target in graphs.external_weights(model, file)})
    hashes = [file_hash(each) for each in (file, *weights)]
    if metadata.shorten_paths(model):  # so that a cached copy which still has them is not used
        hashes.append("short paths")
    hints, differ = array_shapes(arrays) if arrays else [], False
    with contextlib.suppress(UsageError):  # `adopt` names the fault
        differ = bool(metadata.read(model).own_shapes)
        differ |= len({signature.read_inputs(model.graph, {}, h, "")[0] for h in hints}) > 1
    return Survey(
        hash=digest(hashes),
        input_names=tuple(value.name for value in signature.real_inputs(model.graph)),
        hints=hints,
        form=stored_form(model.graph),
        keeps_sizes=differ,
    )


def import_file(
    file: Path, name: str, shapes: Shapes, hints: Sequence[Shapes], folder: Path
) -> Manifest:
    return adopt(read_clean(file), name, shapes, hints, folder)


def read_clean(file: Path) -> onnx.ModelProto:
    """Read a graph, and undo its exporter's habits that would keep it from other sizes."""
    model = graphs.read(file)
    graphs.sort_nodes(model.graph)
    if graphs.opset(model) < _OLDEST_OPSET:
        try:
            model = graphs.raise_opset(model, 13)
        except Unsupported:  # ONNX Runtime has some older operators too, and names what it lacks
            model = graphs.read(file)
            graphs.sort_nodes(model.graph)
    metadata.shorten_paths(model)
    scikit_learn.to_scores(model, str(file))
    if not any(each.domain in graphs.ONNX_DOMAINS for each in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("", 13))
    # The sizes that the exporter noted down may not hold at another batch or shape.
    model.graph.ClearField("value_info")
    for output in model.graph.output:
        for size in output.type.tensor_type.shape.dim:
            size.Clear()
    return model


def tidy(model: onnx.ModelProto) -> None:
    model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs too
    if graphs.opset(model) <= 22:
        model.ir_version = min(model.ir_version, 10)  # so that older runtimes read the file
    graphs.sort_nodes(model.graph)
    name_nodes(model.graph)


def adopt(
    model: onnx.ModelProto,
    name: str,
    shapes: Shapes,
    hints: Sequence[Shapes],
    folder: Path,
    may_open: bool = True,
) -> Manifest:
    graph, stated = model.graph, makers.describe(model)
    tokenizer = metadata.move_tokenizer(model, folder)
    tidy(model)
    usual, *others = stated.own_shapes or hints or [stated.usual_shapes]
    trial = batching.trial(model, folder, name)
    inputs, declared = signature.read_inputs(graph, shapes, usual, name, trial)
    if shapes:
        _check_stride(inputs[0], stated.stride, name)
    found, form = (
        batching.settle(model, inputs, declared, folder, name, may_open),
        stored_form(graph),
    )
    outputs = output_kinds.describe(
        model, found.outputs, found.per_item, any(spec.image_layout for spec in inputs)
    )
    outputs = output_kinds.as_stated(outputs, stated.problem)
    preprocess = stated.preprocess or _usual_preprocess(inputs, outputs)
    if resized := open_sizes.at_other_sizes(graph, inputs, others):
        found = batching.for_own_sizes(found, name)
        rounds, file = form.precision != Precision.FP32, folder / GRAPH_FILE
        examined = open_sizes.examine(file, inputs, resized, stated.pad_id, rounds, name)
        inputs, outputs = examined.inputs, output_kinds.with_sizes(outputs, examined.size_names)
        preprocess = preprocess and replace(preprocess, resize="stretch")
    elif tokenizer and stated.own_shapes:  # its tokenizer does not pad
        inputs = (replace(inputs[0], pad_value=stated.pad_id), *inputs[1:])
    notes = [*stated.notes, *filter(None, [found.note])]
    image = next((spec for spec in inputs if spec.image_layout), None)
    white = stated.white if preprocess and image and image.dtype != "uint8" else None
    if white:
        # Keras, where this is the custom, loads pictures whole.
        preprocess = Preprocess("stretch", scale=white, mean=(0,), std=(1,))
        notes.append(f"its graph normalises pictures, so it gets pixels of 0 to {white:g}")
    drawn = ", ".join(f"'{o.name}'" for o in outputs if o.kind == "random")
    training = randomness.in_training_mode(graph) if drawn else None
    if training:
        notes.append(
            f"it is in training mode ({training}), so the reference does not give one answer for "
            "each input, and no accuracy is measured. Call model.eval() before the export, and "
            "pass training=self.training to functions such as F.dropout"
        )
    elif drawn:
        notes.append(
            f"the graph draws random numbers ({randomness.drawing(graph)}), so the reference "
            f"differs from itself, and {drawn} is checked only for NaN. To check it, export the "
            "model with the noise as an input"
        )
    inner = (each for node in graph.node for each in list(graphs.nested(node))[1:])
    if any(node.op_type in graphs.MULTIPLYING for node in inner):
        notes.append("INT8 leaves the layers inside its branches and loops in float")
    if stated.int8:
        kept = ", and some layers in float" if stated.int8.in_float else ""
        notes.append(f"rescued: its INT8 graphs have {stated.int8}{kept}")
    manifest = Manifest(
        inputs=inputs,
        outputs=outputs,
        parameters=sum(math.prod(tensor.dims) for tensor in graphs.all_constants(graph).values()),
        macs=count_macs(folder / GRAPH_FILE, inputs, found.fixed or 1),
        weights=stated.weights,
        preprocess=preprocess,
        preprocess_assumed=stated.preprocess_assumed,
        labels=stated.labels,
        head=stated.head,
        rescued=stated.int8 is not None,
        fixed_batch=found.fixed,
        why_fixed=found.why_fixed,
        per_item=found.per_item,
        batch_alters_outputs=_batch_alters_outputs(graph, inputs, outputs),
        notes=tuple(notes),
        training_mode=training,
        tokenizer=tokenizer,
        value_dependent=value_dependence.operators(graph),
        is_text_transformer=_takes_tokens(inputs) and graphs.is_transformer(graph),
        problem=stated.problem,
        prompts=stated.prompts,
        similarity=stated.similarity,
        reduces_labels=stated.reduces_labels,
        preprocess_given=("mean", "scale", "std") if white else (),
        box_rules=stated.box_rules,
        unread_answers=stated.unread_answers,
    )
    return manifest.with_form(form)


def _check_stride(spec: Input, stride: int, name: str) -> None:
    if spec.image_layout == "chw" and any(side % stride for side in spec.shape[1:]):
        sides = "x".join(str(-(-side // stride) * stride) for side in spec.shape[1:])
        raise UsageError(f"{name} takes sides that are multiples of {stride}. Give --size {sides}")


def _takes_tokens(inputs: tuple[Input, ...]) -> bool:
    return all(spec.dtype in ("int32", "int64") or signature.is_mask(spec) for spec in inputs)


def count_macs(file: Path, inputs: tuple[Input, ...], batch: int) -> int:
    kernels = ort_profile.run_plain(file, synthetic_batch(inputs, batch))
    return round(sum(kernel.work.macs for kernel in kernels) / batch)


def _batch_alters_outputs(
    graph: onnx.GraphProto, inputs: tuple[Input, ...], outputs: tuple[Output, ...]
) -> bool:
    return (
        any(spec.batch_axis is None for spec in inputs)  # a batch takes its first item's value
        or any(output.kind in ("selection", "random") for output in outputs)  # padded to fit
        or any("DynamicQuantize" in node.op_type for node in graphs.all_nodes(graph))  # one scale
    )


def _usual_preprocess(inputs: tuple[Input, ...], outputs: tuple[Output, ...]) -> Preprocess | None:
    image = next((spec for spec in inputs if spec.image_layout), None)
    if not image:
        return None
    classifier = not image.is_grey and len(outputs) == 1 and outputs[0].width
    if classifier and np.dtype(image.dtype).kind == "f":
        return Preprocess()
    scale = 255 if image.dtype == "uint8" else 1
    return Preprocess("crop" if classifier else "stretch", scale=scale, mean=(0,), std=(1,))
