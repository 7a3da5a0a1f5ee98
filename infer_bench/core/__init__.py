"""The value types that all other packages share. They need only NumPy."""
