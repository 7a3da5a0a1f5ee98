"""ONNX Runtime and its execution providers."""

from infer_bench.engines.ort.engine import Ort

__all__ = ["Ort"]  # plug-ins subclass it from here
