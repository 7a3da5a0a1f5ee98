"""Estimates as text."""

import pytest

from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.reporting.phrases import with_margin


@pytest.mark.parametrize(
    ("found", "text"),
    [
        (Estimate(4.372, 4.351, 4.396), "4.37 (4.35 to 4.40)"),
        (Estimate(4.372, 4.051, 5.062), "4.4 (4.1 to 5.1)"),
        (Estimate(16386, 14778, 18216), "16400 (14800 to 18200)"),
        (Estimate(31.44, 0.52, 1903.7), "31 (0.5 to 1900)"),
        (Estimate(34.3, 0.61, 1493), "34 (0.6 to 1490)"),
        (Estimate(3.43, 0.12, 97.8), "3.4 (0.1 to 98)"),
        (Estimate(94.2, 12.1, 94.9), "94 (12 to 95)"),
        (Estimate(0.01234), "0.0123"),
    ],
)
def test_an_amount_has_the_digits_that_its_interval_supports(found, text):
    assert figures.amount(found) == text


@pytest.mark.parametrize(
    ("found", "text"),
    [
        (Estimate(-3.81, -5.94, -1.87), "-3.8 (-5.9 to -1.9)"),
        (Estimate(0.69, -1.2, 2.7), "+0.7 (-1.2 to +2.7)"),
        (Estimate(-0.001, -11.4, 11.4), "0 (-11 to +11)"),
        (Estimate(34.3, -96, 1493), "+34 (-96 to +1490)"),
    ],
)
def test_a_change_is_signed_like_its_interval(found, text):
    assert figures.change(found, 1) == text


def test_rounding_never_hides_that_a_limit_is_passed():
    assert figures.change(Estimate(0, -1.03, 1.03), 1, limit=-1) == "0.00 (-1.03 to +1.03)"


def test_an_interval_too_wide_for_a_margin_is_given_by_its_ends():
    assert with_margin(Estimate(2.04, 0.31, 13.2)) == "2.0 (0.3-13.2)"
