"""Data that is handed over as objects, written out in the forms that `--data` reads."""
