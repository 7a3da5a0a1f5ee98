"""Plug-ins with a profiler and a runner, as written against commit 98f3886."""

# my_package.py is the example in the docs/adding-an-engine.md of that commit, to the letter.

from my_package import Reference


class Able(Reference):
    profiler = "able_layers:profile"
    runner = "able_runner"


class Borrowing(Able):
    """Its artifact is an ONNX file, so it names ONNX Runtime's runner."""

    runner = "infer_bench.engines.ort.session"

    def load(self, job, folder):
        session = super().load(job, folder)
        session.settings = {
            "optimize": "all",
            "intra_op_num_threads": job.threads,
            "providers": {"CPUExecutionProvider": {}},
        }
        return session
