"""The names of the parts of a data set, and of the file that identifies their items."""

EVALUATION, CALIBRATION = "evaluation", "calibration"
FINGERPRINTS_FILE = "fingerprints.npy"
