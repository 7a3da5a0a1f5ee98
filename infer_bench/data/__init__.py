"""Evaluation and calibration inputs: finding, preprocessing and streaming them."""
