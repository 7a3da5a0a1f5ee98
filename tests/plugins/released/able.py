"""Plug-ins with a profiler and a runner, as written against release 0.1.0. Never update them."""

# my_package.py is the example in the docs/adding-an-engine.md of that release, to the letter.

from my_package import Reference


class Able(Reference):
    profiler = "able_layers:profile"
    runner = "able_runner"


class Borrowing(Able):
    """Its artifact is an ONNX file, so it names the runner that the docs point to."""

    runner = "infer_bench.deploy.runners.ort"

    def load(self, job, folder):
        session = super().load(job, folder)
        session.settings = {
            "optimize": "all",
            "intra_op_num_threads": job.threads,
            "providers": {"CPUExecutionProvider": {}},
        }
        return session
