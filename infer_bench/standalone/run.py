"""The way into this folder for `python run.py --help` and for `from run import Model`.

Python loads a script outside any package. So this one imports its folder as a package, under a
name that no other deployment in the process has.
"""

import hashlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path


def _import_folder(folder: Path) -> str:
    # A folder may be replaced while the process lives, so its path alone does not identify it.
    identity = os.fsencode(folder) + (folder / "deployment.json").read_bytes()
    name = f"deployed_{hashlib.sha256(identity).hexdigest()[:12]}"
    spec = ModuleSpec(name, loader=None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    return name


try:
    _package = _import_folder(Path(__file__).resolve().parent)
except OSError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f"{error}. Copy the whole deployed folder")
_command = importlib.import_module(".run_command", _package)
Model, ItemError, self_test = _command.Model, _command.ItemError, _command.self_test

if __name__ == "__main__":
    sys.exit(_command.main())
