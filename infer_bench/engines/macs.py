"""Multiply-adds of the layers that dominate a network, from their shapes."""

from collections.abc import Sequence
from math import prod

Shape = Sequence[int]


def convolution(output: Shape, weight: Shape) -> int:
    """`weight` is (out channels, in channels of a group, *kernel).

    For a transposed convolution, give its input as `output`.
    """
    return prod(output) * prod(weight[1:])


def matrix_product(output: Shape, depth: int) -> int:
    return prod(output) * depth


def projections(sequence: Shape, weights: Sequence[Shape]) -> int:
    """Recurrent and attention layers, which apply each matrix once to each step."""
    return prod(sequence[:-1]) * sum(prod(weight) for weight in weights)
