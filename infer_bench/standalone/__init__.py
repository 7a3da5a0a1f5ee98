"""A deployed model, which runs without infer-bench. Its `Model` is in deployed_model.py.

`--deploy` copies this package as it is, and adds the engine's runner as `engine_runner`. So its
modules import each other by relative imports, and nothing else of infer-bench. Their names are
unlike a program's own, which they would hide once the folder is on `sys.path`.
"""

from typing import TYPE_CHECKING

__all__ = ["ItemError", "Model"]

if TYPE_CHECKING:
    from .deployed_model import Model
    from .raw_items import ItemError
else:
    # They are imported on first use, since Python 3.6 can import `engine_runner` but not `Model`.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from .deployed_model import Model
        from .raw_items import ItemError

        return Model if name == "Model" else ItemError
