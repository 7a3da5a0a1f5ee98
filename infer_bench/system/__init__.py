"""The machine, its GPUs and its board."""
