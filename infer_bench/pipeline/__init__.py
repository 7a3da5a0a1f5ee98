"""From a model and a target to an artifact: the formats, the steps, their order and their keys."""
