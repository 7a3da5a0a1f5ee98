"""Time by layer through IProfiler."""

import importlib

import pytest
from trt_support import OLDEST, STANDINS, build, convnet, images, target

from infer_bench.commands.explain.kernel_mapping import outline
from infer_bench.commands.explain.layer_times import layer_times
from infer_bench.engines.base import Job
from infer_bench.engines.kernels import has_profiler
from infer_bench.engines.trt import profiler
from infer_bench.engines.trt import session as session_package
from infer_bench.engines.trt.engine import TensorRt
from infer_bench.engines.trt.rtx import TensorRtRtx
from infer_bench.engines.trt.settings import PlanSettings
from infer_bench.models import graphs
from infer_bench.models.names import name_nodes


def test_a_plan_reports_each_layer_even_where_the_cell_has_a_cuda_graph(any_gpu, tmp_path):
    file, manifest = convnet(tmp_path)
    model = graphs.read(file)
    name_nodes(model.graph)
    file = graphs.write(model, tmp_path)
    job, folder = build((file, manifest), target(cuda_graph="on"))
    session, feed = profiler.ProfiledPlan(TensorRt(), job, folder), {"image": images(2)}
    session(feed)
    session.start_profile()
    for _ in range(2):
        session(feed)
    times = layer_times([session.end_profile(feed, [1.0, 1.0])], outline(file))
    shares = {row.name: row.cells[0] for row in times.layers}
    assert shares["maps"].ms > 0
    assert shares["maps"].precision == "fp32"


@pytest.mark.parametrize(
    ("name", "layer", "nodes", "converts"),
    [
        ("c1 + PWN(r1)", {"LayerType": "CaskConvolution"}, ("c1", "r1"), None),
        (
            "__myl_AddRelu_myl0_3",
            {"LayerType": "kgen", "Metadata": "[ONNX Layer: a[0]]\x1f[ONNX Layer: r]"},
            ("a[0]", "r"),
            None,
        ),
        ("x_QuantizeLinear", {"LayerType": "Reformat"}, ("x_QuantizeLinear",), "precision"),
        ("Reformatting CopyNode for Input Tensor 0 to c1 + r1", {}, (), "layout"),
        ("copy", {"LayerType": "Reformat"}, ("copy",), "layout"),
    ],
)
def test_a_fused_layer_gives_its_nodes_and_a_reformat_its_kind(
    simulate, name, layer, nodes, converts
):
    plan = PlanSettings.choose(target(), 1, OLDEST, "gpu")
    kernel = profiler.read_kernel(name, 1.0, layer, plan)
    assert (kernel.nodes, kernel.converts) == (nodes, converts)


def test_tensorrt_for_rtx_is_profiled_as_tensorrt_is(simulate, tmp_path, monkeypatch):
    simulate(gpus="RTX 4090:8.9")
    with monkeypatch.context() as briefly:
        briefly.syspath_prepend(STANDINS / "rtx")
        importlib.import_module("tensorrt_rtx")
    monkeypatch.setattr(session_package, "library_name", session_package.RTX)
    (file, manifest), engine = convnet(tmp_path), TensorRtRtx()
    job, feed = Job(target(), manifest, file, 2, 1, tmp_path), {"image": images(2)}
    engine.build(job, tmp_path)
    assert has_profiler(engine)
    profiled = profiler.ProfiledPlan(engine, job, tmp_path)
    profiled(feed)
    assert sum(kernel.ms for kernel in profiled.end_profile(feed, [1.0]).kernels) > 0
