"""The session as a sweep loads it. ncnn does not say what ran, so its file and settings must."""

from pathlib import Path
from typing import Any

from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.ncnn import files
from infer_bench.engines.ncnn.session import Runner
from infer_bench.engines.targets import deployment_of

_WHERE = "CPU"
# These have multiply-adds too, which are the rest of the model's.
_PRODUCTS = ("Gemm", "MatMul", "Einsum", "MultiHeadAttention", "SDPA", "RNN", "LSTM", "GRU")


class NcnnSession(Runner):
    def __init__(self, job: Job, folder: Path, fp16: bool) -> None:
        self._job, self._folder = job, folder
        super().__init__(folder, deployment_of(job, {"use_fp16_arithmetic": fp16}))
        options = self.net.opt
        values = {name: getattr(options, name) for name in dir(options) if name[0] != "_"}
        self.settings: dict[str, Any] = {k: v for k, v in values.items() if isinstance(v, int)}

    def evidence(self, feed: Feed) -> Evidence:
        extractor = self.extractor(self.passes(feed)[0])
        extractor.set_light_mode(False)
        work, products, others = [], {}, []
        for layer, loaded in zip(files.read_layers(self._folder), self.net.layers(), strict=True):
            in_fp16 = self.settings["use_fp16_arithmetic"] and loaded.support_fp16_storage
            precision = Precision.FP16 if in_fp16 else Precision.FP32
            if layer.kind in files.WEIGHT_COUNT and layer.number(files.WEIGHT_COUNT[layer.kind]):
                ends = (self.blob(extractor, each[0]).shape for each in (layer.bottoms, layer.tops))
                precision = Precision.INT8 if layer.number(files.INT8_TERM) else precision
                work.append(Work(_WHERE, precision, files.macs(layer, *ends), layer.kind))
            elif layer.kind in (*_PRODUCTS, *files.WEIGHT_COUNT):
                products[layer.kind] = precision
            elif layer.kind not in ("Input", "Split", "MemoryData"):
                others.append(Work(_WHERE, precision, 0, layer.kind))
        rest = max(self._job.model.macs - sum(each.macs for each in work), 0)
        work += [Work(_WHERE, own, rest / len(products), kind) for kind, own in products.items()]
        return Evidence(_WHERE, tuple(work or others), source="inferred", library="ncnn")
