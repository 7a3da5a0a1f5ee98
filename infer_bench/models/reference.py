"""What a model should give: PyTorch at FP32, else the plain graph."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import GRAPH_FILE, Manifest
from infer_bench.data.inputs import Inputs, Sample
from infer_bench.models.ort_session import plain_session, session_options

Outputs = Sequence[np.ndarray]


def runner(
    model: Manifest, exported: Path, batch: int, threads: int = 0
) -> Callable[[Inputs, int], Outputs]:
    """A function that gives the outputs of the call that starts at one of some items."""
    call = _load(model, exported, threads)

    def run(items: Inputs, start: int) -> Outputs:
        try:
            return call(items.batch(start, batch))
        except Exception as error:
            name, advice = items.names()[start], "Give inputs that it takes, with --data"
            if sizes := "x".join(map(str, items.sizes(start).values())):
                name += f", at its own size of {sizes}"
                advice = (
                    "If it takes only some sizes, bring the items to those, or give one --shape"
                )
            raise UsageError(
                f"the model fails on {name} ({one_line(error, 300)}). {advice}"
            ) from error

    return run


def _load(model: Manifest, exported: Path, threads: int) -> Callable[[Sample], Outputs]:
    if not model.torch_file:
        session = plain_session(exported / GRAPH_FILE, session_options("off", threads))
        return lambda feed: session.run(None, feed)
    import torch

    from infer_bench.models import torch_file

    torch.set_num_threads(threads)
    module = torch_file.load(exported / model.torch_file, model.import_paths)

    @torch.inference_mode()
    def run(feed: Sample) -> list[np.ndarray]:
        result = module(*map(torch.from_numpy, feed.values()))
        return [tensor.numpy() for tensor in torch_file.output_tensors(result)]

    return run
