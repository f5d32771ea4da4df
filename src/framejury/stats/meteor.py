"""METEOR 1.5's formula (Denkowski and Lavie 2014), from statistics that add up over rows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The parameters tuned for English: recall's share of the mean, and the shape and weight of the penalty.
ALPHA, BETA, GAMMA = 0.85, 0.2, 0.6


def meteor_pool(sums: ArrayLike) -> NDArray[np.float64]:
    """The score of statistics shaped (..., 6): one row's, or several rows' summed. With no match it is 0.

    In order: the weighted lengths of candidate and reference, their weighted matches, the chunks (0 for a row
    matched whole in one chunk), and the matched words averaged over the two sides.
    """
    candidate, reference, in_candidate, in_reference, chunks, matched = np.moveaxis(np.asarray(sums, float), -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = 1 / (ALPHA * reference / in_reference + (1 - ALPHA) * candidate / in_candidate)
        return np.where(matched > 0, mean * (1 - GAMMA * (chunks / matched) ** BETA), 0.0)
