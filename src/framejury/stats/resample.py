"""Intervals for any statistic of a table, from one pass of resampling its groups.

A statistic takes the table's distinct rows and a stack of weights, one line for each resample, and gives one figure
for each line. Ratings repeat a lot, so the distinct rows are few.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from framejury.stats import intervals
from framejury.stats.pooling import Floats

K = TypeVar("K", bound=Hashable)
_CELLS = 1 << 22
_ALONE = 250  # groups whose own figures are looked at for ties
# The figures that are means, with their ranges. A rater's scale is not declared, so its ratings stand for it.
_MEANS: dict[Hashable, tuple[float, float] | None] = {
    **dict.fromkeys(["percent-agreement", "agreement-with-rest", "rest-agreement", "order-agreement"], intervals.SHARE),
    **dict.fromkeys(["accuracy", "people-agreement", "failure-rate", "alt-test-advantage"], intervals.SHARE),
    **dict.fromkeys(["best-rate", "worst-rate", "top-1-rate", "top-2-rate"], intervals.SHARE),
    "first-option-bias": (-1.0, 1.0),
    "mean": None,
}
# The figures that a few rare disagreements decide, where most of the ratings are tied.
_SWAYED_BY_TIES = {"pearson", "spearman", "kendall", "rest-pearson", "people-pearson", "rest-gap"}


class Estimate(NamedTuple):
    value: float | None
    ci_low: float | None = None
    ci_high: float | None = None

    def reason(self, undefined: str) -> str | None:
        """Why there is no figure, which the caller knows, or why it has no interval."""
        if self.value is None:
            return undefined
        return "no interval, as the groups are too few or too alike" if self.ci_low is None else None


def resample(
    table: Floats,
    groups: Sequence[str] | pd.Index,
    statistics: Callable[[Floats, Floats], Mapping[K, Floats]],
    seed: int,
    informative: int | None = None,
    sides: Sequence[Floats] = (),
    weights: Floats | None = None,
) -> dict[K, Estimate]:
    """`table` has NaN where a value is missing. `informative` is the number of groups that limit the precision.

    A statistic's key is the figure's name, or a tuple that starts with it. Those named in `_MEANS` are widened.
    So are correlations, if one of the `sides` that they relate is mostly tied. A side has a row for each of `table`'s.
    `weights` are the rows' sampling weights, whose mean is about 1.
    """
    if not len(table):
        with np.errstate(all="ignore"):
            names = statistics(np.full((1, table.shape[1]), np.nan), np.zeros((1, 1)))
        return dict.fromkeys(names, Estimate(None))
    frame = pd.DataFrame(table)
    kind = frame.groupby(list(frame.columns), dropna=False).ngroup().to_numpy()
    distinct = table[np.unique(kind, return_index=True)[1]]
    group = pd.factorize(np.asarray(groups, dtype=object), sort=True)[0]
    weights = np.ones(len(table)) if weights is None else weights
    members = sparse.csr_array((weights, (kind, group)))
    count = members.shape[1]
    with np.errstate(all="ignore"):
        parts = [statistics(distinct, stack) for stack in _stacks(members, seed)]
        means = {key: _MEANS[name] for key in parts[0] if (name := _name(key)) in _MEANS}
        some = np.linspace(0, count - 1, min(count, _ALONE, max(_CELLS // len(distinct), 2))).astype(int)
        alone = statistics(distinct, members[:, some].T.toarray()) if means else {}
    tied = min(filter(None, (_tied_units(side, group) for side in sides)), default=None)
    found, count = {}, effective(count, weights)
    for key in parts[0]:
        figures = np.concatenate([part[key] for part in parts])
        if not np.isfinite(figures[0]):
            found[key] = Estimate(None)
            continue
        estimate = Estimate(float(figures[0]), *intervals.interval(figures[1:], informative or count))
        if key in means:
            found[key] = _widened(estimate, figures[1:], alone[key], count, means[key])
            continue
        found[key] = Estimate(*intervals.with_spread(estimate))
        if _name(key) == "gwet-ac2":  # its weights make nearly every pair of ratings count as agreeing
            found[key] = _with_rare_units(found[key], count)
        elif tied and _name(key) in _SWAYED_BY_TIES:
            found[key] = _with_rare_units(found[key], effective(tied, weights))
    return found


def effective(count: int, weights: Floats) -> int:
    """How many units of equal weight are as precise as `count` units whose rows have these weights (Kish, 1965)."""
    return max(round(count * weights.mean() ** 2 / (weights**2).mean()), min(count, 2))


def _name(key: Hashable) -> Hashable:
    return key[0] if isinstance(key, tuple) else key


def _tied_units(side: Floats, group: np.ndarray) -> int | None:
    """The number of groups, if half of their means are tied. Or else of rows, if half of the ratings are."""
    means = pd.DataFrame(side).mean(axis=1).groupby(group).mean()
    for values, units in ((means, len(means)), (pd.Series(side.ravel()), len(side))):
        if values.value_counts(normalize=True).max() >= 0.5:
            return units
    return None


def _with_rare_units(estimate: Estimate, units: int) -> Estimate:
    """Room for a rare kind of group or row that the sample missed, whose own figure is -1 or 1."""
    value, start, end = estimate
    if value is None or start is None or end is None:
        return estimate
    rare = intervals.Z**2 / (units + intervals.Z**2)  # Wilson's upper limit for what happened in none of them
    return Estimate(value, min(start, (1 - rare) * value - rare), max(end, (1 - rare) * value + rare))


def _widened(
    estimate: Estimate, resampled: Floats, alone: Floats, groups: int, bounds: tuple[float, float] | None
) -> Estimate:
    """`alone` has the figures of some single groups, and NaN for those that have none."""
    own = alone[np.isfinite(alone)]
    seen = np.concatenate([own, resampled[np.isfinite(resampled)]])
    if estimate.value is None or estimate.ci_low is None or not (bounds or np.ptp(seen) > 1e-9):
        return Estimate(estimate.value)
    low, high = bounds or (float(seen.min()), float(seen.max()))
    share, variance = (estimate.value - low) / (high - low), float(np.nanvar(resampled)) / (high - low) ** 2
    rare = intervals.unseen((own - low) / (high - low), share, groups * len(own) / len(alone))
    return Estimate(*intervals.joined(estimate, (low, high), intervals.wilson(share, variance), rare))


def _stacks(members: sparse.csr_array, seed: int) -> Iterator[Floats]:
    """Weights of the distinct rows: first the data's own, then each resample's."""
    stack = [members.sum(axis=1)[None]]
    for chunk in intervals.weights(members.shape[1], seed):
        if sum(part.size for part in stack) > _CELLS:
            yield np.concatenate(stack)
            stack = []
        stack.append((members @ chunk.T).T)
    yield np.concatenate(stack)


def mean(values: Floats, w: Floats) -> Floats:
    """The weighted mean of the values that are not NaN."""
    given = ~np.isnan(values)
    figures: Floats = (w @ np.where(given, values, 0)) / (w @ given.astype(float))
    return figures


def average(figures: Sequence[Floats], w: Floats, sizes: Sequence[Floats] | None = None) -> Floats:
    """The mean of those figures that are defined, each counting by its size."""
    stacked = np.reshape(figures, (len(figures), len(w)))
    counts = np.isfinite(stacked) * (1 if sizes is None else np.reshape(sizes, stacked.shape))
    averaged: Floats = np.where(counts > 0, stacked * counts, 0).sum(axis=0) / counts.sum(axis=0)
    return averaged


def ratio(top: Floats, bottom: Floats, scale: Floats | float = 1.0) -> Floats:
    """NaN unless `bottom` is above zero by more than rounding error. An estimated variance can even be negative."""
    return np.where(bottom > 1e-11 * np.abs(scale), top / bottom, np.nan)


def one_hot(values: Floats) -> tuple[Floats, sparse.csr_array]:
    """The distinct values, and for each row how many of its entries hold each."""
    table = values.reshape(len(values), -1)
    rows, columns = np.nonzero(~np.isnan(table))
    categories, codes = np.unique(table[rows, columns], return_inverse=True)
    return categories, sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=(len(table), len(categories)))
