"""Operator benchmarks: each case is a very small model, written without an exporter."""
