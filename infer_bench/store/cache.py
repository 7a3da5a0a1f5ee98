"""The artifact cache: one folder for each thing made, named by everything it was made from."""

import contextlib
import json
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from infer_bench.core.artifact import Artifact, artifact_hash
from infer_bench.core.errors import InferBenchError, NotBuilt, StorageError
from infer_bench.core.manifest import Manifest
from infer_bench.core.serialization import digest, dumps, file_hash, from_plain, to_plain
from infer_bench.core.task import HEADS
from infer_bench.core.version import __version__
from infer_bench.store import ledger
from infer_bench.store.files import GIT_IGNORE_FILE, ignore_in_git, slug, writing
from infer_bench.store.migrations.artifacts import has_own_hash
from infer_bench.system.privacy import last_parts

MODELS, ENGINES = "models", "engines"
MANIFEST_FILE = "manifest.json"
DRAFT_PREFIX, KEEPSAKES, _LOCKS = ".draft-", ".keepsakes", ".locks"
FORMAT = 1
_OWN_HASH = "hash"
_NEARLY_FULL_BYTES = 1 << 20
# Files that are only ever read as data. Any other may be a pickle, a plan or a module.
_DATA_SUFFIXES = (".onnx", ".data", ".xml", ".bin", ".npy", ".npz", ".json", ".jsonl", ".csv")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    plain = to_plain(manifest)
    (folder / MANIFEST_FILE).write_text(dumps(plain | {_OWN_HASH: _hash_of(plain)}, indent=1))


def read_artifact(folder: Path, details: Any = Any) -> Artifact | None:
    """The artifact in `folder`, unless it is missing, cut off or altered."""
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        if has_own_hash(manifest) and manifest[_OWN_HASH] != _hash_of(manifest):
            return None
        from_plain(details, manifest["details"])
        artifact: Artifact = from_plain(Artifact, manifest | {"folder": str(folder), "holds": None})
        whole = manifest["format"] == FORMAT and _hash_files(folder) == artifact.files
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return artifact if whole else None


def folders_in(place: Path, fits: Callable[[Any], bool]) -> Iterator[Path]:
    """The artifacts' folders whose manifests fit. Their files are not looked at."""
    for file in sorted(place.glob(f"*/{MANIFEST_FILE}")):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            if fits(json.loads(file.read_bytes())):
                yield file.parent


def with_hash(*hashes: str) -> Callable[[Any], bool]:
    return lambda manifest: artifact_hash(manifest["files"]) in hashes


class Cache:
    """An entry that may hold code serves only if this user made it, and is otherwise made again.

    `opaque` says that an entry is in a format that we do not know, and so may hold code.
    """

    def __init__(self, workdir: Path, look_only: bool = False) -> None:
        self.workdir, self.look_only = workdir, look_only
        self._verified: dict[Path, Artifact] = {}
        self._keepsakes: set[Path] = set()

    def find(
        self,
        area: str,
        name: str,
        made_from: dict[str, Any],
        details: Any = Any,
        opaque: bool = False,
    ) -> Artifact | None:
        folder = self._folder(area, name, made_from)
        if folder not in self._verified and (artifact := read_artifact(folder, details)):
            is_code = opaque or _may_hold_code(artifact)
            if is_code and _fingerprint(artifact) not in ledger.recorded():
                return None
            self._verified[folder] = artifact
            self._mark_used(folder)
        return self._verified.get(folder)

    def find_graph(self, name: str, made_from: dict[str, Any]) -> Artifact | None:
        """An exported model as if it had no PyTorch file, whoever made it."""
        artifact = read_artifact(self._folder(MODELS, name, made_from), Manifest)
        if not artifact:
            return None
        self._mark_used(artifact.folder)
        graph = artifact.without_module()
        return None if _may_hold_code(graph) else graph

    def get(
        self,
        area: str,
        name: str,
        made_from: dict[str, Any],
        make: Callable[[Path], Any],
        details: Any = Any,
        opaque: bool = False,
    ) -> Artifact:
        """`make` fills an empty folder, and returns its manifest's details, of that type."""
        if found := self.find(area, name, made_from, details, opaque):
            return found
        if self.look_only:
            raise NotBuilt(name)
        folder = self._folder(area, name, made_from)
        locks = folder.parent / _LOCKS
        with writing(folder.parent):
            locks.mkdir(parents=True, exist_ok=True)
            ignore_in_git(locks)
            # Another machine may share this workdir, and may make it while we wait.
            with FileLock(locks / folder.name):
                if found := self.find(area, name, made_from, details, opaque):
                    return found
                made = _make(folder, made_from, make)
                if opaque or _may_hold_code(made):
                    ledger.record([_fingerprint(made)])
        self._verified[folder] = made
        return made

    def keepsakes(self, name: str) -> Path:
        """An engine's folder. It holds only files that `record_keepsakes` has seen, or new ones."""
        folder = self._side_folder(name)
        if not self.look_only and folder not in self._keepsakes:
            with writing(folder):
                ledger.remove_unrecorded(folder)
            self._keepsakes.add(folder)
        return folder

    def record_keepsakes(self) -> None:
        for folder in self._keepsakes:
            ledger.record_files(folder)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for large files, on the workdir's disk. `cache` lists one that a kill left."""
        place = self._side_folder("scratch")
        with writing(place):
            folder = tempfile.TemporaryDirectory(dir=place.resolve())
        with folder:
            yield Path(folder.name)

    def _side_folder(self, name: str) -> Path:
        folder = self.workdir / ENGINES / KEEPSAKES / slug(name)
        if not self.look_only:
            with writing(folder):
                for level in (folder.parent, folder):
                    if level.is_symlink():  # what it leads to is not ours to delete
                        level.unlink()
                folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # a read-only cache still serves
                ignore_in_git(folder.parent)
        return folder

    def _mark_used(self, folder: Path) -> None:
        if not self.look_only:
            with contextlib.suppress(OSError):  # a read-only cache still serves
                ignore_in_git(folder)  # a copy may have lost that file
                os.utime(folder)  # for pruning by last use

    def _folder(self, area: str, name: str, made_from: dict[str, Any]) -> Path:
        return self.workdir / area / f"{slug(last_parts(name))}-{digest(made_from)[:12]}"


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder of the same name, to rename to `folder` when whole. Git does not see it."""
    holder = folder.absolute().with_name(DRAFT_PREFIX + folder.absolute().name)
    draft = holder / folder.absolute().name
    shutil.rmtree(holder, ignore_errors=True)
    try:
        holder.mkdir(parents=True)
        ignore_in_git(holder)
        draft.mkdir()
        yield draft
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def _make(folder: Path, made_from: dict[str, Any], make: Callable[[Path], Any]) -> Artifact:
    with drafting(folder) as draft, _noticing_a_full_disk(folder.parent):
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
        ignore_in_git(draft)
        if not (made := read_artifact(draft)):
            raise StorageError(f"{folder} changed while it was written. Check the disk")
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    return replace(made, folder=folder)


@contextlib.contextmanager
def _noticing_a_full_disk(place: Path) -> Iterator[None]:
    try:
        yield
    except InferBenchError as error:
        # Runtimes report a full disk in their own words, and it must not pass for a failed cell.
        if shutil.disk_usage(place).free < _NEARLY_FULL_BYTES:
            raise StorageError(
                f"the disk under {place} is full. Free some space (see "
                "`infer-bench cache`), or choose another folder with --workdir"
            ) from error
        raise


def _may_hold_code(artifact: Artifact) -> bool:
    """A manifest can add to what counts as code, by naming some, and can take nothing away."""
    details = artifact.details if isinstance(artifact.details, dict) else {}
    return bool(
        any(Path(name).suffix.lower() not in _DATA_SUFFIXES for name in artifact.files)
        or details.get("torch_file")
        or details.get("import_paths")
        or details.get("head") not in (None, *HEADS)
        or embeds_a_plan(artifact)
    )


def embeds_a_plan(artifact: Artifact) -> bool:
    """ONNX Runtime loads the plan in an EPContext node. The coordinator cannot parse a graph."""
    graphs = (artifact.folder / name for name in artifact.files if name.endswith(".onnx"))
    return any(map(_names_ep_context, graphs))


def _names_ep_context(graph: Path) -> bool:
    if not graph.stat().st_size:
        return False
    with graph.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"EPContext") >= 0


def _fingerprint(artifact: Artifact) -> str:
    return ledger.hash_of(artifact.files, artifact.details)


def _hash_of(manifest: dict[str, Any]) -> str:
    return digest({key: value for key, value in manifest.items() if key != _OWN_HASH})


def _hash_files(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    names = (file.relative_to(folder).as_posix() for file in files)
    ours = (MANIFEST_FILE, GIT_IGNORE_FILE)
    return {name: file_hash(folder / name) for name in names if name not in ours}
