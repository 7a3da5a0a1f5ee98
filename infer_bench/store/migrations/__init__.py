"""Older formats."""
