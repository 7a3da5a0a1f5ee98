"""A folder of graphs, inputs, labels and reference outputs, for a machine without PyTorch.

It holds data only, and engines are built on the machine that reads it. A variant that is code, as a
TensorRT plan is, runs only if the reader names it.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from infer_bench.config.request import Request
from infer_bench.config.source import HF_PREFIX
from infer_bench.config.variant import IN_BUNDLE, LABEL, Variant
from infer_bench.core.artifact import Artifact, Format
from infer_bench.core.errors import Unsupported, UsageError, one_line, unknown_name
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared
from infer_bench.core.row import known
from infer_bench.core.serialization import from_plain
from infer_bench.core.step import Step
from infer_bench.core.task import METRICS, Task, choose_metric, is_function
from infer_bench.harness.context import Context
from infer_bench.harness.model import Model
from infer_bench.harness.variants import VariantModel, local_variant
from infer_bench.pipeline.recipe import Recipe
from infer_bench.pipeline.registry import format_named, is_installed, step_named
from infer_bench.pipeline.runner import Link
from infer_bench.quantize.steps import GraphStep, LowerOpset
from infer_bench.quantize.vendors import VendorQuantize
from infer_bench.store.cache import embeds_a_plan, read_artifact
from infer_bench.store.files import slug
from infer_bench.store.migrations.artifacts import BUNDLE_FORMAT, with_substitutes

INDEX_FILE = "bundle.json"
MODEL = "model"  # the role of the exported graph


@dataclass(frozen=True)
class VariantEntry:
    label: str
    file: str
    format: str  # the name of a Format


@dataclass(frozen=True)
class Entry:
    name: str
    weights: str | None
    shape: str | None
    manifest: Manifest
    reference: str  # what made the reference outputs
    data: dict[str, Prepared]
    folders: dict[str, str]  # by role: the model, a step's result, data, or a reference
    task: Task | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # why there is no such result, by role
    variants: list[VariantEntry] = field(default_factory=list)
    # The step to use in place of each that it lacks.
    substitutes: dict[str, str] = field(default_factory=dict)


def role_of(link: Link, graph_hash: str) -> str:
    """A graph at a precision is named for its step, and any other result also for its source."""
    source = known(link.source).hash
    return link.label if link.step.precision and source == graph_hash else f"{link.label}-{source}"


def code_file(bundle: Path, label: str, kind: Format) -> Path:
    return bundle / "plans" / f"{label}{Path(kind.file).suffix}"


def read(context: Context) -> list[Model]:
    return [BundledModel(context, entry) for entry in entries(context.request)]


def entries(request: Request) -> list[Entry]:
    folder = known(request.bundle)
    if not (folder / INDEX_FILE).is_file():
        raise UsageError(f"--bundle {folder} is not a bundle. Make one with: export --bundle DIR")
    for parent, folders, files in os.walk(folder):
        if links := [name for name in folders + files if Path(parent, name).is_symlink()]:
            raise UsageError(f"--bundle {folder}: {links[0]} is a link, and is not followed")
    try:
        index = json.loads((folder / INDEX_FILE).read_bytes())
        if index["format"] > BUNDLE_FORMAT:
            raise UsageError(f"--bundle {folder} is from a later infer-bench. Upgrade to read it")
        models = [with_substitutes(entry, index["format"]) for entry in index["models"]]
        held = from_plain(list[Entry], models)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UsageError(
            f"{folder / INDEX_FILE} is damaged ({one_line(error)}). Copy it again"
        ) from error
    if not held:
        raise UsageError(f"--bundle {folder} holds no model. Export it again")
    names = list(dict.fromkeys(entry.name for entry in held))
    wanted = [source.name for source in request.models] if "model" in request.given else names
    wanted = [_as_named(name, names) for name in wanted]
    for name in set(wanted) - set(names):
        raise unknown_name("model in the bundle", name, names)
    return [entry for name in wanted for entry in held if entry.name == name]


def _as_named(typed: str, names: Sequence[str]) -> str:
    """The bundle's name for a model that was given by its path at export."""
    endings = [name for name in names if typed.endswith(f"/{name.removeprefix(HF_PREFIX)}")]
    return typed if typed in names else max(endings, key=len, default=typed)


def variants_of(context: Context, model: Model) -> list[VariantModel]:
    """The bundle's variants of `model`, but for the labels that the request gives a file."""
    if not isinstance(model, BundledModel):
        return []
    request, held = context.request, {each.label: each for each in model.variants}
    for label in request.bundled_variants:
        if label not in held:
            listing = f"It has: {', '.join(held)}" if held else "Export it again, with --variant"
            raise UsageError(f"--variant {label}: the bundle has no such variant. {listing}")
    replaced = {each.label.lower() for each in request.variants}
    labels = request.bundled_variants or [each for each in held if each.lower() not in replaced]
    found = []
    for entry in (held[label] for label in labels):
        if not (kind := format_named(entry.format)):
            raise UsageError(
                f"--bundle {request.bundle}: no engine here reads variant {entry.label}, whose "
                f"format is {slug(entry.format)}. Install the plug-in that it was exported with"
            )
        if kind.is_data:
            found.append(model.variant(entry, kind))
        elif request.bundled_variants:
            file = code_file(known(request.bundle), entry.label, kind)
            found.append(local_variant(context, model, Variant(entry.label, file)))
        else:
            flags = " ".join(f"--variant {label}={IN_BUNDLE}" for label in labels)
            raise UsageError(
                f"--bundle {request.bundle} holds {kind}, which is code, and is run only "
                f"if you name it. If you trust it, add: {flags}"
            )
    return found


def _same_function(bundled: str, given: str) -> bool:
    """Folders are ignored, since the reader may keep the function's file anywhere."""
    return PureWindowsPath(bundled).name == PureWindowsPath(given).name


class BundledModel(Model):
    """A model that takes the steps' results from its bundle, where that has them."""

    def __init__(self, context: Context, entry: Entry) -> None:
        super().__init__(context, self, entry.name, entry.weights, entry.shape)
        self._folder, self._entry = known(context.request.bundle), entry
        self._opened: dict[str, Artifact] = {}

    @property
    def exported(self) -> Artifact:
        return self._open(MODEL, "")

    @cached_property
    def manifest(self) -> Manifest:
        # A PyTorch file is code, so none is ever taken from a bundle, whatever its index says.
        return replace(self._entry.manifest, torch_file=None, import_paths=())

    @cached_property
    def task(self) -> Task | None:
        task, scoring = self._entry.task, self._context.request.scoring
        if task and task.head and scoring.head and _same_function(task.head, scoring.head):
            task = replace(task, head=scoring.head)
        for name, value in scoring.settings.items():
            if not task or vars(task)[name] != value:
                flag = name.replace("_", "-")
                raise UsageError(f"--{flag} was settled when the bundle was made. Drop it here")
        if task and task.has_scorer and is_function(task.head) and not scoring.head:
            raise UsageError(
                f"--bundle {self._folder} names code, which is never taken from a bundle. "
                f"If you trust it, add: --head {task.head}"
            )
        if not task or not task.metric:
            choose_metric(None, scoring.metric)
            return task
        asked = scoring.metric or task.metric
        if task.instance_metric and asked in METRICS[task.kind]:
            raise UsageError("--metric was settled when the bundle was made. Drop it here")
        return replace(task, metric=choose_metric(task.kind, asked, task.instance_metric))

    @property
    def reference_name(self) -> str:
        return self._entry.reference

    def inputs(self, part: str) -> Artifact:
        artifact = self._open(part, "--precision int8")
        if part not in self._entry.data:
            raise self._damaged(INDEX_FILE)
        return replace(artifact, details=self._entry.data[part])

    def fitted(self, recipe: Recipe) -> Recipe:
        other = self._entry.substitutes
        steps = (step_named(other[s.name]) if s.name in other else s for s in recipe.steps)
        return super().fitted(replace(recipe, steps=tuple(steps)))

    def find(self, link: Link) -> Artifact | None:
        role = role_of(link, self.hash)
        if link.step.gives.is_data and role in self._entry.folders:
            return replace(self._open(role, ""), holds=link.step.gives)
        return self._context.pipeline.find(link) if _runs_here(link.step) else None

    def get(self, link: Link) -> Artifact:
        if found := self.find(link):
            return found
        if _runs_here(link.step):
            return self._context.pipeline.get(link)
        if why := self._entry.left_out.get(role_of(link, self.hash)):
            raise Unsupported(f"where the bundle was made, {why}")
        raise _lacks(link.step.name, _flags_for(link.step))

    def reference(self, batch: int) -> Artifact:
        return self._open(f"reference-{batch}", f"--batch {batch}")

    @property
    def variants(self) -> list[VariantEntry]:
        if not all(re.fullmatch(LABEL, each.label) for each in self._entry.variants):
            raise self._damaged(INDEX_FILE)
        return self._entry.variants

    def variant(self, entry: VariantEntry, kind: Format) -> VariantModel:
        artifact = self._open(f"variant-{entry.label}", f"--variant {entry.label}=FILE")
        precision = Precision(from_plain(Manifest, artifact.details).own_precision)
        variant = Variant(entry.label, Path(entry.file))
        return VariantModel(self._context, self, self, variant, kind, precision, lambda _: artifact)

    def _open(self, role: str, fix: str) -> Artifact:
        if role not in self._entry.folders:
            raise _lacks(role, fix)
        name = self._entry.folders[role]
        if name not in self._opened:
            inside = Path(name).name == name and name != ".."
            artifact = read_artifact(self._folder / name) if inside else None
            if not artifact:
                raise self._damaged(name)
            if embeds_a_plan(artifact):
                raise UsageError(
                    f"--bundle {self._folder}: {slug(name)} holds a compiled engine, which is "
                    "code. Export the bundle again, from the original graph"
                )
            self._opened[name] = artifact
        return self._opened[name]

    def _damaged(self, name: str) -> UsageError:
        return UsageError(f"--bundle {self._folder}: {slug(name)} is damaged. Copy it again")


def _lacks(part: str, flags: str) -> Unsupported:
    return Unsupported(f"the bundle has no {part} part. Export it again, with {flags}")


def _runs_here(step: Step) -> bool:
    """Our graphs need the onnx package, which a board may lack. Other steps run where they can."""
    return not isinstance(step, (GraphStep, VendorQuantize)) and is_installed(step)


def _flags_for(step: Step) -> str:
    """What `export` needs in order to run one of our steps."""
    if not isinstance(step, (GraphStep, VendorQuantize)):
        return "this engine's extra installed (`infer-bench doctor` there says how)"
    if isinstance(step, LowerOpset):
        return "no --engine"
    if not step.precision:
        return "this sweep's --engine and --precision"
    vendor = f" --quantizer {step.quantizer}" if isinstance(step, VendorQuantize) else ""
    return f"--precision {step.precision}{vendor} and this sweep's --engine"
