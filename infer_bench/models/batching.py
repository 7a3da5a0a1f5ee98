"""Which batch sizes a graph really takes. What it declares is not trusted, in either direction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.analysis.drift import snr_db
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.engines.ort import plain_session
from infer_bench.errors import UsageError, one_line
from infer_bench.models import graphs, signature
from infer_bench.models.manifest import Input

# Rounding alone passes this, also in a quantised graph; samples that mix do not.
_SAME_DB = 40


@dataclass(frozen=True)
class Batching:
    fixed: int | None
    per_item: bool
    outputs: list[np.ndarray]  # of one call at the smallest batch
    note: str | None = None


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
    session = _open(graphs.write(model, folder), name)
    if declared is None:
        found = _as_declared_open(session, specs, name)
        if found.fixed:
            signature.declare(model.graph, specs, found.fixed)
            graphs.write(model, folder)
        return found
    feed = synthetic_batch(specs, declared)
    outputs = _run(session, feed, name)
    del session
    per_item = _has_rows(outputs, declared) and any(s.batch_axis is not None for s in specs)
    if per_item and may_open and _opens_up(model, specs, declared, folder, outputs):
        note = f"its fixed batch of {declared} was opened up, and verified at 1 and 3"
        return Batching(None, True, [output[:1] for output in outputs], note)
    return Batching(declared, per_item, outputs)


def _as_declared_open(session: Any, specs: tuple[Input, ...], name: str) -> Batching:
    results, first_error = {}, None
    for batch in (1, 3, 2):
        try:
            results[batch] = _run(session, synthetic_batch(specs, batch), name)
        except UsageError as error:
            first_error = first_error or error
        if 1 in results and 3 in results:
            per_item = _has_rows(results[1], 1) and _has_rows(results[3], 3)
            return Batching(None, per_item, results[1])
    if not results:
        assert first_error
        raise first_error
    batch = min(results)
    note = f"it declares an open batch size, but runs only at {batch}"
    return Batching(batch, _has_rows(results[batch], batch), results[batch], note)


def _opens_up(
    model: onnx.ModelProto,
    specs: tuple[Input, ...],
    declared: int,
    folder: Path,
    expected: list[np.ndarray],
) -> bool:
    graph = model.graph
    undo = _free_reshapes(graph, declared)
    signature.declare(graph, specs, None)
    try:
        session = plain_session(graphs.write(model, folder))
        three = synthetic_batch(specs, 3, seed=1)
        singly = [session.run(None, _one_of(three, specs, index)) for index in range(3)]
        stacked = [np.concatenate(rows) for rows in zip(*singly, strict=True)]
        as_before = session.run(None, synthetic_batch(specs, declared))
        if _same(expected, as_before) and _same(stacked, session.run(None, three)):
            return True
    except Exception:  # the batch size is baked in somewhere else
        pass
    for node, shape_name in undo:
        node.input[1] = shape_name
    del graph.initializer[len(graph.initializer) - len(undo) :]
    signature.declare(graph, specs, declared)
    graphs.write(model, folder)
    return False


def _free_reshapes(graph: onnx.GraphProto, batch: int) -> list[tuple[onnx.NodeProto, str]]:
    """Make each Reshape that spells out the batch size take it from its input instead."""
    known, changed = graphs.constants(graph), []
    names = {value.name for value in graph.input}
    from_input = names | graphs.downstream(graph, lambda node: bool(names & set(node.input)))
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] in from_input and node.input[-1] in known:
            shape = numpy_helper.to_array(known[node.input[1]]).copy()
            if shape.size and shape[0] == batch:
                shape[0] = 0 if -1 in shape else -1
                changed.append((node, node.input[1]))
                node.input[1] = f"{node.output[0]}/open_shape"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
                for attribute in node.attribute:  # `allowzero`, which would make 0 mean empty
                    attribute.i = attribute.i if 0 in shape[1:] else 0
    return changed


def _one_of(feed: dict[str, np.ndarray], specs: tuple[Input, ...], index: int) -> Any:
    return {
        s.name: feed[s.name] if s.batch_axis is None else feed[s.name].take([index], s.batch_axis)
        for s in specs
    }


def _same(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    pairs = zip(expected, actual, strict=True)
    return all(a.shape == b.shape and snr_db(a, b) > _SAME_DB for a, b in pairs)


def _has_rows(outputs: list[np.ndarray], batch: int) -> bool:
    return all(output.shape[:1] == (batch,) for output in outputs)


def _open(file: Path, name: str) -> Any:
    try:
        return plain_session(file)
    except Exception as error:
        reason = one_line(str(error).replace(str(file), name), 300)
        raise UsageError(
            f"{name}: ONNX Runtime, which is the reference for it, cannot load it ({reason}). "
            "Export it again with standard operators"
        ) from error


def _run(session: Any, feed: dict[str, np.ndarray], name: str) -> list[np.ndarray]:
    try:
        outputs = session.run(None, feed)
    except Exception as error:
        shapes = ", ".join(f"{key} {'x'.join(map(str, v.shape))}" for key, v in feed.items())
        raise UsageError(
            f"{name} does not run on inputs of {shapes} ({one_line(error, 300)}). Check --shape"
        ) from error
    for output, described in zip(outputs, session.get_outputs(), strict=True):
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            raise UsageError(
                f"{name}: output '{described.name}' is a {described.type}, and only tensors of "
                "numbers can be compared. Export it with tensor outputs (skl2onnx: zipmap=False)"
            )
    return outputs
