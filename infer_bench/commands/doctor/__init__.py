"""`doctor`: what can run here, and with `--verify`, whether it runs right."""
