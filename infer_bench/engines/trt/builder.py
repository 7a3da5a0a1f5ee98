"""ONNX to a serialized plan."""

import os
from pathlib import Path
from typing import Any

import tensorrt as trt

from infer_bench.core.errors import InferBenchError, Unsupported, one_line
from infer_bench.core.precision import Precision
from infer_bench.core.serialization import digest
from infer_bench.engines.base import Job
from infer_bench.engines.trt.session import PLAN_FILE
from infer_bench.engines.trt.session.buffers import sizes
from infer_bench.engines.trt.session.log import error_log
from infer_bench.engines.trt.settings import SPELLINGS, PlanSettings


def create_builder() -> trt.Builder:
    log = error_log()
    try:
        return trt.Builder(log)
    except TypeError as error:  # how the bindings report a null builder
        raise Unsupported(
            f"TensorRT {trt.__version__} cannot start: {log.take()}. "
            "Install the build for the driver's CUDA version, such as tensorrt-cu12"
        ) from error


def build_plan(job: Job, settings: PlanSettings, folder: Path) -> None:
    builder, log = create_builder(), error_log()
    # The flag's bit is not the same in 10 and 11.
    strong_typing = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(strong_typing if settings.strongly_typed else 0)
    # The parser owns the weights, so it must live until the plan is built.
    parser = trt.OnnxParser(network, log)
    _parse(parser, job.source, settings)

    config = _configure(builder, settings, job.model.stored_precision)
    _add_profile(builder, config, network, job)
    cache_file = job.keepsakes / f"tensorrt-{digest([settings.tensorrt, settings.gpu])}.timing"
    timings = _attach_timing_cache(config, cache_file)

    log.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise InferBenchError(f"TensorRT cannot build {job.source}: {log.take()}")
    _write_atomically(folder / PLAN_FILE, plan)
    _write_atomically(cache_file, timings.serialize())


def _parse(parser: trt.OnnxParser, source: Path, settings: PlanSettings) -> None:
    adjust_for_dla = getattr(trt.OnnxParserFlag, "ADJUST_FOR_DLA", None)
    if settings.dla_core is not None and adjust_for_dla is not None:
        parser.set_flag(adjust_for_dla)
    # By path, so that weights in a file beside the graph are found.
    if not parser.parse_from_file(str(source)):
        logged = error_log().take()
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise InferBenchError(f"TensorRT cannot parse {source}: {one_line(errors, 1000) or logged}")


def _configure(
    builder: trt.Builder, settings: PlanSettings, stored_precision: str
) -> trt.IBuilderConfig:
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the inspector
    config.builder_optimization_level = settings.opt_level
    if settings.workspace_mib is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace_mib << 20)
    if settings.precision == Precision.TF32:
        config.set_flag(trt.BuilderFlag.TF32)
    else:
        config.clear_flag(trt.BuilderFlag.TF32)  # it is on by default
    if not settings.strongly_typed:
        # A graph that came in a lower precision does not build without that precision's flag.
        for precision in {settings.precision, stored_precision} & SPELLINGS.keys():
            for name in SPELLINGS[precision].builder_flags:
                config.set_flag(getattr(trt.BuilderFlag, name))
    if settings.dla_core is not None:
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = settings.dla_core
        config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    return config


def _add_profile(
    builder: trt.Builder, config: trt.IBuilderConfig, network: trt.INetworkDefinition, job: Job
) -> None:
    """Tune for this batch size alone."""
    shapes = {spec.name: spec.shape_at(job.batch) for spec in job.model.inputs}
    profile = builder.create_optimization_profile()
    any_open = False
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        if tensor.is_shape_tensor:
            raise Unsupported(
                f"the values of input '{tensor.name}' set a size inside the model, which TensorRT "
                "must know when it builds. Export the model with that input as a constant"
            )
        declared, wanted = sizes(tensor.shape), shapes[tensor.name]
        if len(declared) != len(wanted) or any(
            size not in (-1, needed) for size, needed in zip(declared, wanted, strict=True)
        ):
            raise Unsupported(
                f"input '{tensor.name}' has the shape {declared} in the graph, "
                f"and batch {job.batch} needs {wanted}"
            )
        if -1 in declared:
            shape = trt.Dims(list(wanted))
            profile.set_shape(tensor.name, shape, shape, shape)
            any_open = True
    if any_open and config.add_optimization_profile(profile) < 0:
        raise InferBenchError(f"TensorRT refuses batch {job.batch}: {error_log().take()}")


def _attach_timing_cache(config: trt.IBuilderConfig, file: Path) -> trt.ITimingCache:
    """Earlier builds' kernel timings, unless they are damaged or from another kind of device."""
    for stored in (file.read_bytes() if file.exists() else b"", b""):
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            return timings
    raise InferBenchError(f"TensorRT cannot start a timing cache: {error_log().take()}")


def _write_atomically(file: Path, buffer: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        partial.write_bytes(buffer)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
