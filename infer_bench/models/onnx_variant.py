"""Worker tasks that take in another ONNX graph of a model, with the original's names and types."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from infer_bench.core import ports
from infer_bench.core.manifest import GRAPH_FILE, OPEN, Manifest, Port
from infer_bench.models import batching, graphs, names, onnx_file, randomness, signature
from infer_bench.models.stored_form import stored_form
from infer_bench.models.variant_ports import variant_manifest


def import_variant(
    file: Path, original: Manifest, wanted: Sequence[Port], folder: Path
) -> Manifest:
    model = onnx_file.read_clean(file)
    graph, form = model.graph, stored_form(model.graph)
    onnx_file.tidy(model)
    expected = ports.input_ports(original.inputs)
    takes = ports.pair("input", expected, [*map(_declared, signature.real_inputs(graph))])
    ports.check_open_sizes(original.inputs, takes.ports)
    _adapt(graph, expected, takes.ports, are_inputs=True)
    declared = ports.declared_batch(original.inputs, takes.ports)
    if all(spec.batch_axis is None for spec in original.inputs):
        declared = original.fixed_batch
    found = batching.settle(model, original.inputs, declared, folder, "the file", may_open=True)
    results = zip(graph.output, found.outputs, strict=True)
    given = [Port(value.name, array.dtype.name, array.shape) for value, array in results]
    gives = ports.pair("output", wanted, given)
    _adapt(graph, wanted, gives.ports, are_inputs=False)
    by_name = {value.name: value for value in graph.output}
    ordered = [by_name[port.name] for port in wanted]
    graph.ClearField("output")
    graph.output.extend(ordered)
    graphs.write(model, folder)
    notes = [*takes.notes, *gives.notes, *filter(None, [found.note])]
    manifest = variant_manifest(original, form, found.fixed, notes)
    return replace(
        manifest,
        parameters=sum(math.prod(t.dims) for t in graphs.all_constants(graph).values()),
        macs=onnx_file.count_macs(folder / GRAPH_FILE, original.inputs, found.fixed or 1),
        why_fixed=found.why_fixed or manifest.why_fixed,
        training_mode=randomness.in_training_mode(graph),
    )


def _declared(value: onnx.ValueInfoProto) -> Port:
    sizes = signature.declared_sizes(value, "the file")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    shape = None if sizes is None else tuple(s if isinstance(s, int) else OPEN for s in sizes)
    return Port(value.name, dtype.name, shape)


def _adapt(
    graph: onnx.GraphProto, wanted: Sequence[Port], own: Sequence[Port], are_inputs: bool
) -> None:
    """Give each of `own` its partner's name, and a Cast where their types differ."""
    fresh, pairs = names.Names(graph), list(zip(wanted, own, strict=True))
    clashes = {port.name for port in wanted} & (fresh.taken - {port.name for port in own})
    fresh.taken.update(port.name for port in wanted)
    changes = {name: fresh.new(name) for name in sorted(clashes)}
    for port, partner in pairs:
        same_type = port.dtype == partner.dtype
        changes[partner.name] = port.name if same_type else fresh.new(f"{port.name}/own_type")
    names.rename(graph, changes)
    for port, partner in pairs:
        if port.dtype == partner.dtype:
            continue
        inner = changes[partner.name]
        source, target = (port.name, inner) if are_inputs else (inner, port.name)
        to = _element_type(partner if are_inputs else port)
        cast = onnx.helper.make_node("Cast", [source], [target], fresh.new(f"{target}/cast"), to=to)
        graph.node.insert(0 if are_inputs else len(graph.node), cast)
        for value in graph.input if are_inputs else graph.output:
            if value.name == inner:
                value.name, value.type.tensor_type.elem_type = port.name, _element_type(port)


def _element_type(port: Port) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
