"""Stands in for pycuda."""
