"""A step's side in its worker, which may be another Python with only NumPy and the step's tool."""

import importlib.util
import sys
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from infer_bench.core.manifest import Manifest
from infer_bench.core.serialization import from_plain, to_plain
from infer_bench.core.step import Step, StepJob
from infer_bench.data.inputs import Calibration, Inputs


@dataclass(frozen=True)
class SentStep:
    path: str  # a `module:Class`
    fields: dict[str, Any] | None
    name: str
    package_file: str | None  # so that a plug-in need not be installed in its step's Python

    @classmethod
    def of(cls, step: Step) -> "SentStep":
        kind, fields = type(step), to_plain(step) if is_dataclass(step) else None
        package = sys.modules[kind.__module__.partition(".")[0]]
        file = getattr(package, "__file__", None)
        return cls(f"{kind.__module__}:{kind.__qualname__}", fields, step.name, file)

    def received(self) -> Step:
        package = self.path.partition(":")[0].partition(".")[0]
        if package not in sys.modules and self.package_file:
            spec = importlib.util.spec_from_file_location(package, self.package_file)
            assert spec and spec.loader
            sys.modules[package] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[package])
        kind = resolve_name(self.path)
        step = kind() if self.fields is None else from_plain(kind, self.fields)
        object.__setattr__(step, "name", self.name)  # it may be a frozen dataclass
        return step


def version(step: SentStep) -> str:
    return str(step.received().version())


def run(
    step: SentStep,
    source: Path | None,
    model: Manifest | None,
    options: dict[str, str],
    calibration: Path | None,
    folder: Path,
) -> Any:
    job = items = None  # an export has no model yet
    if model and calibration:
        items = Calibration(Inputs(calibration, model.inputs), model.fixed_batch)
    if model and source:
        job = StepJob(source, model, options, items)
    result = step.received().run(cast(StepJob, job), folder)
    if isinstance(result, (list, tuple)):
        return {"notes": [str(note) for note in result]} if result else None
    return result if isinstance(result, (dict, Manifest)) else None
