import os

import numpy as np

from dense import runner
from infer_bench.engines.base import ONNX, Format, Option, Step, Unsupported, require

DENSE = Format("dense", "model.dense", is_data=True)


class Convert(Step):
    takes, gives = ONNX, DENSE

    def python(self, engine_python):
        if "DENSE_PYTHON" not in os.environ:
            raise Unsupported("set DENSE_PYTHON to a Python that has dense-tools")
        return os.environ["DENSE_PYTHON"]

    def version(self):
        return require("dense_tools", "Install it for $DENSE_PYTHON").__version__

    def run(self, job, folder):
        import dense_tools

        dense_tools.convert(job.source, folder / DENSE.file)


class Quantize(Step):
    takes = gives = DENSE
    revision = 1
    precision = "int8"
    needs_calibration = True
    options = {"clip": Option(r"[\d.]+", "100", "the percentile at which inputs are clipped")}

    def run(self, job, folder):
        layers = runner.read(job.source)
        values = np.concatenate([array for feed in job.calibration for array in feed.values()])
        for layer in layers:
            step = np.percentile(abs(values), float(job.options["clip"])) / 127
            values = runner.apply(layer, values)
            layer.update(input_step=step, weight_step=abs(layer["weights"]).max(0) / 127)
            layer["weights"] = runner.to_int8(layer["weights"], layer["weight_step"])
        runner.write(folder / DENSE.file, layers)
        return [f"calibrated on {len(values)} items"]
