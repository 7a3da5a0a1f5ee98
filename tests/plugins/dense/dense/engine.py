import shutil

from dense.runner import Runner
from dense.steps import DENSE, Quantize
from infer_bench.engines.base import Engine, Evidence, Runtime, Unsupported, Work


class Dense(Engine):
    takes = DENSE
    options = Quantize.options
    runner = "dense.runner"

    def recipe(self, target):
        converted = ["fuse", "to-dense"]
        return [*converted, "dense-int8"] if target.precision == "int8" else converted

    def probe(self, target):
        if target.precision not in ("fp32", "int8"):
            raise Unsupported("it computes in FP32 or INT8. Ask for one of those")
        return Runtime("1.0")

    def build(self, job, folder):
        shutil.copy(job.source, folder)

    def load(self, job, folder):
        return Session(folder, None)


class Session(Runner):
    settings = {}

    def evidence(self, feed):
        weights = [layer["weights"] for layer in self.layers]
        work = (Work("cpu", "int8" if w.dtype == "int8" else "fp32", w.size) for w in weights)
        return Evidence(asked_for="cpu", work=tuple(work))
