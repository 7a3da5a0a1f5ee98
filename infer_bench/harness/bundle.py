"""A folder of graphs, inputs, labels and reference outputs, for a machine without PyTorch.

It holds data only, and engines are built on the machine that reads it. A TensorRT plan that came as
a variant is code, and so runs only if the reader names it.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import cast

from infer_bench.config.request import Request
from infer_bench.config.source import HF_PREFIX
from infer_bench.config.variant import IN_BUNDLE, LABEL, Variant
from infer_bench.core.errors import (
    InferBenchError,
    StorageError,
    Unsupported,
    UsageError,
    one_line,
    unknown_name,
)
from infer_bench.core.file_format import FileFormat
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared
from infer_bench.core.row import known
from infer_bench.core.serialization import dumps, from_plain
from infer_bench.core.task import Scoring, Task, choose_metric, is_function
from infer_bench.data.spec import CALIBRATION, EVALUATION
from infer_bench.harness.context import Context
from infer_bench.harness.model_artifacts import ModelArtifacts
from infer_bench.harness.variant_artifacts import VariantArtifacts, local_variant
from infer_bench.models import recipes
from infer_bench.quantize import vendors
from infer_bench.store.cache import (
    MANIFEST_FILE,
    Artifact,
    drafting,
    read_artifact,
    write_manifest,
)
from infer_bench.store.files import replace_file, slug, writing
from infer_bench.system.privacy import PathShortener

INDEX_FILE = "bundle.json"
FORMAT = 1
_MODEL, _PLANS = "model", "plans"
# Fields that hold names of tensors, classes and parts, which may look like paths.
_NO_PATHS = ("inputs", "outputs", "file_ports", "labels", "classes", "folders", "files")
Lowered = Mapping[str, Artifact | str]  # by role: a graph at an earlier opset, or why there is none


@dataclass(frozen=True)
class _VariantEntry:
    label: str
    file: str
    format: FileFormat


@dataclass(frozen=True)
class _Entry:
    name: str
    weights: str | None
    shape: str | None
    manifest: Manifest
    reference: str  # what made the reference outputs
    data: dict[str, Prepared]
    folders: dict[str, str]  # by role: the model, a recipe, a part of the data, or a reference
    task: Task | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # why there is no such graph, by role
    variants: tuple[_VariantEntry, ...] = ()


def check_target(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--bundle {folder} exists already. Give a new folder, or remove that one")


def write(
    folder: Path,
    models: Mapping[ModelArtifacts, Sequence[VariantArtifacts]],
    wanted: Sequence[str],
    batches: Sequence[int],
    plans: Sequence[Variant],
    lowered: Mapping[ModelArtifacts, Lowered],
    shortener: PathShortener | None,
) -> list[Prepared]:
    """`wanted` are recipes. The folder appears whole or not at all. Gives the data in it."""
    with writing(folder), drafting(folder) as draft:
        entries = []
        for model, own in models.items():
            entry = _with_variants(_pack(model, wanted, batches, draft), own, plans, draft)
            entries.append(_with_lowered(entry, lowered[model], draft))
        if shortener:
            entries = shortener.within(entries, but=_NO_PATHS)
            for file in draft.glob(f"*/{MANIFEST_FILE}"):
                manifest = json.loads(file.read_bytes())
                write_manifest(file.parent, shortener.within(manifest, but=_NO_PATHS))
        replace_file(draft / INDEX_FILE, dumps({"format": FORMAT, "models": entries}, indent=1))
        draft.rename(folder)
    return [part for entry in entries for part in entry.data.values()]


def read(request: Request) -> list[ModelArtifacts]:
    folder = request.bundle
    assert folder
    if not (folder / INDEX_FILE).is_file():
        raise UsageError(f"--bundle {folder} is not a bundle. Make one with: export --bundle DIR")
    for parent, folders, files in os.walk(folder):
        if links := [name for name in folders + files if Path(parent, name).is_symlink()]:
            raise UsageError(f"--bundle {folder}: {links[0]} is a link, and is not followed")
    try:
        index = json.loads((folder / INDEX_FILE).read_bytes())
        if index["format"] > FORMAT:
            raise UsageError(f"--bundle {folder} is from a later infer-bench. Upgrade to read it")
        entries = from_plain(list[_Entry], index["models"])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UsageError(
            f"{folder / INDEX_FILE} is damaged ({one_line(error)}). Copy it again"
        ) from error
    if not entries:
        raise UsageError(f"--bundle {folder} holds no model. Export it again")
    names = list(dict.fromkeys(entry.name for entry in entries))
    wanted = [source.name for source in request.models] if "model" in request.given else names
    wanted = [_as_named(name, names) for name in wanted]
    for name in set(wanted) - set(names):
        raise unknown_name("model in the bundle", name, names)
    return [
        _BundledArtifacts(folder, entry, request.scoring)
        for name in wanted
        for entry in entries
        if entry.name == name
    ]


def _as_named(typed: str, names: Sequence[str]) -> str:
    """A path that was given at export, as the bundle has it."""
    endings = [name for name in names if typed.endswith(f"/{name.removeprefix(HF_PREFIX)}")]
    return typed if typed in names else max(endings, key=len, default=typed)


def variants_of(context: Context, model: ModelArtifacts) -> list[VariantArtifacts]:
    """Those that the bundle has of `model`, but for the labels that the request gives a file."""
    if not isinstance(model, _BundledArtifacts):
        return []
    request, held = context.request, {each.label: each for each in model.variants}
    for label in request.bundled_variants:
        if label not in held:
            listing = f"It has: {', '.join(held)}" if held else "Export it again, with --variant"
            raise UsageError(f"--variant {label}: the bundle has no such variant. {listing}")
    replaced = {each.label.lower() for each in request.variants}
    labels = request.bundled_variants or [each for each in held if each.lower() not in replaced]
    found: list[VariantArtifacts] = []
    for entry in (held[label] for label in labels):
        if entry.format != FileFormat.PLAN:
            found.append(_BundledVariant(model, entry))
        elif request.bundled_variants:
            file = _plan_file(known(request.bundle), entry.label)
            found.append(local_variant(context, model, Variant(entry.label, file, entry.format)))
        else:
            flags = " ".join(f"--variant {label}={IN_BUNDLE}" for label in labels)
            raise UsageError(
                f"--bundle {request.bundle} holds a TensorRT plan, which is code, and is run only "
                f"if you name it. If you trust it, add: {flags}"
            )
    return found


def _with_variants(
    entry: _Entry, variants: Sequence[VariantArtifacts], plans: Sequence[Variant], draft: Path
) -> _Entry:
    """A plan goes as it is, since only the machine that it was built for can read it."""
    folders, listed = dict(entry.folders), []
    for variant in variants:
        artifact = variant.exported
        _copy(artifact, draft / artifact.folder.name, leave_out=None)
        folders[f"variant-{variant.label}"] = artifact.folder.name
        listed.append(_VariantEntry(variant.label, variant.file, variant.format))
    for plan in plans:
        (draft / _PLANS).mkdir(exist_ok=True)
        shutil.copyfile(plan.file, _plan_file(draft, plan.label))
        listed.append(_VariantEntry(plan.label, str(plan.file), plan.format))
    return replace(entry, folders=folders, variants=tuple(listed))


def _with_lowered(entry: _Entry, lowered: Lowered, draft: Path) -> _Entry:
    """Most graphs are the same at both opsets, and are stored once."""
    folders, left_out, stored = dict(entry.folders), dict(entry.left_out), dict[str, str]()
    for role, graph in lowered.items():
        if isinstance(graph, str):
            left_out[role] = graph
        else:
            folders[role] = stored.setdefault(graph.hash, graph.folder.name)
            _copy(graph, draft / folders[role], leave_out=None)
    return replace(entry, folders=folders, left_out=left_out)


def lowered_graph(model: ModelArtifacts, role: str) -> Artifact | None:
    """None if `model` is not from a bundle."""
    if isinstance(model, (_BundledArtifacts, _BundledVariant)):
        return cast(_BundledArtifacts, model.original).lowered(role)
    return None


def _same_function(bundled: str, given: str) -> bool:
    """Its file is wherever the reader keeps it."""
    return PureWindowsPath(bundled).name == PureWindowsPath(given).name


def _plan_file(bundle: Path, label: str) -> Path:
    return bundle / _PLANS / f"{label}.engine"


def _pack(
    model: ModelArtifacts, wanted: Sequence[str], batches: Sequence[int], draft: Path
) -> _Entry:
    manifest = model.manifest
    artifacts = {_MODEL: model.exported, EVALUATION: model.inputs(EVALUATION)}
    left_out = {}
    for recipe in wanted:
        try:
            artifacts[recipe] = model.source(recipe)[0]
        except InferBenchError as error:
            if recipe not in vendors.RECIPES or isinstance(error, (UsageError, StorageError)):
                raise
            left_out[recipe] = str(error)
    if manifest.stored_precision == Precision.FP32 and any(map(vendors.is_int8, wanted)):
        artifacts[CALIBRATION] = model.inputs(CALIBRATION)
    for batch in {model.reference_batch(manifest.fixed_batch or each) for each in batches}:
        artifacts[f"reference-{batch}"] = model.reference(batch)
    for artifact in artifacts.values():
        _copy(artifact, draft / artifact.folder.name, leave_out=manifest.torch_file)
    return _Entry(
        model.name,
        model.weights,
        model.shape,
        replace(manifest, torch_file=None, import_paths=()),
        model.reference_name,
        {part: model.prepared(part) for part in (EVALUATION, CALIBRATION) if part in artifacts},
        {role: artifact.folder.name for role, artifact in artifacts.items()},
        model.task,
        left_out=left_out,
    )


def _copy(artifact: Artifact, target: Path, leave_out: str | None) -> None:
    if target.exists():  # models of one input size share their inputs
        return
    target.mkdir()
    files = {name: hashed for name, hashed in artifact.files.items() if name != leave_out}
    for name in files:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(artifact.folder / name, target / name)
    manifest = json.loads((artifact.folder / MANIFEST_FILE).read_bytes())
    if isinstance(manifest["details"], dict) and "torch_file" in manifest["details"]:
        manifest["details"] |= {"torch_file": None, "import_paths": []}
    write_manifest(target, manifest | {"files": files})


class _BundledArtifacts(ModelArtifacts):
    def __init__(self, folder: Path, entry: _Entry, scoring: Scoring) -> None:
        super().__init__(entry.name, entry.weights, entry.shape)
        self._folder, self._entry, self._scoring = folder, entry, scoring
        self._opened: dict[str, Artifact] = {}

    @property
    def exported(self) -> Artifact:
        return self._open(_MODEL, "")

    @cached_property
    def manifest(self) -> Manifest:
        # A PyTorch file is code, so none is ever taken from a bundle, whatever its index says.
        return replace(self._entry.manifest, torch_file=None, import_paths=())

    @cached_property
    def task(self) -> Task | None:
        task, scoring = self._entry.task, self._scoring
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
        return replace(task, metric=choose_metric(task.kind, scoring.metric or task.metric))

    @property
    def reference_name(self) -> str:
        return self._entry.reference

    def inputs(self, part: str) -> Artifact:
        return self._open(part, "--precision int8")

    def prepared(self, part: str) -> Prepared:
        self.inputs(part)
        if part not in self._entry.data:
            raise self._damaged(INDEX_FILE)
        return self._entry.data[part]

    def recipe_for(self, wanted: str) -> str:
        return wanted if wanted in self._entry.folders else recipes.EARLIER.get(wanted, wanted)

    def converted(self, recipe: str) -> Artifact:
        if why := self._entry.left_out.get(recipe):
            raise Unsupported(f"where the bundle was made, {why}")
        flags = f"--precision {recipe.partition('-')[0]}"
        if vendors.is_int8(recipe):
            flags += f" --quantizer {vendors.quantizer_of(recipe)}"
        return self._open(recipe, f"{flags} and no --engine")

    def lowered(self, role: str) -> Artifact:
        if role not in self._entry.folders:
            advice = "the bundle has no graph at that opset. Export it again, with no --engine"
            raise Unsupported(self._entry.left_out.get(role, advice))
        return self._open(role, "")

    def reference(self, batch: int) -> Artifact:
        return self._open(f"reference-{batch}", f"--batch {batch}")

    @property
    def variants(self) -> tuple[_VariantEntry, ...]:
        if not all(re.fullmatch(LABEL, each.label) for each in self._entry.variants):
            raise self._damaged(INDEX_FILE)
        return self._entry.variants

    def variant(self, label: str) -> Artifact:
        return self._open(f"variant-{label}", f"--variant {label}=FILE")

    def _open(self, role: str, fix: str) -> Artifact:
        if role not in self._entry.folders:
            raise Unsupported(f"the bundle has no {role} part. Export it again, with {fix}")
        name = self._entry.folders[role]
        if name not in self._opened:
            inside = Path(name).name == name and name != ".."
            artifact = read_artifact(self._folder / name) if inside else None
            if not artifact:
                raise self._damaged(name)
            self._opened[name] = artifact
        return self._opened[name]

    def _damaged(self, name: str) -> UsageError:
        return UsageError(f"--bundle {self._folder}: {slug(name)} is damaged. Copy it again")


class _BundledVariant(VariantArtifacts):
    def __init__(self, original: _BundledArtifacts, entry: _VariantEntry) -> None:
        super().__init__(original, entry.label, entry.file, entry.format)
        self._artifact = original.variant(entry.label)

    @property
    def precision(self) -> Precision:
        return Precision(self.manifest.own_precision)

    @property
    def exported(self) -> Artifact:
        return self._artifact
