"""How rows' sufficient statistics, once summed, give a system's figure."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Pool = Callable[[Floats], Floats]  # sums of shape (..., k) to figures of shape (...); NaN where undefined


def mean_of_ratios(sums: Floats) -> Floats:
    """For (numerator, denominator) pairs. One pair is a mean or a pooled rate; two give balanced accuracy."""
    with np.errstate(invalid="ignore", divide="ignore"):
        figures: Floats = (sums[..., 0::2] / sums[..., 1::2]).mean(axis=-1)
    return figures


# Run folders name these, so a released entry never changes.
POOLS: dict[str, Pool] = {"mean": mean_of_ratios, "pooled": mean_of_ratios}
