"""The script that a worker process starts from.

It loads this package by its path, so that the worker's Python needs no infer-bench installed and
sees none of the coordinator's other packages.

With `--legacy` it is a legacy worker, which runs on Python 3.6 or later, as old JetPacks have. It
may be sent only the tasks whose modules say that they do too. See docs/development.md.
"""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    if "--legacy" in sys.argv:
        # Empty packages stand for the two whose __init__.py needs Python 3.10.
        for name, folder in (("", here.parent), (".engines", here.parent / "engines")):
            package = sys.modules[f"infer_bench{name}"] = ModuleType(f"infer_bench{name}")
            package.__path__ = [str(folder)]
    else:
        spec = importlib.util.spec_from_file_location("infer_bench", here.parent / "__init__.py")
        assert spec and spec.loader
        sys.modules["infer_bench"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["infer_bench"])

    from infer_bench.workers.server import main

    main()
