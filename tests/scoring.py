"""A model file and its data, taken as far as the reference's score, all in this process."""

import tempfile
from dataclasses import replace
from pathlib import Path

from infer_bench.config.request import DataSpec
from infer_bench.core.task import Scoring
from infer_bench.core.usual_inputs import overridden
from infer_bench.data.inputs import EVALUATION, Inputs
from infer_bench.data.prepare import prepare
from infer_bench.models.onnx_file import import_file
from infer_bench.models.reference import runner
from infer_bench.standalone.task_runner.answers import Frame, Reader
from infer_bench.tasks.heads import reading_of
from infer_bench.tasks.identify import identify
from infer_bench.tasks.scorers import item_outputs, scorer_for


class Scored:
    def __init__(self, file, data, labels=None, classes=None, settings=None, shapes=None, **flags):
        folder, scoring = Path(tempfile.mkdtemp(dir=file.parent)), Scoring(**flags)
        model = import_file(file, file.name, shapes or {}, [], folder)
        self.model = replace(model, preprocess=overridden(model.preprocess, settings or {}))
        spec = DataSpec(data, data, labels, classes, metric=scoring.metric)  # none is held out
        prepared = prepare(folder, spec, self.model, EVALUATION)
        self.items, call = Inputs(prepared.folder, model.inputs), runner(model, folder, 1)
        self.run = lambda index: call(self.items, index)
        self.task = identify(self.model, self.items, prepared.details, scoring, classes, self.run)

    def score(self):
        scorer = scorer_for(self.task, self.model, self.items)
        for index in range(self.items.count):
            scorer.add(index, self.run(index))
        return scorer.score()

    def answer(self, index, threshold=0.25):
        items, model = self.items, self.model
        size, where = items.size(index), items.placement(index)
        frame = Frame(size, model.preprocess.resize, where, model.picture_size)
        reader = Reader(reading_of(self.task), self.task.classes)
        return reader.read(item_outputs(model, self.run(index)), frame, threshold)
