"""What the user says about data, and what is known about it once prepared."""

EVALUATION, CALIBRATION = "evaluation", "calibration"
FINGERPRINTS_FILE = "fingerprints.npy"
