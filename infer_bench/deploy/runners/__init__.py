"""One module for each runtime, copied as `engine_runner.py`. None imports infer_bench.

Each has `requirements(deployment)`, and `Runner(folder, deployment)`, whose `lane()` gives the
calling thread a function from inputs to outputs. The runtime is imported only by `Runner`.
"""
