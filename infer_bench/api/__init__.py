"""The Python API. It turns objects into the files that flags name, and calls the same workflows."""

from infer_bench.api.measuring import build, explain, sweep, tune
from infer_bench.api.results import Findings, Results
from infer_bench.api.stored import compare, load, report

__all__ = [
    "Findings",
    "Results",
    "build",
    "compare",
    "explain",
    "load",
    "report",
    "sweep",
    "tune",
]
