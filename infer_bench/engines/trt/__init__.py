"""TensorRT 10.3 to 11. See docs/tensorrt.md.

`builder`, `session`, `buffers`, `log` and the `gpu_*` modules import their runtime, so only workers
may import them.
"""
