import numpy as np


def requirements(deployment):
    return []


def read(file):
    layers = {}
    with np.load(file) as arrays:
        for name, array in arrays.items():
            number, _, key = name.partition(".")
            layers.setdefault(int(number), {})[key] = array
    return [layers[number] for number in sorted(layers)]


def write(file, layers):
    arrays = {f"{n}.{key}": each for n, layer in enumerate(layers) for key, each in layer.items()}
    with file.open("wb") as stream:
        np.savez(stream, **arrays)


def to_int8(values, step):
    return np.clip(np.rint(values / step), -127, 127).astype(np.int8)


def apply(layer, values):
    if "input_step" in layer:
        sums = to_int8(values, layer["input_step"]).astype(np.int32) @ layer["weights"]
        values = (sums * layer["input_step"] * layer["weight_step"]).astype(np.float32)
    else:
        values = values @ layer["weights"]
    values = values + layer["bias"]
    return np.maximum(values, 0) if "relu" in layer else values


class Runner:
    def __init__(self, folder, deployment):
        self.layers = read(folder / "model.dense")

    def lane(self):
        return self.__call__

    def __call__(self, feed):
        (values,) = feed.values()
        for layer in self.layers:
            values = apply(layer, values)
        return [values]
