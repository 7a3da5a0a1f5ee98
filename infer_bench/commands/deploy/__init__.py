"""The work of `--deploy`. Start at workflow.py."""
