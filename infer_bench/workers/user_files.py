"""The source files that users' code is made of. They are read here, and never run."""

import ast
import contextlib
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from infer_bench.workers.user_code import import_path, module_name, pickled_hash


@dataclass
class Needs:
    files: dict[Path, Path] = field(default_factory=dict)  # the user's own, by their place in code/
    packages: set[str] = field(default_factory=set)  # top-level names of all other modules

    def requirements(self) -> Iterator[str]:
        owners = metadata.packages_distributions() if self.packages else {}
        for package in sorted(self.packages):
            for owner in owners.get(package, [])[:1]:
                yield f"{owner}=={metadata.version(owner).partition('+')[0]}"
            if package not in owners:
                yield f"# your code imports {package}, which was not found"


def source_text(reference: str) -> bytes:
    """Of the module of `module:function`, and then of the user's own modules that it imports."""
    if fingerprint := pickled_hash(reference):  # its bytes differ each time that it is written
        return fingerprint.encode()
    module = module_name(reference.rpartition(":")[0])
    folders = [Path(import_path(reference)), *(Path(each).resolve() for each in sys.path)]
    if not (place := _locate(module, folders)):
        return b""
    imported = set(needs([module], folders).files.values()) - {place[1]}
    return b"".join(file.read_bytes() for file in (place[1], *sorted(imported)))


def source_hash(reference: str) -> str:
    return hashlib.sha256(source_text(reference)).hexdigest()


def needs(modules: Iterable[str], folders: Sequence[Path]) -> Needs:
    """Follows imports through the user's files in `folders`."""
    found, waiting, seen = Needs(), [*modules], set()
    own = [folder for folder in folders if not _holds_installed_packages(folder)]
    while waiting:
        module = waiting.pop()
        top = module.partition(".")[0]
        if module in seen or top in sys.stdlib_module_names or not top:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        if place := _locate(module, own):
            folder, file = place
            found.files[file.relative_to(folder)] = file
            waiting += _imports(file, file.relative_to(folder).parts[:-1])
        else:
            found.packages.add(top)
    found.packages -= {Path(file.parts[0]).stem for file in found.files}
    return found


def is_installed(file: Path) -> bool:
    return any(map(_holds_installed_packages, file.resolve().parents))


def _holds_installed_packages(folder: Path) -> bool:
    in_python = any(folder.is_relative_to(Path(p, "lib")) for p in (sys.prefix, sys.base_prefix))
    return in_python or folder.name in ("site-packages", "dist-packages")


def _locate(module: str, folders: Sequence[Path]) -> tuple[Path, Path] | None:
    """The first of `folders` that has it, and its file."""
    for folder in folders:
        stem = folder.joinpath(*module.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return folder, file
    return None


def _imports(file: Path, package: Sequence[str]) -> Iterator[str]:
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = package[: len(package) + 1 - node.level] if node.level else ()
                base = [*parent, *filter(None, [node.module])]
                yield from (".".join([*base, alias.name]) for alias in node.names)
