"""The writer of bundles. See bundle.py."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from infer_bench.config.variant import Variant
from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import InferBenchError, StorageError, UsageError
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared
from infer_bench.core.serialization import digest, dumps
from infer_bench.data.inputs import CALIBRATION, EVALUATION
from infer_bench.harness.bundle import INDEX_FILE, MODEL, Entry, VariantEntry, code_file, role_of
from infer_bench.harness.model import Model
from infer_bench.harness.variants import VariantModel
from infer_bench.models.steps import copy_with_companions
from infer_bench.pipeline.recipe import Recipe
from infer_bench.pipeline.registry import format_of
from infer_bench.quantize.vendors import VERSION_KEY
from infer_bench.store.cache import MANIFEST_FILE, drafting, write_manifest
from infer_bench.store.files import copy_file, replace_file, writing
from infer_bench.store.migrations.artifacts import BUNDLE_FORMAT
from infer_bench.system.privacy import PathShortener

# Fields that hold names of tensors, classes and parts, which may look like paths.
_NO_PATHS = ("inputs", "outputs", "file_ports", "labels", "classes", "folders", "files")


def check_target(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--bundle {folder} exists already. Give a new folder, or remove that one")


def write(
    folder: Path,
    models: Mapping[Model, Sequence[VariantModel]],
    wanted: Sequence[Recipe],
    batches: Sequence[int],
    code_files: Sequence[Variant],
    shortener: PathShortener | None,
) -> list[Prepared]:
    """The folder appears whole or not at all. The result describes the data in it."""
    with writing(folder), drafting(folder) as draft:
        entries = []
        for model, variants in models.items():
            entry = _pack(model, wanted, batches, draft)
            _add_results(entry, model, wanted, draft)
            for each in variants:
                entry.variants.append(VariantEntry(each.label, each.file, each.format.name))
                entry.folders[f"variant-{each.label}"] = _copy(each.exported, draft)
                _add_results(entry, each, wanted, draft)
            entry.variants.extend(_copy_code_file(file, draft) for file in code_files)
            entries.append(entry)
        if shortener:
            entries = shortener.within(entries, but=_NO_PATHS)
            for manifest in draft.glob(f"*/{MANIFEST_FILE}"):
                shortened = shortener.within(json.loads(manifest.read_bytes()), but=_NO_PATHS)
                write_manifest(manifest.parent, shortened)
        replace_file(
            draft / INDEX_FILE, dumps({"format": BUNDLE_FORMAT, "models": entries}, indent=1)
        )
        draft.rename(folder)
    return [part for entry in entries for part in entry.data.values()]


def _pack(model: Model, wanted: Sequence[Recipe], batches: Sequence[int], draft: Path) -> Entry:
    manifest = model.manifest
    artifacts = {MODEL: model.exported, EVALUATION: model.inputs(EVALUATION)}
    if manifest.stored_precision == Precision.FP32 and any(r.needs_calibration for r in wanted):
        artifacts[CALIBRATION] = model.inputs(CALIBRATION)
    for batch in {model.reference_batch(manifest.fixed_batch or each) for each in batches}:
        artifacts[f"reference-{batch}"] = model.reference(batch)
    return Entry(
        model.name,
        model.weights,
        model.shape,
        replace(manifest, torch_file=None, import_paths=()),
        model.reference_name,
        {part: model.prepared(part) for part in (EVALUATION, CALIBRATION) if part in artifacts},
        {role: _copy(each, draft) for role, each in artifacts.items()},
        model.task,
    )


def _add_results(entry: Entry, model: Model, wanted: Sequence[Recipe], draft: Path) -> None:
    """Add each step's result, or why it has none, as far as the results are data."""
    stored: dict[str, str] = {}  # equal results, as most graphs are at two opsets, are stored once
    for whole in wanted:
        role = None
        try:
            for each in model.as_built(whole):
                recipe = each.fitted(whole).as_far_as(lambda kind: kind.is_data)
                result = each.start_of(recipe)
                for so_far in recipe.stages():
                    role = role_of(each.link(so_far, result), model.original.hash)
                    result = each.result_of(so_far, result)
                    content = digest(
                        [result.hash, result.details, result.made_from.get(VERSION_KEY)]
                    )
                    if content not in stored:
                        stored[content] = _copy(result, draft)
                    entry.folders[role] = stored[content]
        except (UsageError, StorageError):
            raise
        except InferBenchError as error:
            if role:
                entry.left_out[role] = str(error)


def _copy_code_file(variant: Variant, draft: Path) -> VariantEntry:
    """Copy the file as it is: a plan can be read only on the machine that it was built for."""
    kind = format_of(variant.file)
    copy = code_file(draft, variant.label, kind)
    copy.parent.mkdir(exist_ok=True)
    copy_with_companions(kind, variant.file, copy)
    return VariantEntry(variant.label, str(variant.file), kind.name)


def _copy(artifact: Artifact, draft: Path) -> str:
    target = draft / artifact.folder.name
    if target.exists():  # models of one input size share their inputs
        return target.name
    target.mkdir()
    artifact = artifact.without_module()
    for name in artifact.files:
        copy_file(artifact.folder / name, target / name)
    manifest = json.loads((artifact.folder / MANIFEST_FILE).read_bytes())
    write_manifest(target, manifest | {"files": artifact.files, "details": artifact.details})
    return target.name
