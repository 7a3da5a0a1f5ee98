"""ncnn and MNN with their makers' own INT8 tools in place of our steps, on the same items."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from infer_bench.engines.base import Step
from infer_bench.engines.mnn.engine import Mnn
from infer_bench.engines.mnn.steps import MNN
from infer_bench.engines.ncnn.engine import Ncnn
from infer_bench.engines.ncnn.session import PARAM_FILE, PORTS_FILE, WEIGHTS_FILE
from infer_bench.engines.ncnn.steps import NCNN, Convert


def _pictures(job):
    return np.concatenate([array for feed in job.calibration for array in feed.values()])


class Ncnn2Int8(Step):
    """ncnn2table with KL, as ncnn's guide has it, and then ncnn2int8. Both must be on PATH."""

    name, precision, needs_calibration = "ncnn2int8", "int8", True
    takes = gives = NCNN

    def run(self, job, folder):
        pictures, names = _pictures(job), (PARAM_FILE, WEIGHTS_FILE)
        floats = [job.source.resolve().with_name(name) for name in names]
        integers = [folder.resolve() / name for name in names]
        shape = ",".join(map(str, reversed(pictures.shape[1:])))
        with tempfile.TemporaryDirectory() as scratch:
            for number, picture in enumerate(pictures):
                np.save(Path(scratch, f"{number}.npy"), picture)
            Path(scratch, "list").write_text("".join(f"{n}.npy\n" for n in range(len(pictures))))
            settings = [f"shape=[{shape}]", "method=kl", "type=1", "thread=1"]
            for command in (
                ["ncnn2table", *floats, "list", "table", *settings],
                ["ncnn2int8", *floats, *integers, "table"],
            ):
                subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        shutil.copy(job.source.with_name(PORTS_FILE), folder)


class MnnQuant(Step):
    name, precision, needs_calibration = "mnnquant", "int8", True
    gives = MNN

    def run(self, job, folder):
        import _mnn_rivals

        _mnn_rivals.own_int8(job.source, _pictures(job), folder)


class NcnnOwn(Ncnn):
    def recipe(self, target):
        return [Convert(), Ncnn2Int8()]


class MnnOwn(Mnn):
    def recipe(self, target):
        return [MnnQuant()]
