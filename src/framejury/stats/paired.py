"""Is B better than A? `a` and `b` hold each group's summed statistics, for the same groups."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import stdtr

from framejury.stats.pooling import Floats, Pool

PERMUTATIONS = 9999
_CELLS = 1 << 22  # swaps drawn at once; the draws depend on it
_UNPACKED = 1 << 17  # swaps held as floats at once, few enough to stay in the processor's cache


def difference(pool: Pool) -> Pool:
    """B minus A, from sums that hold A's statistics and then B's."""
    return lambda sums: pool(sums[..., sums.shape[-1] // 2 :]) - pool(sums[..., : sums.shape[-1] // 2])


def permutation_test(a: Floats, b: Floats, pool: Pool, seed: int) -> float:
    """Two-sided, swapping whole groups between the sides: in every way if there are few, and else at random."""
    change = (b - a)[(a != b).any(axis=1)]  # swapping a group that is the same on both sides does nothing
    total_a, total_b = a.sum(axis=0), b.sum(axis=0)
    observed = abs(float(pool(total_b) - pool(total_a)))
    extreme = count = 0
    for swaps in _swaps(len(change), seed):
        moved = swaps @ change
        # "At least as extreme", with room for rounding, so that identical systems get p = 1.
        extreme += int((~(np.abs(pool(total_b - moved) - pool(total_a + moved)) < observed - 1e-12)).sum())
        count += len(swaps)
    return extreme / count


def t_test(differences: Floats) -> float | None:
    """Two-sided. Undefined for a single difference, or for several that are equal and not zero."""
    if len(differences) < 2:
        return None
    if (spread := differences.std(ddof=1)) < 1e-12:
        return 1.0 if abs(differences.mean()) < 1e-12 else None
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / spread * np.sqrt(len(differences))))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]


def credit(scores: Floats) -> Floats:
    """For each row and column: 1 if it is the row's highest, split among ties."""
    top = scores.round(12) == scores.round(12).max(axis=1, keepdims=True)
    shares: Floats = top / top.sum(axis=1, keepdims=True)
    return shares


def _swaps(groups: int, seed: int) -> Iterator[Floats]:
    if groups < PERMUTATIONS.bit_length():
        yield (np.arange(2**groups)[:, None] >> np.arange(groups) & 1).astype(float)
        return
    yield np.zeros((1, groups))  # the data itself is one of the permutations
    random, step = np.random.RandomState(seed), max(_CELLS // groups, 1)
    for start in range(0, PERMUTATIONS, step):
        octets = random.randint(256, size=(min(step, PERMUTATIONS - start), groups // 8 + 1), dtype=np.uint8)
        for first in range(0, len(octets), rows := max(_UNPACKED // groups, 32)):
            yield np.unpackbits(octets[first : first + rows], axis=1, count=groups).astype(float)
