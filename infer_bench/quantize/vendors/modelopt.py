"""NVIDIA's Model Optimizer, which places Q/DQ where TensorRT fuses them."""

from modelopt.onnx import quantization

from infer_bench.quantize.vendors import Settings, VendorJob


def quantize(job: VendorJob) -> Settings:
    # Its own defaults for INT8, spelt out so that the graph's manifest has them.
    settings = {"calibration_method": "entropy", "high_precision_dtype": "fp16"}
    quantization.quantize(
        str(job.source),
        quantize_mode="int8",
        calibration_data_reader=job.calibration,
        calibration_eps=["cpu"],  # so that a machine with no GPU can make a board's bundle
        use_external_data_format=job.is_large,
        output_path=str(job.output),
        **settings,
    )
    return settings
