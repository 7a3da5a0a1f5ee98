"""ncnn's format, and the steps that make it. Each imports its tools only when it runs."""

from pathlib import Path

from infer_bench.core.precision import Precision
from infer_bench.engines.base import Format, Step, StepJob, require
from infer_bench.engines.ncnn.session import PARAM_FILE
from infer_bench.models.steps import required_versions

NCNN = Format("ncnn", PARAM_FILE, "ncnn's pair of files", is_data=True)
HOW_TO_GET = 'Run pip install ".[ncnn]" in the checkout'


class Convert(Step):
    name = "to-ncnn"
    gives = NCNN

    def version(self) -> str:
        return required_versions("pnnx", "ncnn", "onnx", fix=HOW_TO_GET)

    def run(self, job: StepJob, folder: Path) -> None:
        require("ncnn", HOW_TO_GET)
        from infer_bench.engines.ncnn.converting import convert

        convert(job.source, job.model, folder)


class Quantize(Step):
    name = "ncnn-int8"
    takes = gives = NCNN
    precision = Precision.INT8
    needs_calibration = True

    def version(self) -> str:
        return required_versions("ncnn", fix=HOW_TO_GET)

    def run(self, job: StepJob, folder: Path) -> None:
        from infer_bench.engines.ncnn.int8 import quantize

        assert job.calibration
        quantize(job.source.parent, job.calibration, folder)
