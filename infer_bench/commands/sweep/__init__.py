"""`sweep`, and the steps that other commands share with it. Start at workflow.py."""
