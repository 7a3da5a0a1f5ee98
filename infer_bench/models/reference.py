"""What a model should give: PyTorch at FP32, else the plain graph."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import GRAPH_FILE, Manifest
from infer_bench.data.inputs import Inputs, Sample
from infer_bench.models.ort_session import plain_session, session_options


def runner(
    model: Manifest, exported: Path, items: Inputs, batch: int, threads: int = 0
) -> Callable[[int], Sequence[np.ndarray]]:
    """A function that gives the outputs of the call that starts at an item."""
    return calls_on(load(model, exported, threads), items, batch)


def calls_on(
    call: Callable[[Sample], Sequence[np.ndarray]], items: Inputs, batch: int
) -> Callable[[int], Sequence[np.ndarray]]:
    def run(start: int) -> Sequence[np.ndarray]:
        try:
            return call(items.batch(start, batch))
        except Exception as error:
            raise UsageError(
                f"the model fails on {items.names()[start]} ({one_line(error, 300)}). "
                "Give inputs that it takes, with --data"
            ) from error

    return run


def load(model: Manifest, exported: Path, threads: int) -> Callable[[Sample], Sequence[np.ndarray]]:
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
