"""Run a graph node by node, so that a value can be changed and only what follows run again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.data.inputs import Sample
from infer_bench.models import graphs
from infer_bench.models.ort_session import plain_session, session_options

Values = dict[str, Any]
Changes = Mapping[str, Callable[[np.ndarray], np.ndarray]]  # by tensor


class Stepper:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        known = {*self.weights, *(v.name for v in graph.input), *graphs.made(graph)}
        self._nodes = list(graph.node)
        reads = map(graphs.reads, self._nodes)
        self._reads = [[name for name in dict.fromkeys(each) if name in known] for each in reads]
        self._sessions: dict[int, Any] = {}

    def run(self, feed: Sample) -> Values:
        """Every tensor of one call. Call it before `rerun`, which may then go on in threads."""
        values = {**self.weights, **feed}
        for position in range(len(self._nodes)):
            values |= self._step(position, values)
        return values

    def rerun(self, values: Values, changes: Changes) -> Values:
        """What `run` gave, with each tensor in `changes` passed through its function."""
        values, changed = dict(values), set(changes)
        for name in changed - graphs.made(self._model.graph):
            values[name] = changes[name](values[name])
        for position, node in enumerate(self._nodes):
            if not changed.isdisjoint(self._reads[position]):
                values |= self._step(position, values)
                changed.update(filter(None, node.output))
            for name in changes.keys() & node.output:
                values[name] = changes[name](values[name])
        return values

    def run_together(self, runs: Sequence[Values]) -> Iterator[onnx.NodeProto]:
        """Yield each node once every run holds its outputs, which the caller may then change.

        A run starts with the weights and one call's inputs, and loses what no later node reads.
        """
        last = {name: position for position, names in enumerate(self._reads) for name in names}
        for position, node in enumerate(self._nodes):
            for values in runs:
                values |= self._step(position, values)
            yield node
            for name in (name for name in self._reads[position] if last[name] == position):
                for values in runs:
                    del values[name]

    def outputs(self, values: Values) -> list[np.ndarray]:
        return [values[output.name] for output in self._model.graph.output]

    def _step(self, position: int, values: Values) -> Values:
        node = self._nodes[position]
        feed = {name: values[name] for name in self._reads[position]}
        if not all(isinstance(value, np.ndarray) for value in feed.values()):
            raise Unsupported(f"its node '{node.name}' reads a sequence or a map")
        try:
            if position not in self._sessions:
                self._sessions[position] = self._open(node, feed)
            results = self._sessions[position].run(None, feed)
        except Exception as error:  # ONNX Runtime's errors have no common class
            reason = one_line(error, 200)
            raise Unsupported(f"its node '{node.name}' cannot be run alone ({reason})") from error
        return dict(zip(filter(None, node.output), results, strict=True))

    def _open(self, node: onnx.NodeProto, feed: Values) -> Any:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
            for name, value in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        alone = helper.make_model(
            helper.make_graph([node], "step", inputs, outputs),
            ir_version=self._model.ir_version,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        options = session_options("off", threads=1)
        options.enable_cpu_mem_arena = False  # each of the many sessions would keep its own
        return plain_session(alone.SerializeToString(), options)
