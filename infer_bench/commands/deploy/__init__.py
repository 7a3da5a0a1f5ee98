"""`--deploy`. Start at workflow.py."""
