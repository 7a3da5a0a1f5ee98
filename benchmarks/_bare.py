"""A runtime in a loop of its own, as its docs would have it. Each line read starts one stretch."""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

sys.modules["openvino_telemetry"] = None
engine, folder, threads, feed = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
feed = dict(np.load(feed))
(image,) = feed.values()

if engine == "ort":
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)

    def call():
        return session.run(None, feed)

elif engine == "openvino":
    import openvino

    model = openvino.Core().read_model(folder / "model.xml")
    model.reshape(list(image.shape))
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.compile_model(model, "CPU", config).create_infer_request()
    own = request.get_input_tensor().data

    def call():  # the quickest way that we know from Python, for a small input
        own[...] = image
        return request.infer(share_outputs=True).to_tuple()

elif engine == "ncnn":
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))

    def call():
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0]).clone())
            return np.array(extractor.extract("out0")[1])

elif engine == "mnn":
    import _mnn_rivals

    # It prints the CPU's features, and the other end reads times.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    call = _mnn_rivals.bare_call(folder, feed, threads)

else:
    import torch

    from infer_bench.models import torch_file

    torch.set_num_threads(threads)
    module = torch_file.load(next(folder.glob("*.pt")), ())
    mode = torch.inference_mode()
    mode.__enter__()

    def call():
        return module(torch.from_numpy(image)).numpy()


for line in sys.stdin:
    times, end = [], time.perf_counter() + float(line)
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    print(statistics.median(times[1:]) / 1e6, flush=True)
