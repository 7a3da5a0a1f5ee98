"""What a variant must take and give, and the manifest of one that does. It needs no `onnx`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infer_bench.core import ports
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import GRAPH_FILE, OPEN, Manifest, Port
from infer_bench.core.ports import OwnFile
from infer_bench.core.precision import StoredForm
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.models.ort_session import plain_session


def original_outputs(model: Manifest, exported: Path) -> list[Port]:
    """Find them by one call, since exporters seldom declare them. Sizes that may vary are open."""
    session = plain_session(exported / GRAPH_FILE)
    values = session.run(None, synthetic_batch(model.inputs, model.fixed_batch or 1))
    found = []
    for output, value in zip(model.outputs, values, strict=True):
        shape = [OPEN] * value.ndim
        if model.per_item and output.kind != "selection":
            shape[1:] = value.shape[1:]
        for axis in (axis for axis, name in enumerate(output.size_names) if name):
            shape[axis] = OPEN
        found.append(Port(output.name, value.dtype.name, tuple(shape)))
    return found


def variant_manifest(
    original: Manifest, form: StoredForm, fixed_batch: int | None, notes: Sequence[str]
) -> Manifest:
    """A variant is fed and read as the original is, whatever its own file says."""
    if fixed_batch and original.fixed_batch not in (None, fixed_batch):
        raise UsageError(
            f"its batch size is fixed at {fixed_batch}, and the original's at "
            f"{original.fixed_batch}. Export one of them with an open batch size"
        )
    own = replace(
        original,
        fixed_batch=fixed_batch or original.fixed_batch,
        why_fixed=None if fixed_batch else original.why_fixed,
        torch_file=None,
        import_paths=(),
        rescued=False,
        notes=tuple(notes),
    )
    return own.with_form(form)


def native_manifest(
    original: Manifest, wanted: Sequence[Port], file: OwnFile, form: StoredForm
) -> Manifest:
    """A file in an engine's own format stays as it is, so the manifest holds its ports' names."""
    takes = ports.pair("input", ports.input_ports(original.inputs), file.inputs)
    ports.check_open_sizes(original.inputs, takes.ports)
    gives = ports.pair("output", wanted, file.outputs)
    fixed = ports.declared_batch(original.inputs, takes.ports)
    manifest = variant_manifest(original, form, fixed, (*takes.notes, *gives.notes))
    return replace(manifest, file_ports=(*takes.ports, *gives.ports), batches=file.batches)
