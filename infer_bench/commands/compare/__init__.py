"""The `compare` command. Start at workflow.py."""
