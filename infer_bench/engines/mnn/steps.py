"""MNN's format, and the step that converts an ONNX graph to it."""

import json
import tempfile
from pathlib import Path

from infer_bench.core.errors import NotInstalled
from infer_bench.engines.base import Format, Step, StepJob
from infer_bench.engines.mnn import tools
from infer_bench.engines.mnn.output_types import output_types
from infer_bench.engines.mnn.session import ABOUT_FILE, MODEL_FILE, MODULE, SESSION
from infer_bench.models.steps import tool_versions

MNN = Format("mnn", MODEL_FILE, "an MNN model", is_data=True)
HOW_TO_GET = 'Install it: pip install ".[mnn]"'
_FLAGS = (
    "--useGeluApproximation=0",  # left alone, it puts the tanh formula in place of the exact one
    "--useOriginRNNImpl",  # left alone, it makes a loop of an LSTM, and crashes on PyTorch's
)


class Convert(Step):
    name = "to-mnn"
    gives = MNN

    def python(self, engine_python: str | None) -> str | None:
        return engine_python

    def version(self) -> str:
        if not (found := tool_versions("MNN")):
            raise NotInstalled(f"MNN is not installed. {HOW_TO_GET}")
        return found

    def run(self, job: StepJob, folder: Path) -> None:
        types, file = output_types(job.source), folder.resolve() / MODEL_FILE
        files = ("--modelFile", job.source.resolve(), "--MNNModel", file)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            outcome = tools.run("convert", "-f", "ONNX", *files, *_FLAGS, scratch=Path(scratch))
        if outcome.status or not file.exists():
            raise outcome.refusal("convert")
        api = MODULE if "has subgraphs" in outcome.output else SESSION
        (folder / ABOUT_FILE).write_text(json.dumps({"api": api, "output_types": types}))
