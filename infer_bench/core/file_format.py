"""The kinds of file that `--variant` takes."""

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.serialization import TextEnum


class FileFormat(TextEnum):
    ONNX = "onnx"
    IR = "openvino-ir"
    PLAN = "tensorrt-plan"

    @property
    def described(self) -> str:
        return _TRAITS[self][0]

    @property
    def file_name(self) -> str:
        """Of its copy in the cache."""
        return _TRAITS[self][1]


_TRAITS = {
    FileFormat.ONNX: ("an ONNX graph", GRAPH_FILE),
    FileFormat.IR: ("an OpenVINO IR", "model.xml"),
    FileFormat.PLAN: ("a TensorRT plan", "model.engine"),
}
