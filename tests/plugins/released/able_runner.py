"""A runner in the form of commit 98f3886."""

import functools


def requirements(deployment):
    return [f"onnx=={deployment['version']}"]


class Runner:
    def __init__(self, folder, deployment):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(folder / deployment["files"][0]))

    def lane(self):
        return functools.partial(self.evaluator.run, None)
