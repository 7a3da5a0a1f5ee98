"""A graph as TensorRT 8 reads it: at an earlier opset, with FP32 scales in its Q/DQ nodes.

That parser ignores the attributes that it does not know, and takes a scale's bytes for FP32, so a
later graph could build and be wrong. ONNX's own converter cannot lower most exported graphs.
"""

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, numpy_helper

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.models import graphs, recipes
from infer_bench.models.names import Names
from infer_bench.quantize.expansions import EXPANSIONS, Expansion

_IR_VERSION = 8


def lowered(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Change `model` in place. If it gains nothing from `opset`, it gets the oldest one."""
    _widen_scales(model)
    present, oldest = graphs.opset(model), recipes.OLD_OPSETS[0]
    if present <= oldest:
        return model
    nodes = [node for node in graphs.all_nodes(model.graph) if node.domain in graphs.ONNX_DOMAINS]
    later = {node.op_type for node in nodes if not _schema(node, oldest)}
    if later <= {"Gelu", "Mish"} and not any(_has_later_attributes(n) for n in nodes):
        opset = oldest
    opset = min(opset, present)
    # TensorRT 8.5 lacks LayerNormalization, and needs this opset only for what cannot be expanded.
    expand = {"LayerNormalization"} if later - EXPANSIONS.keys() else set()
    _Lowering(model, opset, expand).rewrite(model.graph)
    graphs.remove_where(model.opset_import, lambda each: each.domain in graphs.ONNX_DOMAINS)
    model.opset_import.insert(0, helper.make_opsetid("", opset))
    model.ir_version = min(model.ir_version, _IR_VERSION)
    graphs.drop_unread(model.graph)
    if not graphs.is_large(model):
        try:
            onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            raise Unsupported(f"it has no form at opset {opset}: {one_line(error, 200)}") from error
    return model


def _widen_scales(model: onnx.ModelProto) -> None:
    """With its scales, all of an FP16 graph becomes FP32. TensorRT's FP16 flag narrows it again."""
    constants = graphs.all_constants(model.graph)
    scales = (n.input[1] for n in graphs.all_nodes(model.graph) if n.op_type in graphs.ROUNDING)
    if not any(s in constants and constants[s].data_type == TensorProto.FLOAT16 for s in scales):
        return
    ends = (*model.graph.input, *model.graph.output)
    if any(value.type.tensor_type.elem_type == TensorProto.FLOAT16 for value in ends):
        raise Unsupported("its scales cannot be made FP32, since it takes or gives FP16")
    for body in graphs.all_graphs(model.graph):
        attributes = [each for node in body.node for each in node.attribute]
        for tensor in (*body.initializer, *(each.t for each in attributes)):
            if tensor.data_type == TensorProto.FLOAT16:
                graphs.assign(tensor, numpy_helper.to_array(tensor).astype(np.float32))
        for value in (*body.input, *body.output, *body.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for each in attributes:
            if each.name in ("to", "dtype") and each.i == TensorProto.FLOAT16:
                each.i = TensorProto.FLOAT


def _schema(node: onnx.NodeProto, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(node.op_type, opset)
    except defs.SchemaError:
        return None


def _has_later_attributes(node: onnx.NodeProto) -> bool:
    """Whether the node has an attribute of opset 16 that changes what it computes."""
    reduces = any(each.name == "reduction" and each.s != b"none" for each in node.attribute)
    return node.op_type == "RoiAlign" or (node.op_type.startswith("Scatter") and reduces)


class _Lowering:
    def __init__(self, model: onnx.ModelProto, opset: int, expand: set[str]) -> None:
        self._present, self._opset, self._expand = graphs.opset(model), opset, expand
        self._names, self._constants = Names(model.graph), graphs.all_constants(model.graph)
        declared = graphs.without_weights(model)
        graphs.declare_as_inputs(declared.graph, model.graph.initializer)
        self._tensors = graphs.declared_types(onnx.shape_inference.infer_shapes(declared).graph)

    def rewrite(self, graph: onnx.GraphProto) -> None:
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for body in graphs.subgraphs(node):
                self.rewrite(body)
            nodes += self._lowered(node) if node.domain in graphs.ONNX_DOMAINS else [node]
        graphs.set_nodes(graph, nodes)

    def _lowered(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        now, then = _schema(node, self._present), _schema(node, self._opset)
        if not now:  # a plug-in's
            return [node]
        sliced = node.op_type == "Shape" and (graphs.setting(node, "start") or _has(node, "end"))
        if not then or node.op_type in self._expand or sliced:
            if node.op_type not in EXPANSIONS or any(node.output[1:]):
                raise self._refusal(node, "it has no such operator")
            known = self._tensors.get(node.input[0])
            kind = known.elem_type if known else None
            dtype = helper.tensor_dtype_to_np_dtype(kind or TensorProto.FLOAT)
            expansion = Expansion(node, self._names, dtype, known)
            EXPANSIONS[node.op_type](expansion)
            return expansion.finished()
        if now.since_version != then.since_version:
            self._adapt(node, then)
            self._drop_defaults(node, now, then)
        return [node]

    def _adapt(self, node: onnx.NodeProto, then: defs.OpSchema) -> None:
        if node.op_type.startswith("Reduce") and "axes" in then.attributes and any(node.input[1:]):
            if node.input[1] not in self._constants:
                raise self._refusal(node, "its axes must be constant")
            if axes := numpy_helper.to_array(self._constants[node.input[1]]).ravel().tolist():
                node.attribute.append(helper.make_attribute("axes", axes))
                _remove(node, "noop_with_empty_axes")
            del node.input[1:]
        elif node.op_type == "Split" and _has(node, "num_outputs"):
            known, parts = self._tensors.get(node.input[0]), len(node.output)
            dims = known.shape.dim if known else []
            size = dims[graphs.setting(node, "axis")].dim_value if dims else 0
            if size % parts:  # the last part is the smaller one
                each = -(-size // parts)
                sizes = np.array([each] * (parts - 1) + [size - each * (parts - 1)], np.int64)
                node.input[1:] = [self._names.constant(f"{node.name}_sizes", sizes)]
            _remove(node, "num_outputs")
        elif node.op_type == "Reshape" and "allowzero" not in then.attributes:
            shape = self._constants.get(node.input[1])
            if shape is None or numpy_helper.to_array(shape).all():  # only empty tensors differ
                _remove(node, "allowzero")
        elif node.op_type == "GridSample":
            for mode in (each for each in node.attribute if each.name == "mode"):
                mode.s = {b"linear": b"bilinear", b"cubic": b"bicubic"}.get(mode.s, mode.s)
        elif node.op_type == "RoiAlign" and self._opset < 16:
            raise self._refusal(node, "it places its boxes otherwise")
        elif node.op_type == "AveragePool" and "dilations" not in then.attributes:
            steps = {n for each in node.attribute if each.name == "dilations" for n in each.ints}
            if steps == {1}:
                _remove(node, "dilations")

    def _drop_defaults(self, node: onnx.NodeProto, now: defs.OpSchema, then: defs.OpSchema) -> None:
        for each in [each for each in node.attribute if each.name not in then.attributes]:
            default = now.attributes[each.name].default_value
            value = helper.get_attribute_value
            if not default.name or value(each) != value(default):
                raise self._refusal(node, f"it has no attribute '{each.name}'")
            _remove(node, each.name)
        if any(node.input[then.max_input :]):
            raise self._refusal(node, f"it takes only {then.max_input} inputs")
        del node.input[then.max_input :]

    def _refusal(self, node: onnx.NodeProto, why: str) -> Unsupported:
        where = f"node '{node.name}' ({node.op_type})"
        return Unsupported(f"{where} has no form at opset {self._opset}, where {why}")


def _has(node: onnx.NodeProto, attribute: str) -> bool:
    return any(each.name == attribute for each in node.attribute)


def _remove(node: onnx.NodeProto, attribute: str) -> None:
    graphs.remove_where(node.attribute, lambda each: each.name == attribute)
