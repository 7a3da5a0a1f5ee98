"""`compare`. Start at workflow.py."""
