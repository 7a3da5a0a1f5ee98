"""Worker processes, and typed calls into them."""
