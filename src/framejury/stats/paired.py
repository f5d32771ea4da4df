"""Paired tests: is system B better than A, and does judge B follow people better than judge A?"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, stdtr, stdtrit

from framejury.schemas.score import FEW_GROUPS
from framejury.stats import intervals
from framejury.stats.correlation import ROUNDING, correlations, tied
from framejury.stats.intervals import estimate, group_sums
from framejury.stats.pooling import Floats, Pool, mean_of_ratios
from framejury.stats.resample import effective

PERMUTATIONS = 9999
MANY_TESTS = 50  # corrected for more than these, the least p-value of the plain draws is too coarse
_RARE = 0.001  # a p-value that rests on ten draws or fewer
_TILTED = 1999
_OVERLAP = 0.1  # the least share of ids on which each side is at least as long as the other
_CELLS = 1 << 22  # swaps drawn at once; the draws depend on it
_UNPACKED = 1 << 17  # swaps held as floats at once, few enough to stay in the processor's cache
_KEPT = 500  # up to this many groups, draws are kept: tests of many pairs ask for the same ones
_SUMMED = 2000  # permutations summed at once, at least
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(float)


def difference(pool: Pool) -> Pool:
    """B minus A, from sums that hold A's statistics and then B's."""
    return lambda sums: pool(sums[..., sums.shape[-1] // 2 :]) - pool(sums[..., : sums.shape[-1] // 2])


def permutation_test(a: Floats, b: Floats, pool: Pool, seed: int, tests: int = 1) -> float:
    """Two-sided, swapping whole groups between the sides: in every way if there are few, and else at random.

    `a` and `b` hold the summed statistics of the same groups.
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


def at_equal_length(
    gaps: Floats, longer: Floats, groups: Sequence[str], seed: int, contest: bool = False
) -> intervals.Estimate:
    """The intercept when each id's gap in score is regressed on its gap in length, with an interval by group.

    None where one side is nearly always the longer, since the line would be read far from the data. In a `contest`
    the longer text may win by however little it is longer. No line fits that, so which is longer is a second term.
    """
    if min((longer >= 0).sum(), (longer <= 0).sum()) < max(_OVERLAP * len(longer), 3):
        return None, None, None
    terms = np.column_stack([np.ones(len(gaps)), longer / (np.abs(longer).max() or 1), np.sign(longer)][: 2 + contest])
    size = terms.shape[1]
    products = terms[:, :, None] * np.column_stack([terms, gaps])[:, None, :]
    ridge = np.diag([0, 1e-10, 1e-10][:size])  # where the lengths do not vary, their slope is 0

    def intercept(sums: Floats) -> Floats:
        normal = sums.reshape(*sums.shape[:-1], size, size + 1) + np.pad(ridge, [(0, 0), (0, 1)])
        for n in range(size - 1, 0, -1):  # eliminating the slopes is far quicker than a solver on each resample
            last = normal[..., n, None, :]
            normal = normal[..., :n, :] - normal[..., :n, n, None] * last / last[..., n, None]
        return np.asarray(normal[..., 0, -1] / normal[..., 0, 0])

    return estimate(group_sums(products.reshape(len(gaps), -1), groups), intercept, seed)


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
    odds = -tilt * pull
    chances, own = expit(odds), (np.logaddexp(0, odds) - np.log(2)).sum()  # `own` is the log of the data's weight
    total = np.exp(own)
    for draws in _uniform(len(change), seed):
        swaps = (draws < chances).astype(float)
        total += np.exp(own - (swaps @ odds)[~(side * gap(swaps @ change) < least)]).sum()
    # Swapping the other groups instead gives the opposite gap, so the two tails are equal.
    return float(np.clip(2 * total / (_TILTED + 1), np.finfo(float).tiny, 1))


def _uniform(groups: int, seed: int) -> Iterator[Floats]:
    """A number from 0 to 1 for each tilted draw and group, some draws at a time."""
    if groups <= _KEPT:
        yield _kept_uniform(seed)[: _TILTED * groups].reshape(_TILTED, groups)
        return
    random, step = np.random.RandomState(seed), max(_UNPACKED // groups, 32)
    for start in range(0, _TILTED, step):
        yield random.random_sample((min(step, _TILTED - start), groups))


@lru_cache(maxsize=1)
def _kept_uniform(seed: int) -> Floats:
    return np.random.RandomState(seed).random_sample(_TILTED * _KEPT)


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


# Does judge B follow people better than judge A? Both scored the same rows, and rows of one group may be alike.

_BLOCKS = 1000  # more groups than these are left out a few at a time
_JUDGE_CELLS = 1 << 20  # weights held at once
_ROUNDING = 1e-10  # of a correlation


class Difference(NamedTuple):
    """Each judge's figure, and B minus A with its 95% interval and two-sided p-value."""

    a: float | None = None
    b: float | None = None
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None


def jackknife(scores: Floats, people: Floats, groups: list[str], weights: Floats | float = 1.0) -> dict[str, Floats]:
    """Pearson's r and Kendall's tau-b: first on all rows, and then without each group in turn."""
    block = pd.factorize(np.asarray(groups, dtype=object), sort=True)[0] % _BLOCKS
    cells, cell = np.unique(scores + 1j * people, return_inverse=True)
    left_out = sparse.csr_array((np.ones(len(scores)) * weights, (block + 1, cell)))  # its first line is empty
    whole, step = left_out.sum(axis=0), max(_JUDGE_CELLS // len(cells), 1)
    with np.errstate(all="ignore"):
        parts = [
            correlations(cells.real, cells.imag, (whole - left_out[start : start + step].toarray()).round(12))
            for start in range(0, left_out.shape[0], step)
        ]
    return {name: np.concatenate([part[name] for part in parts]) for name in ("pearson", "kendall")}


def correlation_difference(a: Floats, b: Floats, differing: int) -> Difference:
    """A t-test on two results of `jackknife`. `differing` counts the groups in which the judges' scores differ.

    Swapping the two judges' scores would test whether their scales are alike too, which BLEU's and a judge's are not.
    """
    gaps = np.where(np.abs(b - a) < _ROUNDING, 0, b - a)
    if np.isnan(gaps[0]):
        return Difference()
    value, others, count = float(gaps[0]), gaps[1:], len(gaps) - 1
    found = Difference(float(a[0]), float(b[0]), value, p_value=None if value else 1.0)
    if count < 3 or np.isnan(others).any():
        return found
    least = min(2.0 ** (1 - differing), 1.0)  # the chance that all the groups that differ favour one judge
    error = float(others.std() * np.sqrt(count - 1))
    if error < _ROUNDING:
        return found._replace(p_value=max(least, 2.0 ** (1 - count)) if value else 1.0)
    reach = error * float(stdtrit(count - 1, 0.975))
    p_value = max(float(2 * stdtr(count - 1, -abs(value) / error)), least)
    return found._replace(ci_low=max(value - reach, -2.0), ci_high=min(value + reach, 2.0), p_value=p_value)


def balanced_accuracy_difference(
    a: np.ndarray,
    b: np.ndarray,
    truth: np.ndarray,
    groups: list[str],
    seed: int,
    tests: int = 1,
    weights: Floats | float = 1.0,
) -> Difference:
    """From labels, by swapping whole groups between the judges. `tests` p-values will be corrected together."""
    classes = [truth == label for label in np.unique(truth)]
    if len(classes) < 2:
        return Difference()
    counts = (np.column_stack([part for rows in classes for part in (rows & (said == truth), rows)]) for said in (a, b))
    sums_a, sums_b = (group_sums(table * np.reshape(weights, (-1, 1)), groups) for table in counts)
    resampled = estimate(np.hstack([sums_a, sums_b]), difference(_mean_recall), seed)
    figure_a, figure_b = (float(_mean_recall(sums.sum(axis=0))) for sums in (sums_a, sums_b))
    value, low, high = intervals.widened_difference(resampled, sums_a, sums_b, mean_of_ratios, intervals.SHARE)
    p_value = permutation_test(sums_a, sums_b, _mean_recall, seed, tests)
    return Difference(figure_a, figure_b, value, low, high, p_value)


def _mean_recall(sums: Floats) -> Floats:
    """Over the classes that are present, as a resample can lack a rare one."""
    hits, sizes = sums[..., 0::2], sums[..., 1::2]
    present = (sizes > 0).sum(axis=-1)
    return np.where(present > 1, (hits / np.maximum(sizes, 1)).sum(axis=-1) / np.maximum(present, 1), np.nan)


# How much worse than a rival can a judge be? The figure is balanced accuracy for labels, and else Pearson's r.


def figure_of(said: np.ndarray, truth: np.ndarray, labels: bool, weights: Floats | float = 1.0) -> float | None:
    """None where it is undefined."""
    if len(np.unique(truth)) < 2 or not (labels or np.ptp(said)):
        return None
    return float(_left_out(said, truth, np.arange(len(said)), labels, weights)[0])


def shortfall(
    said: np.ndarray,
    rival: np.ndarray,
    truth: np.ndarray,
    groups: np.ndarray,
    labels: bool,
    level: float,
    weights: Floats | float = 1.0,
) -> tuple[float, float]:
    """Bounds on the rival's figure minus the judge's, each wrong with a chance of `level`. Infinite if unknown."""
    group = pd.factorize(groups)[0]
    if (count := group.max() + 1) < FEW_GROUPS:
        return -np.inf, np.inf
    w = np.ones(len(group)) * weights
    gaps = _left_out(rival, truth, group, labels, w) - _left_out(said, truth, group, labels, w)
    if not np.isfinite(gaps).all():
        return -np.inf, np.inf
    error, t = gaps[1:].std() * np.sqrt(count - 1), float(stdtrit(effective(count, w) - 1, 1 - level))
    # A sample may lack the rare rows on which two judges differ, and then shows no error at all. So, as in Wilson's
    # interval, the error grows toward the bound. `step` is how far one more mistake would move the figure.
    seldom = len(np.unique(group[said != rival])) < count / 2
    units = group if seldom else np.arange(len(group))
    if labels:
        sizes = [effective(len(np.unique(units[truth == label])), w[truth == label]) for label in np.unique(truth)]
        step = 1 / (len(sizes) * min(sizes))
    else:
        step = 2 / effective(count, w) if seldom else 1 / effective(len(units), w)
    reach = step * t**2 / 2 + t * np.hypot(error, step * t / 2)
    return float(gaps[0] - reach), float(gaps[0] + reach)


def _left_out(said: np.ndarray, truth: np.ndarray, group: np.ndarray, labels: bool, weights: Floats | float) -> Floats:
    """The figure on all rows, and then without each group in turn."""

    def total(values: np.ndarray) -> Floats:
        sums: Floats = (each := np.bincount(group, values * weights)).sum() - np.append(0.0, each)
        return sums

    with np.errstate(all="ignore"):
        if labels:
            classes = [truth == label for label in np.unique(truth)]
            figures: Floats = np.mean([total(rows & (said == truth)) / total(rows) for rows in classes], axis=0)
            return figures
        x, y, n = said - said.mean(), truth - truth.mean(), total(np.ones(len(said)))
        spreads = (total(x * x) - total(x) ** 2 / n) * (total(y * y) - total(y) ** 2 / n)
        return np.asarray((total(x * y) - total(x) * total(y) / n) / np.sqrt(spreads))
