"""MNN's format, and the step that makes it. It imports ONNX only when it runs."""

from pathlib import Path

from infer_bench.engines.base import Format, Step, StepJob
from infer_bench.engines.mnn.session import MODEL_FILE
from infer_bench.models.steps import required_versions

MNN = Format("mnn", MODEL_FILE, "an MNN model", is_data=True)
HOW_TO_GET = 'Run pip install ".[mnn]" in the checkout'


class Convert(Step):
    name = "to-mnn"
    gives = MNN
    revision = 4

    def version(self) -> str:
        return required_versions("MNN", "onnx", fix=HOW_TO_GET)

    def run(self, job: StepJob, folder: Path) -> None:
        from infer_bench.engines.mnn.converting import convert

        convert(job.source.resolve(), folder.resolve())
