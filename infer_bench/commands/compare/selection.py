"""The cells of one run that `--base` and `--new` name, and the matching of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infer_bench import engines
from infer_bench.config.variant import ORIGINAL
from infer_bench.core.cell import Cell
from infer_bench.core.errors import UsageError, unknown_name
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row

_AXES = {  # a name that fits several is read as the first, unless the other side decides
    "variant": "variants",
    "engine": "engines",
    "quantizer": "quantisers",
    "precision": "precisions",
}
_Names = dict[str, str]  # by axis


@dataclass(frozen=True)
class Selection:
    """The cells of one side. An axis that is None matches any value."""

    name: str
    variant: str | None = None
    engine: str | None = None
    quantizer: str | None = None
    precision: str | None = None

    def holds(self, row: Row) -> bool:
        return all(getattr(self, axis) in (None, _value(row, axis)) for axis in _AXES)


def select(rows: Sequence[Row], base: str, new: str) -> tuple[Selection, Selection]:
    """Each of `base` and `new` is a name, or several with commas between them."""
    known = {
        axis: list(dict.fromkeys(filter(None, (_value(r, axis) for r in rows)))) for axis in _AXES
    }
    if known["variant"] == [ORIGINAL]:
        known["variant"] = []
    readings = itertools.product(_readings("base", base, known), _readings("new", new, known))
    before, after = max(readings, key=lambda both: len(both[0].keys() & both[1].keys()))
    names = ", ".join(before.values()), ", ".join(after.values())
    if "variant" in before | after:
        before, after = ({"variant": ORIGINAL} | side for side in (before, after))
    if not before.keys() & after.keys():
        raise UsageError(
            f"--base {base} and --new {new} are not of one kind. Name two engines, two "
            "quantisers, two precisions or two variants"
        )
    # An engine that only one side names is meant for both.
    if engine := before.get("engine") or after.get("engine"):
        before, after = ({"engine": engine} | side for side in (before, after))
    if before == after:
        kind = _AXES[next(reversed(before))]
        raise UsageError(f"--base and --new are both '{names[1]}'. Name two {kind}")
    return Selection(names[0], **before), Selection(names[1], **after)


def match_key(cell: Cell, base: Selection, new: Selection, any_device: bool) -> Cell:
    """A key that is equal for two cells that differ only in what tells the sides apart."""
    if base.engine != new.engine:
        cell = replace(cell, engine="", device="" if any_device else cell.device)
    if base.quantizer != new.quantizer:
        cell = replace(cell, quantizer=None)
    if base.variant != new.variant:
        cell = replace(cell, model_variant=None)
    if base.variant != new.variant or base.precision != new.precision:
        cell = at_any_precision(cell)
    return cell


def at_any_precision(cell: Cell) -> Cell:
    return replace(cell, precision=Precision.FP32, quantizer=None)


def _value(row: Row, axis: str) -> str | None:
    value = (row.model_variant or ORIGINAL) if axis == "variant" else getattr(row, axis)
    return value and str(value)


def _readings(flag: str, typed: str, known: dict[str, list[str]]) -> list[_Names]:
    names = [name.strip() for name in typed.split(",")]
    every = itertools.product(*(_meanings(name, known) for name in names))
    found = [dict(reading) for reading in every if len(dict(reading)) == len(names)]
    if not found:
        raise UsageError(
            f"--{flag} {typed} names two of one kind. Give at most one engine, quantiser, "
            "precision and variant, such as: ort,original"
        )
    return found


def _meanings(typed: str, known: dict[str, list[str]]) -> list[tuple[str, str]]:
    spellings = (typed, typed.lower(), engines.ALIASES.get(typed.lower()))
    found = [(axis, name) for axis in _AXES for name in spellings if name and name in known[axis]]
    if not found:
        names = list(dict.fromkeys(itertools.chain(*known.values())))
        raise unknown_name("engine, label, quantiser, precision or variant", typed, names)
    return found
