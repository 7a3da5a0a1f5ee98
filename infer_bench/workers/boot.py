"""The script that a worker process starts from.

It loads this package by its path, so that the worker's Python needs no infer-bench installed and
sees none of the coordinator's other packages.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("infer_bench", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["infer_bench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["infer_bench"])

    from infer_bench.workers.server import main

    main()
