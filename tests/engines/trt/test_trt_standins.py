"""The other tests mean something only if the stand-ins catch the classic mistakes."""

import importlib

import numpy as np
import pytest
from trt_support import NEWEST, build, convnet, convnet_by_numpy, images, load, target

from infer_bench.engines.trt.session import PLAN_FILE
from infer_bench.engines.trt.session.gpu import Gpu


def deserialize(folder):
    log = importlib.import_module("infer_bench.engines.trt.session.library").error_log()
    runtime = importlib.import_module("tensorrt").Runtime(log)
    return runtime.deserialize_cuda_engine((folder / PLAN_FILE).read_bytes()), log


def test_a_read_before_the_stream_is_synchronised_gives_no_results(simulated, tmp_path):
    session = load(convnet(tmp_path))
    synchronize, session._gpu.synchronize = session._gpu.synchronize, lambda: None
    (scores,) = session({"image": images(2)})
    assert not scores.any()
    synchronize()
    np.testing.assert_allclose(scores, convnet_by_numpy(images(2)), atol=1e-4)


def test_unset_shapes_and_addresses_are_refused(any_gpu, tmp_path):
    _, folder = build(convnet(tmp_path))
    gpu, (engine, log) = Gpu("cuda"), deserialize(folder)
    context = engine.create_execution_context()
    assert not context.execute_async_v3(gpu.stream)
    assert not context.set_input_shape("image", (3, 3, 8, 8))
    assert context.set_input_shape("image", (2, 3, 8, 8))
    log.take()
    assert not context.execute_async_v3(gpu.stream)
    assert "address" in log.take().lower()


@pytest.mark.parametrize("machine", [{"version": NEWEST}, {"gpus": "NVIDIA L4:8.9"}])
def test_a_foreign_plan_does_not_deserialize(simulate, tmp_path, machine):
    _, folder = build(convnet(tmp_path), target())
    simulate(**machine)
    engine, log = deserialize(folder)
    assert engine is None
    assert "incompatible" in log.take()
