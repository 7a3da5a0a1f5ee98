"""FP16 and INT8 graphs: calibration, rounding, and the accuracy-aware search."""
