"""`explain`. Start at workflow.py."""
