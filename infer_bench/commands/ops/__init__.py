"""`ops`. Start at workflow.py."""
