"""The Python API."""

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any


def sweep(model: Any = None, **flags: Any) -> list[dict[str, Any]]:
    """Run a sweep, and return the rows of its `summary.json`.

    Keywords are the flags of `infer-bench sweep`, with `_` for `-`; a list may be text.
    `model` may also be an `nn.Module`, or a pair of one and its example inputs.
    Raises UsageError for bad input, and InferBenchError if the work cannot be done.
    """
    # Imported here, since every worker imports this package and may have only NumPy.
    from infer_bench.commands.deploy.workflow import deploy_each
    from infer_bench.commands.remote.workflow import Fleet, run_on_hosts
    from infer_bench.commands.request import parse
    from infer_bench.commands.sweep import preflight, run_folder, workflow
    from infer_bench.config.request import Request, normalise
    from infer_bench.config.source import MODULE_PREFIX, Source
    from infer_bench.core.row import as_dicts

    def request_for(model: Any) -> Request:
        given = normalise({"model": model, **{k.replace("_", "-"): v for k, v in flags.items()}})
        if "host" in given:
            return parse(given)
        request = run_folder.resolve(given)
        preflight.check(request)
        return request

    def run(request: Request) -> list[dict[str, Any]]:
        fleet = run_on_hosts(request) if request.hosts else Fleet.of_one(workflow.sweep(request))
        rows = [row for result in fleet.results for row in result.rows]
        if request.deploy:
            said = deploy_each(fleet.results, request)
            if any(row.chosen and row.fit_to_ship is False for row in rows):
                print(said, file=sys.stderr)  # it holds the warning
        return as_dicts(rows)

    module = model[0] if isinstance(model, tuple) and len(model) == 2 else model
    if not hasattr(module, "state_dict"):
        return run(request_for(model))
    # Recorded as module:function is, so that resuming needs the module to be given again.
    name = type(module).__name__
    request = request_for(f"{MODULE_PREFIX}{name}")
    with _pickled(model) as file:
        source = Source(name, "module", str(file), request.models[0].weights)
        return run(replace(request, models=(source,)))


@contextlib.contextmanager
def _pickled(model: Any) -> Iterator[Path]:
    import cloudpickle

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "module.pickle"
        with file.open("wb") as stream:
            pickle.dump([str(Path(entry).absolute()) for entry in sys.path], stream)
            cloudpickle.dump(model, stream)
        yield file
