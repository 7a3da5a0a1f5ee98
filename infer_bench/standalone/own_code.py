"""The user's modules in code/, kept apart from those of other deployed folders.

They import each other by their plain names, and a pickle names them so too. Python has one module
for each name, so folders that share a name take turns, each with its own in `sys.modules`.
"""

import contextlib
import hashlib
import importlib
import inspect
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

# Each folder has a copy of this module, and all must see one state. Its name ends with a number,
# to be raised if one copy's `OwnCode` could not work with another's.
_process = vars(sys).setdefault(
    "_deployed_own_code_1", SimpleNamespace(codes={}, turns={}, changed=threading.Condition())
)


class OwnCode:
    """One folder's code/, which may be empty. All models of that folder share it: see `of`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = dict(_module_files(folder))
        self._top_names = {name.partition(".")[0] for name in self._files}
        self._one_at_a_time = threading.Lock()
        self._importable = False
        # What it has in `sys.modules` and `sys.path` while it is importable.
        self._modules: dict[str, ModuleType] = {}
        self._paths = [str(folder)] if folder.is_dir() else []

    @classmethod
    def of(cls, folder: Path, deployment: dict[str, Any]) -> "OwnCode":
        """The folder's shared instance. Raise if the current folder lacks a file that it opens."""
        for name in deployment["read_from_current_folder"]:
            if file_hash(Path(name)) != deployment["code"][name]:
                raise RuntimeError(
                    f"this model's code opens {name} from the current folder, which lacks the one "
                    f"that was measured. Run it from {folder}"
                )
        return _process.codes.setdefault((folder, *deployment["code"].values()), cls(folder))

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Make these modules importable by their names. Any number of threads may be inside."""
        turns = _process.turns  # running or waiting, in order of arrival
        ticket = (threading.current_thread(), self)
        if ticket in turns:
            yield
            return

        def is_due() -> bool:
            earlier = itertools.takewhile(lambda each: each != ticket, turns)
            return not any(self._clashes_with(turns[each]) for each in earlier)

        try:
            with _process.changed:
                turns[ticket] = self
                _process.changed.wait_for(is_due)
                # The calling program may have put `sys.path` back as it was.
                if not (self._importable and all(each in sys.path for each in self._paths)):
                    self._take_names()
            yield
        finally:
            with _process.changed:
                turns.pop(ticket, None)
                _process.changed.notify_all()

    def function(self, reference: str, copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap `module:function` for any thread. It may keep state, and reuse what it returns."""
        module, _, name = reference.rpartition(":")
        with self.turn():
            own = operator.attrgetter(name)(importlib.import_module(module))

        def call(argument: Any) -> Any:
            with self.turn(), self._one_at_a_time:
                return copy(own(argument))

        return call

    def _clashes_with(self, other: "OwnCode") -> bool:
        return other is not self and not self._top_names.isdisjoint(other._top_names)

    def _take_names(self) -> None:
        for other in [*_process.codes.values()]:
            if other._importable and self._clashes_with(other):
                other._give_up_names()
        self._check_names()
        sys.modules.update(self._modules)
        sys.path = [*self._paths, *sys.path]  # a new list, since an import may be walking the old
        self._importable = True

    def _give_up_names(self) -> None:
        names = [name for name in [*sys.modules] if name.partition(".")[0] in self._top_names]
        self._modules = {name: sys.modules.pop(name) for name in names}
        # The code may have added folders of its own.
        added = (each for each in sys.path if Path(each).is_relative_to(self.folder))
        self._paths = [*dict.fromkeys([*added, *self._paths])]
        sys.path = [each for each in sys.path if each not in self._paths]
        self._importable = False

    def _check_names(self) -> None:
        """The calling program's modules cannot be set aside, since it does not wait for turns."""
        for name, file in self._files.items():
            other = getattr(sys.modules.get(name), "__file__", None)
            if other and file_hash(Path(other)) != file_hash(file):
                raise RuntimeError(
                    f"{file} cannot be imported, since this process has another '{name}', from "
                    f"{other}. Rename one of them, or run this model in a process of its own"
                )


def file_hash(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _module_files(folder: Path) -> Iterator[tuple[str, Path]]:
    for file in folder.rglob("*"):
        if file.suffix != ".pyc" and (stem := inspect.getmodulename(file)):
            name = ".".join([*file.parent.relative_to(folder).parts, stem])
            yield name.removesuffix(".__init__"), file
