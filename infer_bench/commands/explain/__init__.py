"""The `explain` command. Start at workflow.py."""
