"""The session as a sweep loads it, with its time on the GPU and the inspector's report."""

from dataclasses import asdict
from pathlib import Path

import tensorrt as trt

from infer_bench.core.evidence import Evidence
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.deployment import deployment_of
from infer_bench.engines.trt.evidence import read_evidence
from infer_bench.engines.trt.session.gpu import Gpu
from infer_bench.engines.trt.session.plan import PlanSession
from infer_bench.engines.trt.settings import PlanSettings, how_to_rebuild, wants_cuda_graph


class InspectedSession(PlanSession):
    def __init__(self, job: Job, plan: PlanSettings, folder: Path, gpu: Gpu) -> None:
        self.plan, self._macs = plan, job.model.macs * job.batch
        launching = {"cuda_graph": wants_cuda_graph(job.target), "cuda_binding": gpu.binding}
        self.settings = asdict(plan) | launching
        super().__init__(folder, deployment_of(job, self.settings), gpu)

    def device_ms(self, feed: Feed) -> float:
        self._upload(feed)
        return self._gpu.elapsed_ms(self._launch)

    def evidence(self, feed: Feed) -> Evidence:
        return read_evidence(self.report(), self.plan, self._macs)

    def report(self) -> str:
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context  # or open sizes and formats are left out
        return inspector.get_engine_information(trt.LayerInformationFormat.JSON)

    def _advice_if_unloadable(self) -> str:
        return how_to_rebuild(self._folder)
