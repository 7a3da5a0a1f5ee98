"""What a model's outputs mean, and how each task is scored."""
