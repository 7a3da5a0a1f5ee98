"""The modules that a PyTorch file needs beside its runtime. The file is read, and never run."""

import pickletools
from pathlib import Path

from infer_bench.core.errors import InferBenchError
from infer_bench.store.migrations.pytorch_files import pickles_in


def pickled_modules(file: Path) -> set[str]:
    """Those that a PyTorch file names. Its pickle has protocol 2, which spells each one out."""
    pickles = pickles_in(file).values()
    steps = (step for each in pickles for step in pickletools.genops(each))
    names = {str(name) for code, name, _ in steps if code.name == "GLOBAL"}
    if own := [name for name in names if name.startswith("infer_bench.")]:
        raise InferBenchError(
            f"{file} needs {own[0].replace(' ', '.')}, so it cannot run without infer-bench. "
            "Deploy another engine's cell"
        )
    return {name.split()[0] for name in names} - {"__builtin__", "copy_reg"}
