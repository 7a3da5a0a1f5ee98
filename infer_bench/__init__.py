"""infer-bench: which engine, precision and batch size to ship, and how sure that is."""

__version__ = "0.1.0"
