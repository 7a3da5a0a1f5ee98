"""`tune`: start at tune.py."""
