"""What a --preprocess function made is reused only while the files that it loaded are unchanged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from infer_bench.core.artifact import SIDECAR_PREFIX, Artifact
from infer_bench.core.records import LoadedFile, Prepared
from infer_bench.store.cache import MODELS, Cache
from infer_bench.workers import loaded_files
from infer_bench.workers.loaded_files import Watch

_LOADED_FILE = f"{SIDECAR_PREFIX}loaded.json"


def get(
    cache: Cache,
    name: str,
    made_from: dict[str, Any],
    make: Callable[[Path], Prepared],
    watch: Watch | None,
) -> Artifact:
    """Which files count is known only afterwards, so a stale entry leads to the next one's key."""
    if not watch:
        return cache.get(MODELS, name, made_from, make, Prepared)

    def make_and_list(folder: Path) -> Prepared:
        prepared = make(folder)
        loaded_files.save(watch.files(), folder / _LOADED_FILE)
        return prepared

    key: dict[str, Any] = made_from | {"changed": []}
    while found := cache.find(MODELS, name, key, Prepared):
        if not (changed := loaded_files.changes(loaded_for(found) or (), str(watch.folder))):
            return found
        key = key | {"changed": [*key["changed"], changed]}
    return cache.get(MODELS, name, key, make_and_list, Prepared)


def loaded_for(inputs: Artifact) -> tuple[LoadedFile, ...] | None:
    """The files that --preprocess loaded, or None if the artifact does not list them."""
    return loaded_files.read(inputs.folder / _LOADED_FILE) if _LOADED_FILE in inputs.files else None
