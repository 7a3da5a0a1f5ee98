"""The pickling of a transformers model that reads its own hidden states, as segmenters do.

It collects them through two of that library's globals. A copy of one would never be filled, and
the other is filled only by a model's __init__, which unpickling does not run.
"""

import copyreg
import pkgutil
import sys
from dataclasses import dataclass
from typing import Any

_HOME = "transformers.utils.output_capturing"


@dataclass
class _Call:
    """It is unpickled as the function's result, so the pickle names nothing of ours."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def reduced(value: Any) -> tuple[Any, ...] | None:
    """What `__reduce__` should give, or None if the value needs nothing of this."""
    if not (home := sys.modules.get(_HOME)):
        return None
    if value is getattr(home, "_active_collector", None):
        return pkgutil.resolve_name, (f"{_HOME}:_active_collector",)
    fields = getattr(value, "__dict__", None)
    if not isinstance(fields, dict) or not fields.get("_output_capturing_hooks_installed"):
        return None
    registry = _Call(pkgutil.resolve_name, (f"{_HOME}:_CAN_RECORD_REGISTRY",))
    entry = _Call(dict.update, (registry, {str(type(value)): value._can_record_outputs}))
    state = value.__getstate__() | {"_registered": entry}
    return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
