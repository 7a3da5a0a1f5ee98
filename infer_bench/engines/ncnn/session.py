"""An ncnn session. It needs no infer-bench: a sweep times it, and `--deploy` copies it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

PARAM_FILE, WEIGHTS_FILE, PORTS_FILE = "model.ncnn.param", "model.ncnn.bin", "ports.json"
FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")


def requirements(deployment: dict[str, Any]) -> list[str]:
    return [f"ncnn=={deployment['version']}"]


def any_thread(deployment: dict[str, Any]) -> bool:
    """OpenMP would keep a thread pool for each thread that calls."""
    return deployment["threads"] == 1


class Network:
    """The converted files. One pass takes the few items that they were converted for, mostly one.

    ports.json has, for each input and output, its `blob`, the `shape` and `dtype` of one pass, and
    as `apart` the axis that ncnn keeps apart as a batch, if that is longer than 1.
    """

    def __init__(self, folder: Path, threads: int, fp16: bool) -> None:
        import ncnn

        self._mat, self.net = ncnn.Mat, ncnn.Net()
        self.net.opt.num_threads = threads
        for option in FP16_OPTIONS:  # left alone, they are all on
            setattr(self.net.opt, option, fp16)
        param, weights = str(folder / PARAM_FILE), str(folder / WEIGHTS_FILE)
        if self.net.load_param(param) or self.net.load_model(weights):
            raise RuntimeError(f"ncnn {ncnn.__version__} cannot load {param}")
        ports = json.loads((folder / PORTS_FILE).read_bytes())
        self.items, self._inputs, self._outputs = ports["items"], ports["inputs"], ports["outputs"]
        for port in (each for each in self._inputs if each["apart"] is None):
            # A clone is aligned as the kernels need. While we hold it, no layer overwrites it.
            zeros = np.zeros(port["shape"], port["dtype"])
            port["mat"] = ncnn.Mat(zeros).clone()
            port["view"] = np.asarray(port["mat"]).view(port["dtype"])

    def passes(self, feed: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Item by item is ncnn's fast way: it would run a batch so too, but layer by layer."""
        axes = {p["name"]: p["batch_axis"] for p in self._inputs if p["batch_axis"] is not None}
        count = max((feed[name].shape[axis] for name, axis in axes.items()), default=1)
        if count <= self.items:
            return [feed]
        split = {name: np.split(feed[name], count, axis) for name, axis in axes.items()}
        return [feed | {name: parts[n] for name, parts in split.items()} for n in range(count)]

    def extractor(self, feed: dict[str, np.ndarray]) -> Any:
        """Begin one pass. It computes a blob when that is asked for."""
        extractor = self.net.create_extractor()
        for port in self._inputs:
            array = feed[port["name"]]
            if port["apart"] is None:
                port["view"][...] = array.reshape(port["shape"])
                extractor.input(port["blob"], port["mat"])
            else:
                extractor.input(port["blob"], self._mat(array.astype(port["dtype"]), port["apart"]))
        return extractor

    def blob(self, extractor: Any, name: str, apart: int | None = None) -> np.ndarray:
        mat = self._mat()
        if extractor.extract(name, mat):
            raise RuntimeError(f"ncnn could not compute the blob '{name}'")
        return np.asarray(mat) if apart is None else mat.numpy(batch_index=apart)

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        extractor = self.extractor(feed)
        return [
            self.blob(extractor, port["blob"], port["apart"])
            .reshape(port["shape"])
            .astype(port["dtype"], copy=False)
            for port in self._outputs
        ]


class Runner(Network):
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        fp16 = deployment["settings"]["use_fp16_arithmetic"]
        super().__init__(folder, deployment["threads"], fp16)
        self._is_one_pass = deployment["batch"] <= self.items

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        if self._is_one_pass:
            return self.run(feed)
        # An output may share its input's memory, which the next pass overwrites.
        results = [[array.copy() for array in self.run(each)] for each in self.passes(feed)]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def lane(self) -> "Runner":
        return self
