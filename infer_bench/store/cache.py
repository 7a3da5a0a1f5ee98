"""The artifact cache: one folder for each thing made, named by everything it was made from."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from infer_bench.core.errors import InferBenchError, NotBuilt, StorageError
from infer_bench.core.serialization import digest, dumps, from_plain, to_plain
from infer_bench.core.version import __version__
from infer_bench.store.files import SIDECAR_PREFIX, file_hash, slug, writing

MODELS, ENGINES = "models", "engines"
MANIFEST_FILE = "manifest.json"
DRAFT_PREFIX, KEEPSAKES = ".draft-", ".keepsakes"
FORMAT = 1
_KEYS = {"format", "infer_bench", "made_from", "build_s", "files", "details"}
_OWN_HASH = "hash"
_NEARLY_FULL_BYTES = 1 << 20


@dataclass(frozen=True)
class Artifact:
    folder: Path
    made_from: dict[str, Any]
    files: dict[str, str]  # name → SHA-256
    build_s: float
    details: Any = None

    @property
    def hash(self) -> str:
        return artifact_hash(self.files)

    @property
    def size_mb(self) -> float:
        return sum((self.folder / name).stat().st_size for name in self.files) / 1e6


def artifact_hash(files: dict[str, str]) -> str:
    return digest({k: v for k, v in files.items() if not k.startswith(SIDECAR_PREFIX)})


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    plain = to_plain(manifest)
    (folder / MANIFEST_FILE).write_text(dumps(plain | {_OWN_HASH: _hash_of(plain)}, indent=1))


def read_artifact(folder: Path, details: Any = Any) -> Artifact | None:
    """The artifact in `folder`, unless it is missing, cut off or altered.

    A manifest of 0.1.0 has no hash of its own, so there only the type of its `details` is checked.
    """
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        if set(manifest) != _KEYS and manifest[_OWN_HASH] != _hash_of(manifest):
            return None
        from_plain(details, manifest["details"])
        artifact: Artifact = from_plain(Artifact, {**manifest, "folder": str(folder)})
        whole = manifest["format"] == FORMAT and _hash_files(folder) == artifact.files
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return artifact if whole else None


class Cache:
    def __init__(self, workdir: Path, look_only: bool = False) -> None:
        self.workdir, self.look_only = workdir, look_only
        self._verified: dict[Path, Artifact] = {}

    def find(
        self, area: str, name: str, made_from: dict[str, Any], details: Any = Any
    ) -> Artifact | None:
        folder = self._folder(area, name, made_from)
        if folder not in self._verified and (artifact := read_artifact(folder, details)):
            self._verified[folder] = artifact
            if not self.look_only:
                with contextlib.suppress(OSError):  # a read-only cache still serves
                    os.utime(folder)  # for pruning by last use
        return self._verified.get(folder)

    def get(
        self,
        area: str,
        name: str,
        made_from: dict[str, Any],
        make: Callable[[Path], Any],
        details: Any = Any,
    ) -> Artifact:
        """`make` fills an empty folder, and returns its manifest's details, of that type."""
        if found := self.find(area, name, made_from, details):
            return found
        if self.look_only:
            raise NotBuilt(name)
        folder = self._folder(area, name, made_from)
        locks = folder.parent / ".locks"
        with writing(folder.parent):
            locks.mkdir(parents=True, exist_ok=True)
            # Another machine may share this workdir, and may make it while we wait.
            with FileLock(locks / folder.name):
                if not self.find(area, name, made_from, details):
                    _make(folder, made_from, make)
        made = self.find(area, name, made_from)
        if not made:
            raise StorageError(f"{folder} changed while it was written. Check the disk")
        return made

    def keepsakes(self, name: str) -> Path:
        folder = self.workdir / ENGINES / KEEPSAKES / slug(name)
        if not self.look_only:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """On the workdir's disk, for large files. `cache` lists one that a kill left."""
        place = self.keepsakes("scratch")
        with writing(place):
            folder = tempfile.TemporaryDirectory(dir=place.resolve())
        with folder:
            yield Path(folder.name)

    def _folder(self, area: str, name: str, made_from: dict[str, Any]) -> Path:
        return self.workdir / area / f"{slug(name)}-{digest(made_from)[:12]}"


def _make(folder: Path, made_from: dict[str, Any], make: Callable[[Path], Any]) -> None:
    draft = folder.with_name(DRAFT_PREFIX + folder.name)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        start = time.perf_counter()
        details = make(draft)
        manifest = {
            "format": FORMAT,
            "infer_bench": __version__,
            "made_from": made_from,
            "build_s": time.perf_counter() - start,
            "files": _hash_files(draft),
            "details": details,
        }
        write_manifest(draft, manifest)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    except InferBenchError as error:
        # Runtimes report a full disk in their own words, and it must not pass for a failed cell.
        if shutil.disk_usage(draft).free < _NEARLY_FULL_BYTES:
            raise StorageError(
                f"the disk under {folder.parent} is full. Free some space (see "
                "`infer-bench cache`), or choose another folder with --workdir"
            ) from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _hash_of(manifest: dict[str, Any]) -> str:
    return digest({key: value for key, value in manifest.items() if key != _OWN_HASH})


def _hash_files(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    names = (file.relative_to(folder).as_posix() for file in files)
    return {name: file_hash(folder / name) for name in names if name != MANIFEST_FILE}
