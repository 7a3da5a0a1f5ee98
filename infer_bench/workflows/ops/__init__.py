"""`ops`: start at measuring.py."""
