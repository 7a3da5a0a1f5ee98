"""The differences between the two sides of a comparison, other than in their results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from infer_bench.config import flags
from infer_bench.core.cell import Cell
from infer_bench.core.errors import one_line
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row
from infer_bench.store.run import Run

_SOFTWARE = ("system", "python")
_MEMORY_JITTER = 0.02  # what a kernel keeps for itself differs from boot to boot


@dataclass(frozen=True)
class Difference:
    kind: str  # hardware, version, setting, model or data
    what: str
    base: str | None
    new: str | None

    def __str__(self) -> str:
        before, after = (one_line(side or "none", 90) for side in (self.base, self.new))
        return f"{self.what}: {before} -> {after}"


def of_runs(base: Run, new: Run) -> Iterator[Difference]:
    before, after = dict(vars(base.header.machine)), dict(vars(new.header.machine))
    if abs(before["memory_mb"] - after["memory_mb"]) < _MEMORY_JITTER * before["memory_mb"]:
        after["memory_mb"] = before["memory_mb"]
    for name in {*before.pop("unrecorded"), *after.pop("unrecorded")}:
        if None in (before[name], after[name]):
            del before[name], after[name]
    common = set(before["cpu_features"]) & set(after["cpu_features"])
    software = []
    for machine, run in ((before, base), (after, new)):
        machine["cpu_features"] = [f for f in machine["cpu_features"] if f not in common]
        software.append({name: machine.pop(name) for name in _SOFTWARE})
        software[-1]["infer-bench"] = run.header.infer_bench
    yield from _differing("hardware", "", before, after)
    yield from _differing("version", "", *software)
    asked = (
        {k: v for k, v in r.header.request.items() if flags.role_of(k).compared}
        for r in (base, new)
    )
    yield from _differing("setting", "--", *asked)
    yield from _differing("setting", "", *({"timed items": _timed_items(r)} for r in (base, new)))


def _timed_items(run: Run) -> str:
    first_only = (cell for cell in run.plan.cells if cell.group in run.first_batch_only)
    models = ((cell, run.models.get(cell.model_key)) for cell in first_only)
    had_more = any(model and model.evaluation.count > cell.batch for cell, model in models)
    return "the first batch" if had_more else "a spread"


def of_cells(base: Run, old: Cell, new: Run, cell: Cell) -> Iterator[Difference]:
    name = cell.engine if old.engine == cell.engine else "engine"
    before, after = _facts(base, old), _facts(new, cell)
    for kind in (kind for kind in before if kind in after):
        about = cell.model if kind in ("model", "data") else name
        if kind == "model" and cell.model_variant:
            about += f" variant {cell.model_variant}"
        sides = [before[kind], after[kind]]
        if old.engine != cell.engine:  # two runtimes' own settings would be a long, idle list
            sides = [{k: s[k] for k in s if all(k in each for each in sides)} for s in sides]
        yield from _differing(kind, f"{about} ", *sides)


def of_rows(base: Row, new: Row) -> Iterator[Difference]:
    if base.task and new.task and base.metric_title and new.metric_title:
        rules = base.task.scoring_rules, new.task.scoring_rules
        yield from _differing("setting", f"{new.model} ", *rules)
    # The figures that are compared are on the makers' pixels, whichever preprocessing ships.
    if base.fast and new.fast:
        sides = ({"preprocessing that ships": row.preprocessing} for row in (base, new))
        yield from _differing("setting", f"{new.rival_name} ", *sides)


def has_other_data(base: Run, old: Cell, new: Run, cell: Cell) -> bool:
    before, after = base.models.get(old.model_key), new.models.get(cell.model_key)
    return bool(before and after and before.evaluation_hash != after.evaluation_hash)


def is_control(base: Run, old: Cell, new: Run, cell: Cell) -> bool:
    """A control is a cell whose time nothing that is recorded could have changed."""
    same_artifact = base.checks[old.id].artifact_hash == new.checks[cell.id].artifact_hash
    return same_artifact and not any(of_cells(base, old, new, cell))


def _facts(run: Run, cell: Cell) -> dict[str, dict[str, Any]]:
    facts: dict[str, dict[str, Any]] = {}
    if runtime := run.plan.runtimes.get(cell.runtime):
        facts["version"] = {"version": runtime.version, **runtime.details}
        facts["hardware"] = {"hardware": runtime.hardware}
    if model := run.models.get(cell.model_key):
        model = model.for_cell(cell)
        facts["model"] = {"name": cell.model, "graph": model.hash, "reference": model.reference}
        facts["data"] = {"evaluation data": model.evaluation_hash}
        if cell.precision == Precision.INT8:
            facts["data"]["calibration data"] = model.calibration_hash
    if check := run.checks.get(cell.id):
        facts["setting"] = {"recipe": check.recipe, "device": cell.device, **check.costs.settings}
        if cell.quantizer:
            facts.setdefault("version", {})[f"quantizer {cell.quantizer}"] = check.quantizer_version
    return facts


def _differing(
    kind: str, prefix: str, base: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[Difference]:
    for key in {**base, **new}:
        before, after = base.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differing(kind, f"{prefix}{key} ", before, after)
        elif _text(before) != _text(after):
            yield Difference(kind, f"{prefix}{key}", _text(before), _text(after))


def _text(value: Any) -> str | None:
    if isinstance(value, (list, tuple)):
        return ", ".join(map(str, value)) or None
    return None if value in (None, "") else str(value)
