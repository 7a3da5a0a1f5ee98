"""The formats, steps and cache keys that lead from a model and a target to an artifact."""
