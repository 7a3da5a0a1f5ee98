"""What a cell may lose if the user sets no limit on accuracy: MLPerf's 1%, allowing for noise."""

from infer_bench.core.estimate import Estimate
from infer_bench.core.row import known

SHOWN_LOSS, POSSIBLE_LOSS = 0.01, 0.05  # shares of the reference's absolute score
MIN_AGREEMENT = 0.95  # without labels


def shows_too_much(loss: Estimate, reference: float) -> bool:
    return known(loss.low) > 0 and loss.value > SHOWN_LOSS * abs(reference)


def allows_too_much(loss: Estimate, reference: float) -> bool:
    return known(loss.high) > POSSIBLE_LOSS * abs(reference)
