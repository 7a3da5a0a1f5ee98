"""A profiler like the built-in ones of commit 98f3886. It shares each call out evenly."""

import onnx

from infer_bench.engines.kernels import LAYOUT, PRECISION, Kernel, Profile, ProfiledSession, typical

CONVERTS = {"Transpose": LAYOUT, "Cast": PRECISION}


def profile(engine, job, folder):
    return Profiled(engine.load(job, folder), onnx.load(folder / "model.onnx").graph.node)


class Profiled(ProfiledSession):
    def __init__(self, session, nodes):
        self.session, self.nodes = session, nodes

    def __call__(self, feed):
        return self.session(feed)

    def end_profile(self, feed, calls_ms):
        found = typical(calls_ms, [self.kernels(ms / len(self.nodes)) for ms in calls_ms])
        return Profile(call_ms=found.call_ms, kernels=found.kernels)

    def kernels(self, ms):
        return [
            Kernel(
                f"able-{node.output[0]}",
                node.op_type,
                "fp32",
                ms,
                converts=CONVERTS.get(node.op_type),
                nodes=(node.name,),
                outputs=tuple(node.output),
                module=None,
                is_module=False,
            )
            for node in self.nodes
        ]
