"""Modules that a released plug-in or a cached pickle may name, and where they are."""

MOVED_MODULES = {
    "infer_bench.deploy.runners.ort": "infer_bench.engines.ort.session",
    "infer_bench.deploy.runners.ov": "infer_bench.engines.openvino.session",
    "infer_bench.deploy.runners.pytorch": "infer_bench.engines.pytorch.session",
    "infer_bench.deploy.runners.trt": "infer_bench.engines.trt.session",
    "infer_bench.engines.ort_layers": "infer_bench.engines.ort.profiler",
    "infer_bench.engines.ov_layers": "infer_bench.engines.openvino.profiler",
    "infer_bench.engines.pytorch_layers": "infer_bench.engines.pytorch.profiler",
    "infer_bench.engines.trt.layers": "infer_bench.engines.trt.profiler",
    "infer_bench.models.own": "infer_bench.models.builtin",
}


def current_name(name: str) -> str:
    """Of a `module` or a `module:function`."""
    module, colon, function = name.partition(":")
    return MOVED_MODULES.get(module, module) + colon + function
