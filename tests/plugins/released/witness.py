"""A plug-in that writes down what it is handed, in `handed.json`."""

import json
from pathlib import Path

from my_package import Reference


def names(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


class Witness(Reference):
    def build(self, job, folder):
        model = job.model
        things = {
            "job": job,
            "target": job.target,
            "model": model,
            "input": model.inputs[0],
            "output": model.outputs[0],
            "preprocess": model.preprocess,
        }
        values = {
            "target": [job.target.device, job.target.precision, job.target.options],
            "counts": [job.batch, job.threads, job.lanes, job.lane_threads],
            "paths": [job.source.is_file(), job.keepsakes.is_dir(), folder.is_dir()],
            "input": [model.image_input.name, model.inputs[0].dtype, model.inputs[0].image_layout],
            "shapes": [model.inputs[0].shape, model.inputs[0].shape_at(job.batch)],
            "zeros": {name: array.shape for name, array in model.zeros(job.batch).items()},
            "output": [model.outputs[0].name, model.outputs[0].kind, model.outputs[0].width],
            "model": [model.stored_precision, model.macs, model.untrained],
        }
        # A plug-in hands these to its runtime, or compares their types.
        texts = [*values["target"][:2], *values["input"], *values["output"][:2], values["model"][0]]
        handed = {
            "names": {key: names(thing) for key, thing in things.items()},
            "values": values,
            "text_types": sorted({type(text).__name__ for text in texts}),
        }
        Path("handed.json").write_text(json.dumps(handed))
        super().build(job, folder)
