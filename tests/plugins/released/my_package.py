import shutil

from infer_bench.engines.base import Engine, Evidence, Runtime, Unsupported, require


class Reference(Engine):
    def probe(self, target):
        if target.precision != "fp32":
            raise Unsupported("it computes in FP32 only. Ask for --precision fp32")
        return Runtime(require("onnx", "Install it: pip install onnx").__version__)

    def recipe(self, target):
        return "fp32"

    def build(self, job, folder):
        shutil.copy(job.source, folder / "model.onnx")

    def load(self, job, folder):
        return Session(folder / "model.onnx")


class Session:
    settings = {}

    def __init__(self, file):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(file))

    def __call__(self, feed):
        return self.evaluator.run(None, feed)

    def evidence(self, feed):
        return Evidence(asked_for="cpu", work=(), source="unknown")
