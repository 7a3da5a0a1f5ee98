"""What `--deploy` writes. `run`, `picture_input` and the runners are copied, and stand alone."""
