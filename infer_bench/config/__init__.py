"""Flags, and the checked request that they make."""
