"""Which batch sizes a graph really takes. What it declares is not trusted, in either direction."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.core.drift import snr_db
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import Input
from infer_bench.data.collection import some_of
from infer_bench.data.inputs import check_size
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.models import graphs, output_kinds, randomness, signature
from infer_bench.models.names import Names
from infer_bench.models.ort_session import quiet_session

# Rounding alone passes this, also in a quantised graph; samples that mix do not.
_SAME_DB = 30
# Dynamic quantisation takes its scale from the whole batch, so samples do touch each other.
_SAME_DYNAMIC_DB = 10


@dataclass(frozen=True)
class Batching:
    fixed: int | None
    per_item: bool
    outputs: list[np.ndarray]  # from one call at the smallest batch
    note: str | None = None
    why_fixed: str | None = None


def settle(
    model: onnx.ModelProto,
    specs: tuple[Input, ...],
    declared: int | None,
    folder: Path,
    name: str,
    may_open: bool,
) -> Batching:
    """Write the graph into `folder`, with an open batch size where that is shown to work."""
    signature.declare(model.graph, specs, declared)
    session, check = _open(graphs.write(model, folder), name), _BatchCheck(model.graph, specs)
    fixed = declared or _smallest_batch(session, model.graph, specs, name)
    why = None if declared else check.fault(session)
    if declared is None and not why:
        one, three = (_run(session, synthetic_batch(specs, n), name) for n in (1, 3))
        return Batching(None, _has_rows(one, 1) and _has_rows(three, 3), one)
    outputs = _run(session, synthetic_batch(specs, fixed), name)
    del session
    # At a batch of 1, one detection looks like one row for each sample.
    per_item = _has_rows(outputs, fixed) and not (fixed == 1 and check.sizes_vary)
    if all(spec.batch_axis is None for spec in specs):
        why = "its inputs have no batch axis"
    elif not per_item:
        why = why or "its outputs do not have one row for each sample"
    elif may_open:
        why = _open_up(model, check, fixed, folder, outputs)
        if not why:
            opened = f"its fixed batch of {fixed} was opened up, and verified at 1 and 3"
            return Batching(None, True, [output[:1] for output in outputs], opened)
    signature.declare(model.graph, specs, fixed)
    graphs.write(model, folder)
    note = None if declared else f"it declares an open batch size, but works only at {fixed}"
    return Batching(fixed, per_item, outputs, note, why)


def trial(model: onnx.ModelProto, folder: Path, name: str) -> signature.Trial:
    """A test of guessed sizes. The graph is loaded only if one is tried."""
    session = cache(lambda: _open(graphs.write(model, folder), name))

    def runs(specs: tuple[Input, ...], declared: int | None) -> bool:
        loaded = session()
        try:
            check_size(specs, declared or 1, name)
            if declared:
                _run(loaded, synthetic_batch(specs, declared), name)
            else:
                _smallest_batch(loaded, model.graph, specs, name)
        except UsageError:
            return False
        return True

    return runs


def for_own_sizes(found: Batching, name: str) -> Batching:
    """Each item is checked against a call of its own, whose outputs are its own."""
    if (found.fixed or 1) > 1:
        raise UsageError(
            f"{name}: its batch size is fixed at {found.fixed}, so items cannot keep their own "
            "sizes. Export it with an open batch size, or give one shape with --shape"
        )
    why = found.why_fixed or "its outputs do not have one row for each sample"
    return found if found.per_item else replace(found, fixed=1, why_fixed=why)


class _BatchCheck:
    def __init__(self, graph: onnx.GraphProto, specs: tuple[Input, ...]) -> None:
        self.specs = specs
        names = [value.name for value in graph.output]
        random, varying = randomness.unsteady(graph), output_kinds.varying_in_size(graph)
        self.sizes_vary = bool(varying.intersection(names))
        unsteady = random | output_kinds.selected(graph)
        self._steady = [n for n, name in enumerate(names) if name not in unsteady]
        self._is_random = bool(random.intersection(names))
        dynamic = any("DynamicQuantize" in node.op_type for node in graphs.all_nodes(graph))
        self._floor_db = _SAME_DYNAMIC_DB if dynamic else _SAME_DB

    def fault(self, session: Any) -> str | None:
        three = synthetic_batch(self.specs, 3, seed=1)
        try:
            singly = [session.run(None, self._pick(three, [index])) for index in range(3)]
            together = session.run(None, three)
            if not (_has_rows(together, 3) and _has_rows(singly[0], 1)):
                return self._ignores_samples(session, three, together)
        except Exception as error:
            node = re.search(r"running (\w+) node. Name:('.*?')", str(error))
            return f"its {node[1]} {node[2]} fails at other sizes" if node else one_line(error, 160)
        for index, alone in enumerate(singly):
            if not self.same(alone, [output[index : index + 1] for output in together]):
                return "a sample's outputs change with the other samples in its batch"
        return None

    def same(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
        pairs = ((expected[n], actual[n]) for n in self._steady)
        return all(a.shape == b.shape and snr_db(a, b) > self._floor_db for a, b in pairs)

    def _ignores_samples(
        self, session: Any, three: dict[str, np.ndarray], together: list[np.ndarray]
    ) -> str | None:
        """Many exported detectors take a batch, and answer for its first picture only."""

        def matters(order: list[int]) -> bool:
            outputs = session.run(None, self._pick(three, order))
            return not all(map(np.array_equal, together, outputs))

        ignored = not self._is_random and matters([1, 1, 2]) and not matters([0, 0, 0])
        return "it answers for the first sample of a batch only" if ignored else None

    def _pick(self, feed: dict[str, np.ndarray], samples: list[int]) -> dict[str, np.ndarray]:
        return {
            s.name: feed[s.name].take(samples, s.batch_axis)
            if s.batch_axis is not None
            else feed[s.name]
            for s in self.specs
        }


def _smallest_batch(
    session: Any, graph: onnx.GraphProto, specs: tuple[Input, ...], name: str
) -> int:
    """Find where a graph that declares an open batch runs. Its Reshapes may spell that size out."""
    spelt = {int(shape[0]) for _, shape in _reshapes(graph) if 1 < shape[0] <= 64}
    errors = []
    for batch in sorted({1, 2, *spelt}):
        try:
            _run(session, synthetic_batch(specs, batch), name)
            return batch
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def _open_up(
    model: onnx.ModelProto, check: _BatchCheck, fixed: int, folder: Path, expected: list[np.ndarray]
) -> str | None:
    """Open the batch size. If that fails, restore the nodes and return the reason."""
    graph = model.graph
    undo = _free_reshapes(graph, fixed)
    signature.declare(graph, check.specs, None)
    file = graphs.write(model, folder)
    try:
        session = quiet_session(file)
        why = check.fault(session)
        as_before = session.run(None, synthetic_batch(check.specs, fixed))
        if not why:
            three = session.run(None, synthetic_batch(check.specs, 3))
            if not _has_rows(three, 3) or not check.same(expected, as_before):
                why = "its outputs then lose their shape"
    except Exception as error:  # the batch size is baked in somewhere else
        why = one_line(str(error).replace(str(file), "the graph"), 160)
    if why:
        for node, shape_name in undo:
            node.input[1] = shape_name
        del graph.initializer[len(graph.initializer) - len(undo) :]
    return why


def _reshapes(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, np.ndarray]]:
    """The Reshape nodes that give data a constant shape, each with that shape."""
    known, names = graphs.constants(graph), {value.name for value in graph.input}
    from_input = names | graphs.downstream(graph, lambda node: bool(names & set(node.input)))
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] in from_input and node.input[-1] in known:
            shape = numpy_helper.to_array(known[node.input[1]]).copy()
            if shape.size:
                yield node, shape


def _free_reshapes(graph: onnx.GraphProto, batch: int) -> list[tuple[onnx.NodeProto, str]]:
    """Make each Reshape that spells out the batch size take it from its input instead."""
    changed, names = [], Names(graph)
    for node, shape in _reshapes(graph):
        # With `allowzero`, which must go, a 0 means an empty axis.
        if shape[0] == batch and not (any(a.i for a in node.attribute) and 0 in shape):
            shape[0] = 0 if -1 in shape else -1
            changed.append((node, node.input[1]))
            node.input[1] = names.constant(f"{node.output[0]}/open_shape", shape)
            node.ClearField("attribute")
    return changed


def _has_rows(outputs: list[np.ndarray], batch: int) -> bool:
    return all(output.shape[:1] == (batch,) for output in outputs)


def _open(file: Path, name: str) -> Any:
    try:
        return quiet_session(file)
    except Exception as error:
        reason = one_line(str(error).replace(str(file), name), 300)
        raise UsageError(
            f"{name}: ONNX Runtime, which checks every ONNX file, cannot load it ({reason}). "
            "Export it again with standard operators"
        ) from error


def _run(session: Any, feed: dict[str, np.ndarray], name: str) -> list[np.ndarray]:
    try:
        outputs = session.run(None, feed)
    except Exception as error:
        shapes = some_of([f"{key} {'x'.join(map(str, v.shape))}" for key, v in feed.items()])
        raise UsageError(
            f"{name} does not run on inputs of {shapes} ({one_line(error, 300)}). Check --shape"
        ) from error
    for output, described in zip(outputs, session.get_outputs(), strict=True):
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            raise UsageError(
                f"{name}: output '{described.name}' is a {described.type}, and only tensors of "
                "numbers can be compared. Export it with such outputs"
            )
    return outputs
