"""The TensorRT stand-in under this name, for what the real library needs a GPU to do."""

import pathlib as _pathlib

_file = _pathlib.Path(__file__).parents[1] / "tensorrt.py"
exec(compile(_file.read_text(), str(_file), "exec"))
