"""Pure functions from raw records to figures and verdicts."""
