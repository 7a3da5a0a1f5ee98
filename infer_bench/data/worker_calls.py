"""Tasks that the coordinator sends to a worker. Each imports Pillow only when it runs."""

from pathlib import Path

from infer_bench.config.request import DataSpec
from infer_bench.core.manifest import Manifest
from infer_bench.store.cache import Artifact


def prepare(
    workdir: Path,
    spec: DataSpec,
    model: Manifest,
    part: str,
    look_only: bool,
    exported: Path | None = None,
) -> Artifact:
    from infer_bench.data import prepare

    return prepare.prepare(workdir, spec, model, part, look_only, exported)
