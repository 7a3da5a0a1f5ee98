"""A file's inputs and outputs, and how a variant's pair up with the original's."""

from collections.abc import Sequence
from dataclasses import dataclass

from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import OPEN, Input, Port
from infer_bench.core.precision import StoredForm


@dataclass(frozen=True)
class OwnFile:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    form: StoredForm | None  # None if it does not say
    batches: tuple[int, ...] = ()  # as in Manifest


@dataclass(frozen=True)
class Pairing:
    ports: tuple[Port, ...]
    notes: tuple[str, ...]


def input_ports(specs: Sequence[Input]) -> list[Port]:
    opened = (s.with_sizes(dict.fromkeys(filter(None, s.size_names), OPEN)) for s in specs)
    return [Port(spec.name, spec.dtype, spec.shape_at(OPEN)) for spec in opened]


def check_open_sizes(specs: Sequence[Input], own: Sequence[Port]) -> None:
    """A variant must leave open what the original does. `own` is in the order of `specs`."""
    for spec, wanted, port in zip(specs, input_ports(specs), own, strict=True):
        sizes = enumerate(zip(wanted.shape or (), port.shape or (), strict=False))
        if fixed := [b for axis, (a, b) in sizes if a == OPEN != b and axis != spec.batch_axis]:
            raise UsageError(
                f"its input {port} has a fixed size, and the items keep their own. Export it "
                f"with that size open, or give its shape, as in --shape {fixed[-1]}"
            )


def pair(what: str, original: Sequence[Port], own: Sequence[Port]) -> Pairing:
    """`what` is `input` or `output`. Names may differ where shapes and types settle the pairs."""
    if len(own) != len(original):
        raise UsageError(
            f"it has {len(own)} {what}{'' if len(own) == 1 else 's'}, {_list(own)}, and the "
            f"original has {len(original)}, {_list(original)}. Export both with the same {what}s"
        )
    by_name, wanted = {port.name: port for port in own}, {port.name for port in original}
    spare = [port for port in own if port.name not in wanted]
    lacking = [port for port in original if port.name not in by_name]
    notes, unclaimed = [], list(spare)
    for port in lacking:
        fitting = [each for each in spare if len(spare) == 1 or not _difference(port, each)]
        if len(fitting) != 1 or fitting[0] not in unclaimed:
            raise UsageError(
                f"it has no {what} named '{port.name}', and shapes do not settle which of "
                f"{_list(spare)} stands for {port}. Export it with the original's {what} names"
            )
        unclaimed.remove(fitting[0])
        by_name[port.name] = fitting[0]
        notes.append(f"its {what} '{fitting[0].name}' is taken for the original's '{port.name}'")
    for port in original:
        partner = by_name[port.name]
        if difference := _difference(port, partner):
            raise UsageError(
                f"its {what} {partner} has another {difference} than the original's, {port}. "
                f"Export both with the same {what}s, or sweep it as a --model of its own"
            )
        if partner.dtype != port.dtype:
            cost = ", so each call includes a cast" if what == "input" else ""
            types = f"{partner.dtype} and the original's {port.dtype}"
            notes.append(f"its {what} '{partner.name}' is {types}{cost}")
    return Pairing(tuple(by_name[port.name] for port in original), tuple(notes))


def declared_batch(specs: Sequence[Input], own: Sequence[Port]) -> int | None:
    """The batch size that the variant's inputs spell out. They are in the order of `specs`."""
    sizes = (
        port.shape[spec.batch_axis]
        for spec, port in zip(specs, own, strict=True)
        if port.shape and spec.batch_axis is not None
    )
    return next((size for size in sizes if size != OPEN), None)


def _difference(original: Port, own: Port) -> str | None:
    if original.shape is not None and own.shape is not None:
        sizes = zip(original.shape, own.shape, strict=False)
        if len(own.shape) != len(original.shape) or any(
            OPEN not in pair and pair[0] != pair[1] for pair in sizes
        ):
            return "shape"
    return None if _castable(original.dtype, own.dtype) else "type"


def _castable(first: str, second: str) -> bool:
    """Floats stand for floats, and indices for indices. An 8-bit tensor would need a scale."""
    families = ({"float16", "float32", "float64"}, {"int32", "int64"})
    return first == second or any({first, second} <= family for family in families)


def _list(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports[:6])) + (", …" if len(ports) > 6 else "")
