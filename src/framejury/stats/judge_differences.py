"""Does judge B follow people better than judge A? Both scored the same rows, and rows of one group may be alike."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr, stdtrit

from framejury.stats import bootstrap, intervals, paired
from framejury.stats.correlation import correlations
from framejury.stats.pooling import Floats, mean_of_ratios

_BLOCKS = 1000  # more groups than these are left out a few at a time
_CELLS = 1 << 20  # weights held at once
_ROUNDING = 1e-10  # of a correlation


class Difference(NamedTuple):
    """Each judge's figure, and B minus A with its 95% interval and two-sided p-value."""

    a: float | None = None
    b: float | None = None
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None


def jackknife(scores: Floats, people: Floats, groups: list[str]) -> dict[str, Floats]:
    """Pearson's r and Kendall's tau-b: first on all rows, and then without each group in turn."""
    block = pd.factorize(np.asarray(groups, dtype=object), sort=True)[0] % _BLOCKS
    cells, cell = np.unique(scores + 1j * people, return_inverse=True)
    left_out = sparse.csr_array((np.ones(len(scores)), (block + 1, cell)))  # its first line is empty
    whole, step = left_out.sum(axis=0), max(_CELLS // len(cells), 1)
    with np.errstate(all="ignore"):
        parts = [
            correlations(cells.real, cells.imag, whole - left_out[start : start + step].toarray())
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
    a: np.ndarray, b: np.ndarray, truth: np.ndarray, groups: list[str], seed: int, tests: int = 1
) -> Difference:
    """From labels, by swapping whole groups between the judges. `tests` p-values will be corrected together."""
    classes = [truth == label for label in np.unique(truth)]
    if len(classes) < 2:
        return Difference()
    counts = (np.column_stack([part for rows in classes for part in (rows & (said == truth), rows)]) for said in (a, b))
    sums_a, sums_b = (bootstrap.group_sums(table.astype(float), groups) for table in counts)
    resampled = bootstrap.estimate(np.hstack([sums_a, sums_b]), paired.difference(_mean_recall), seed)
    figure_a, figure_b = (float(_mean_recall(sums.sum(axis=0))) for sums in (sums_a, sums_b))
    value, low, high = intervals.widened_difference(resampled, sums_a, sums_b, mean_of_ratios, intervals.SHARE)
    p_value = paired.permutation_test(sums_a, sums_b, _mean_recall, seed, tests)
    return Difference(figure_a, figure_b, value, low, high, p_value)


def _mean_recall(sums: Floats) -> Floats:
    """Over the classes that are present, as a resample can lack a rare one."""
    hits, sizes = sums[..., 0::2], sums[..., 1::2]
    present = (sizes > 0).sum(axis=-1)
    return np.where(present > 1, (hits / np.maximum(sizes, 1)).sum(axis=-1) / np.maximum(present, 1), np.nan)
