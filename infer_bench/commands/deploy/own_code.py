"""The Python code that a deployment needs beside its runtime. It is read here, and never run."""

import ast
import contextlib
import pickletools
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from infer_bench.core.errors import InferBenchError
from infer_bench.engines.pytorch.session import RELEASED_REVIVE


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


def pickled_modules(file: Path) -> set[str]:
    """Those that a PyTorch file names. Its pickle has protocol 2, which spells each one out."""
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return set()
    with zipfile.ZipFile(file) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl")]
    steps = (step for each in pickles for step in pickletools.genops(each))
    names = {str(name) for code, name, _ in steps if code.name == "GLOBAL"}
    names.discard(" ".join(RELEASED_REVIVE))
    if own := [name for name in names if name.startswith("infer_bench.")]:
        raise InferBenchError(
            f"{file} needs {own[0].replace(' ', '.')}, so it cannot run without infer-bench. "
            "Deploy another engine's cell"
        )
    return {name.split()[0] for name in names} - {"__builtin__", "copy_reg"}


def needs(modules: Iterable[str], folders: Sequence[Path]) -> Needs:
    """Follows imports through the user's files in `folders`."""
    found, waiting, seen = Needs(), [*modules], set()
    # Installed packages are named in requirements.txt, and not copied.
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    own = [f for f in folders if not any(f.is_relative_to(prefix / "lib") for prefix in prefixes)]
    while waiting:
        module = waiting.pop()
        top = module.partition(".")[0]
        if module in seen or top in sys.stdlib_module_names or not top:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        files = (f.joinpath(*module.split(".")) for f in own)
        options = (
            (folder, file)
            for folder, stem in zip(own, files, strict=True)
            for file in (stem / "__init__.py", stem.with_suffix(".py"))
        )
        if place := next((each for each in options if each[1].is_file()), None):
            folder, file = place
            found.files[file.relative_to(folder)] = file
            waiting += _imports(file, file.relative_to(folder).parts[:-1])
        else:
            found.packages.add(top)
    found.packages -= {Path(file.parts[0]).stem for file in found.files}
    return found


def _imports(file: Path, package: Sequence[str]) -> Iterator[str]:
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = package[: len(package) + 1 - node.level] if node.level else ()
                base = [*parent, *filter(None, [node.module])]
                yield from (".".join([*base, alias.name]) for alias in node.names)
