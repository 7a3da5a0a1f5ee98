"""Tasks that the coordinator sends to a worker. Each imports Pillow only when it runs."""

from pathlib import Path

from infer_bench.config.request import DataSpec
from infer_bench.core.artifact import Artifact
from infer_bench.core.manifest import Manifest
from infer_bench.workers import loaded_files, user_code


def prepare(
    workdir: Path,
    spec: DataSpec,
    model: Manifest,
    part: str,
    look_only: bool,
    exported: Path | None = None,
) -> Artifact:
    from infer_bench.data import prepare

    if not spec.preprocess:
        return prepare.prepare(workdir, spec, model, part, look_only, exported)
    with loaded_files.watching(user_code.import_path(spec.preprocess)) as watch:
        return prepare.prepare(workdir, spec, model, part, look_only, exported, watch)
