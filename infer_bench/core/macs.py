"""Multiply-adds of the layers that dominate a network, from their shapes."""

from collections.abc import Sequence
from math import isqrt, prod

Shape = Sequence[int]


def convolution(output: Shape, weight: Shape) -> int:
    """`weight` is (out channels, in channels of a group, *kernel).

    For a transposed convolution, give its input as `output`.
    """
    return prod(output) * prod(weight[1:])


def matrix_product(output: Shape, depth: int) -> int:
    return prod(output) * depth


def contraction(left: Shape, right: Shape, output: Shape) -> int:
    """Count an Einsum of unknown equation. Every axis is in two tensors, or leads all three."""
    batch = 1
    for a, b, c in zip(left[:-2], right[:-2], output[:-2], strict=False):
        if not a == b == c:
            break
        batch *= a or 1
    return isqrt(prod(left) * prod(right) * prod(output) // batch)


def projections(sequence: Shape, weights: Sequence[Shape]) -> int:
    """Count a recurrent or attention layer, which applies each matrix once to each step."""
    return prod(sequence[:-1]) * sum(prod(weight) for weight in weights)
