"""Files that our dependencies ship."""

from importlib.util import find_spec
from pathlib import Path

from infer_bench.core.errors import InferBenchError


def shipped_file(package: str, name: str) -> Path:
    """Found without importing the package, which would take seconds."""
    spec = find_spec(package)
    if not spec or not spec.origin:
        raise InferBenchError(f"{package}, which has the sample data, is missing. Give --data")
    return Path(spec.origin).parent / name
