"""The caller's nn.Module as files that a worker can load. The module itself is left as it is."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infer_bench.config.flags import Given
from infer_bench.config.source import Source
from infer_bench.core.errors import require
from infer_bench.harness.request import parse


@contextlib.contextmanager
def saved(module: Any, examples: Any, given: Given) -> Iterator[Path]:
    require("torch", "Install it: pip install torch")
    from infer_bench.models import torch_file

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "module.pt"
        paths = [str(Path(entry).absolute()) for entry in sys.path]
        file.with_name(torch_file.CALLERS_PATHS).write_text(json.dumps(paths))
        if left_out := torch_file.save((module, examples), file):
            traced = _traced(module, examples, given)
            torch_file.save((sorted(left_out), traced), file.with_name(torch_file.CALLERS_TRACE))
        yield file


def _traced(module: Any, examples: Any, given: Given) -> tuple[Any, list[Any]] | None:
    """What the whole module computes, and on which inputs. Only this process has all of it."""
    from infer_bench.models import module_copies, networks

    shapes = {name: each[0] for name, each in parse(given).shapes.items()}
    with contextlib.suppress(Exception):  # the worker says what is wrong, if the copy fails too
        made = module_copies.copy_of(module), examples
        network = networks.of_users_module(made, Source("", "module", ""), shapes)
        return networks.traced(network), list(network.examples.values())
    return None
