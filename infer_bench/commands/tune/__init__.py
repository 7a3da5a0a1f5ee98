"""`tune`. Start at workflow.py."""
