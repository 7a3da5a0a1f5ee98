"""What `--deploy` writes. `run` and the runners are copied, and stand alone."""
