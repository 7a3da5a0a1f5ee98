"""The values that every other package speaks in. It needs only NumPy."""
