"""A ctypes.CDLL that gives the simulated driver in place of libcuda."""

import ctypes
import importlib


class CDLL(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        if name == "libcuda.so.1":
            return importlib.import_module("simulated_libcuda").library
        return super().__new__(cls)
