"""The names of the parts of a data set, and of the file that identifies their items."""

import hashlib

EVALUATION, CALIBRATION = "evaluation", "calibration"
FINGERPRINTS_FILE = "fingerprints.npy"


def fingerprint(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")
