"""The source files that users' code is made of. They are read here, and never run."""

import ast
import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from infer_bench.workers.user_code import import_path, module_name, pickled_hash

_Walk = Callable[[ast.Module], Iterator[ast.AST]]


def source_text(reference: str, current: Path = Path()) -> bytes:
    """The source of the module of `module:function`, then of the user's modules that it imports."""
    if fingerprint := pickled_hash(reference):  # its bytes differ each time that it is written
        return fingerprint.encode()
    module = module_name(reference.rpartition(":")[0])
    folders = [Path(import_path(reference, current)), *(Path(each).resolve() for each in sys.path)]
    if not (place := _locate(module, folders)):
        return b""
    imported = set(_followed([module], folders, ast.walk).values()) - {place[1]}
    return b"".join(file.read_bytes() for file in (place[1], *sorted(imported)))


def source_hash(reference: str, current: Path = Path()) -> str:
    return hashlib.sha256(source_text(reference, current)).hexdigest()


def needs(modules: Iterable[str], folders: Sequence[Path], entry: str = "") -> dict[Path, Path]:
    """The user's files in `folders` that importing these may load, by their place there.

    `entry` is the `module:function` that will be called.
    """
    return _followed(modules, folders, lambda tree: _as_a_library(tree, entry.rpartition(":")[2]))


def imported_packages(file: Path) -> set[str]:
    tops = {module.partition(".")[0] for module in _imports(file, None, _as_a_library)}
    return tops - sys.stdlib_module_names - {""}


def _followed(modules: Iterable[str], folders: Sequence[Path], walk: _Walk) -> dict[Path, Path]:
    found, waiting, seen = {}, [*modules], set()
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
            found[file.relative_to(folder)] = file
            waiting += _imports(file, file.relative_to(folder).parts[:-1], walk)
    return found


def _as_a_library(tree: ast.Module, entry: str = "") -> Iterator[ast.AST]:
    """A module's nodes, without what runs only as a script: the main block and what it calls."""
    main = [s for s in tree.body if isinstance(s, ast.If) and "__main__" in ast.unparse(s.test)]
    rest = [statement for statement in tree.body if statement not in main]

    def names(statements: Sequence[ast.stmt]) -> set[str]:
        return {n.id for each in statements for n in ast.walk(each) if isinstance(n, ast.Name)}

    for_the_script = names(main) - names(rest) - {entry}
    for statement in rest:
        if not (isinstance(statement, ast.FunctionDef) and statement.name in for_the_script):
            yield from ast.walk(statement)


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


def _imports(file: Path, package: Sequence[str] | None, walk: _Walk) -> Iterator[str]:
    """Without its `package`, relative imports are left out."""
    with contextlib.suppress(SyntaxError):
        for node in walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package is not None or not node.level):
                parent = package[: len(package) + 1 - node.level] if package and node.level else ()
                base = [*parent, *filter(None, [node.module])]
                yield from (".".join([*base, alias.name]) for alias in node.names)
