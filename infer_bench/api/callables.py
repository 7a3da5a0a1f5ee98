"""Writes a callable as a module that unpickles it, so that it goes wherever `file.py:name` does."""

import base64
import contextlib
import dis
import io
import keyword
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from infer_bench.api.fingerprint import fingerprint
from infer_bench.core.errors import UsageError, one_line
from infer_bench.store.cache import MODELS, Cache
from infer_bench.workers import pickling, user_code, user_files

MOST_BYTES = 256 * 2**20
_OPENING = '''"""`{name}`, as it was handed to infer-bench's Python API."""

import base64
import pickle
import sys
from typing import TYPE_CHECKING
'''
_VERSION_CHECK = """
if sys.version_info[:2] != ({0}, {1}):
    raise RuntimeError("{name} is bytecode for Python {0}.{1}. Run this with that version")
"""


def write(function: Callable[..., Any], flag: str, cache: Cache) -> str:
    """Write the function into the cache, and return its `file.py:name`."""
    name = _name(function, flag)
    try:
        with _pickled(function) as pickler:
            identity = fingerprint(function)
    except Exception as error:  # whatever it holds may raise anything
        raise UsageError(
            f"{flag}={name} cannot be sent to another process ({one_line(error, 200)}). "
            "Have it open files, locks and connections when it is called"
        ) from error
    if len(pickler.content) > MOST_BYTES:
        raise UsageError(
            f"{flag}={name} holds {len(pickler.content) >> 20} MB with the values that it uses; "
            f"the limit is {MOST_BYTES >> 20} MB. Have it read them from a file"
        )
    file = user_code.pickled_file_name(identity)

    def make(folder: Path) -> None:
        (folder / file).write_text(_module_text(name, pickler), encoding="utf-8")

    artifact = cache.get(MODELS, f"{flag}-{name}", {"callable": identity}, make)
    return f"{(artifact.folder / file).absolute()}:{name}"


class _Pickler(pickling.Pickler):
    """A pickler that notes the modules that the pickle, and the code in it, will import."""

    def __init__(self, function: Callable[..., Any]) -> None:
        stream = io.BytesIO()
        super().__init__(stream)
        self.modules: set[str] = set()
        self.imported_when_called: set[str] = set()
        self.has_bytecode = False
        self.dump(function)
        self.content = stream.getvalue()

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, CodeType):
            self.has_bytecode = True
            imports = (each for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME")
            self.imported_when_called.update(each.argval for each in imports)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif reduced is NotImplemented and callable(value) and hasattr(value, "__name__"):
            self.modules.add(getattr(value, "__module__", None) or type(value).__module__)
        return reduced


@contextlib.contextmanager
def _pickled(function: Callable[..., Any]) -> Iterator[_Pickler]:
    """Pickle the user's own modules by value, so that the pickle stands alone."""
    with contextlib.ExitStack() as stack:
        while True:
            pickler = _Pickler(function)
            own = _own_modules(pickler.modules - cloudpickle.list_registry_pickle_by_value())
            if not own:
                break
            for name in own:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        if late := _own_modules(pickler.imported_when_called):
            raise ValueError(f"it imports your {late[0]} when called; import that at the top")
        pickler.modules -= {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        yield pickler


def _own_modules(names: set[str]) -> list[str]:
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in sorted(names)}
    own = [
        name
        for name, file in files.items()
        if file and file.endswith(".py") and not user_files.is_installed(Path(file))
    ]
    editable = metadata.packages_distributions() if own else {}
    return [name for name in own if name.partition(".")[0] not in editable]


def _name(function: Callable[..., Any], flag: str) -> str:
    wrapped = getattr(function, "func", function)  # by functools.partial
    name = getattr(wrapped, "__name__", type(wrapped).__name__)
    return name if name.isidentifier() and not keyword.iskeyword(name) else flag


def _module_text(name: str, pickler: _Pickler) -> str:
    text = _OPENING.format(name=name)
    tops = {each.partition(".")[0] for each in pickler.modules | pickler.imported_when_called}
    if needed := sorted(tops - sys.stdlib_module_names - {""}):
        text += "\nif TYPE_CHECKING:  # what it needs, from which requirements.txt is written\n"
        text += "".join(f"    import {module}\n" for module in needed)
    if pickler.has_bytecode:
        text += _VERSION_CHECK.format(*sys.version_info[:2], name=name)
    encoded = base64.encodebytes(pickler.content).decode()
    return f'{text}\n{name} = pickle.loads(base64.b64decode("""\n{encoded}"""))\n'
