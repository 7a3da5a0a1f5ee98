"""The modules that a PyTorch file needs beside its runtime. The file is read, and never run."""

import pickletools
import zipfile
from pathlib import Path

from infer_bench.core.errors import InferBenchError
from infer_bench.engines.pytorch.session import RELEASED_REVIVE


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
