"""Energy, clocks and heat. Start at sampling.py."""
