"""From CSV and JSON Lines to texts, and from a text to tokens."""
