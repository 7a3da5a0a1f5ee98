"""Gives every process that has the stand-ins on its path the simulated driver too."""

import ctypes

import simulated_loader

ctypes.CDLL = simulated_loader.CDLL
