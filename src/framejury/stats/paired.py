"""Is B better than A? `a` and `b` hold each group's summed statistics, for the same groups."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit, stdtr

from framejury.stats.pooling import Floats, Pool
from framejury.stats.ties import ROUNDING, tied

PERMUTATIONS = 9999
MANY_TESTS = 50  # corrected for more than these, the least p-value of the plain draws is too coarse
_RARE = 0.001  # a p-value that rests on ten draws or fewer
_TILTED = 1999
_CELLS = 1 << 22  # swaps drawn at once; the draws depend on it
_UNPACKED = 1 << 17  # swaps held as floats at once, few enough to stay in the processor's cache
_SUMMED = 2000  # permutations summed at once, at least
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(float)


def difference(pool: Pool) -> Pool:
    """B minus A, from sums that hold A's statistics and then B's."""
    return lambda sums: pool(sums[..., sums.shape[-1] // 2 :]) - pool(sums[..., : sums.shape[-1] // 2])


def permutation_test(a: Floats, b: Floats, pool: Pool, seed: int, tests: int = 1) -> float:
    """Two-sided, swapping whole groups between the sides: in every way if there are few, and else at random.

    `tests` is the number of p-values that will be corrected together. Among many, a small one is measured finely.
    """
    change = (b - a)[(a != b).any(axis=1)]  # swapping a group that is the same on both sides does nothing
    total_a, total_b = a.sum(axis=0), b.sum(axis=0)

    def gap(moved: Floats) -> Floats:
        return pool(total_b - moved) - pool(total_a + moved)

    # "At least as extreme", with room for rounding, so that identical systems get p = 1.
    size = max(abs(float(pool(np.abs(side).sum(axis=0)))) for side in (a, b))
    least = abs(float(gap(np.zeros_like(total_a)))) - ROUNDING * size
    p_value = float((~(np.abs(gap(_moved(change, seed))) < least)).mean())
    if tests > MANY_TESTS and len(change) >= PERMUTATIONS.bit_length() and p_value <= _RARE:
        return _far_tail(change, gap, least, seed) or p_value
    return p_value


def t_test(differences: Floats) -> float | None:
    """Two-sided. Undefined for a single difference, or for several that are equal and not zero."""
    if len(differences) < 2:
        return None
    if (spread := differences.std(ddof=1)) <= 1e-9 * abs(differences.mean()):
        return None if differences.any() else 1.0
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / spread * np.sqrt(len(differences))))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]


def credit(scores: Floats) -> Floats:
    """For each row and column: 1 if it is the row's highest, split among ties."""
    scores = tied(scores)
    top = scores == scores.max(axis=1, keepdims=True)
    shares: Floats = top / top.sum(axis=1, keepdims=True)
    return shares


def _far_tail(change: Floats, gap: Callable[[Floats], Floats], least: float, seed: int) -> float | None:
    """The same p-value by importance sampling: draw swaps that keep the gap wide, and weigh each by its true chance.

    The data counts as one of the draws (Harrison, 2012). None if the metric is undefined near an even split.
    """
    middle, side = change.sum(axis=0) / 2, np.sign(gap(np.zeros(change.shape[1])))
    pull = side * (gap(middle - change / 2) - gap(middle + change / 2))  # how far each swap narrows the gap
    if not pull.sum() > 0 or not np.isfinite(pull).all():
        return None
    pull /= np.abs(pull).max()
    low, high = 0.0, 40.0
    for _ in range(30):  # the tilt at which a draw's gap is, on average, the observed one
        tilt = (low + high) / 2
        low, high = (tilt, high) if expit(-tilt * pull) @ pull > 0 else (low, tilt)
    odds, random = -tilt * pull, np.random.RandomState(seed)
    chances, own = expit(odds), (np.logaddexp(0, odds) - np.log(2)).sum()  # `own` is the log of the data's weight
    total, step = np.exp(own), max(_UNPACKED // len(change), 32)
    for start in range(0, _TILTED, step):
        swaps = (random.random_sample((min(step, _TILTED - start), len(change))) < chances).astype(float)
        total += np.exp(own - swaps[~(side * gap(swaps @ change) < least)] @ odds).sum()
    # Swapping the other groups instead gives the opposite gap, so the two tails are equal.
    return float(np.clip(2 * total / (_TILTED + 1), np.finfo(float).tiny, 1))


def _moved(change: Floats, seed: int) -> Floats:
    """For each permutation, the sum of `change` over the groups that it swaps."""
    groups, columns = change.shape
    if groups < PERMUTATIONS.bit_length():
        every: Floats = (np.arange(2**groups)[:, None] >> np.arange(groups) & 1).astype(float)
        return every @ change
    # A random byte decides eight groups, so its share of the sum is one of 256, and can be looked up.
    eights = np.pad(change, [(0, 8 - groups % 8), (0, 0)]).reshape(-1, 8, columns)
    random, step = np.random.RandomState(seed), max(_CELLS // groups, 1)
    sizes = [min(step, PERMUTATIONS - start) for start in range(0, PERMUTATIONS, step)]
    moved = [np.zeros((1, columns))]  # the data itself is one of the permutations
    for first in range(0, len(sizes), together := _SUMMED // step + 1):
        drawn = [random.randint(256, size=(size, len(eights)), dtype=np.uint8) for size in sizes[first:][:together]]
        moved.append(total := np.zeros((sum(map(len, drawn)), columns)))
        for eight, chosen in zip(eights, np.vstack(drawn).T, strict=True):
            total += (_BITS @ eight).take(chosen, axis=0)
    return np.vstack(moved)
