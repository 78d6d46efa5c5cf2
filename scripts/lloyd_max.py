"""Derives the KV codecs' levels: those that give a unit Gaussian the least squared error."""

import itertools
import math
from statistics import NormalDist

ROUNDS = 5000


def lloyd_max(bits: int) -> tuple[list[float], float]:
    """The positive levels, and the mean squared error.

    Lloyd's method: put each boundary midway between two levels, then each level at its cell's mean.
    """
    normal = NormalDist()
    count = 2 ** (bits - 1)
    levels = [3 * (i + 0.5) / count for i in range(count)]
    for _ in range(ROUNDS):
        middles = [(low + high) / 2 for low, high in itertools.pairwise(levels)]
        cells = list(itertools.pairwise([0, *middles, math.inf]))
        masses = [normal.cdf(high) - normal.cdf(low) for low, high in cells]
        moments = [normal.pdf(low) - normal.pdf(high) for low, high in cells]
        levels = [moment / mass for moment, mass in zip(moments, masses, strict=True)]
    return levels, 1 - 2 * sum(mass * level**2 for mass, level in zip(masses, levels, strict=True))


def to_bf16(value: float) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 256), exponent - 8)


if __name__ == "__main__":
    for width in (4, 3, 2):
        found, error = lloyd_max(width)
        print(f"turbo{width}: {[to_bf16(level) for level in found]}, error {error:.5f}")
