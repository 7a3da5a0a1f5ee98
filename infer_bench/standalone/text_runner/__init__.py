"""The reading of texts from CSV and JSON Lines, and their tokenising."""
