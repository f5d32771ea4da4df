"""Intervals for any statistic of a table, from one pass of resampling its groups.

A statistic takes the table's distinct rows and a stack of weights, one line for each resample, and gives one figure
for each line. Ratings repeat a lot, so the distinct rows are few.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from framejury.stats.bootstrap import interval, weights
from framejury.stats.pooling import Floats

K = TypeVar("K", bound=Hashable)
_CELLS = 1 << 22


class Estimate(NamedTuple):
    value: float | None
    ci_low: float | None = None
    ci_high: float | None = None


def resample(
    table: Floats,
    groups: Sequence[str] | pd.Index,
    statistics: Callable[[Floats, Floats], Mapping[K, Floats]],
    seed: int,
    informative: int | None = None,
) -> dict[K, Estimate]:
    """`table` has NaN where a value is missing. `informative` is the number of groups that limit the precision."""
    if not len(table):
        with np.errstate(all="ignore"):
            names = statistics(np.full((1, table.shape[1]), np.nan), np.zeros((1, 1)))
        return dict.fromkeys(names, Estimate(None))
    frame = pd.DataFrame(table)
    kind = frame.groupby(list(frame.columns), dropna=False).ngroup().to_numpy()
    distinct = table[np.unique(kind, return_index=True)[1]]
    group, names_ = pd.factorize(np.asarray(groups, dtype=object), sort=True)
    members = sparse.csr_array((np.ones(len(table)), (kind, group)))
    with np.errstate(all="ignore"):
        parts = [statistics(distinct, stack) for stack in _stacks(members, seed)]
    found = {}
    for name in parts[0]:
        value, *resampled = np.concatenate([part[name] for part in parts])
        defined = np.isfinite(value)
        found[name] = (
            Estimate(float(value), *interval(np.array(resampled), informative or len(names_)))
            if defined
            else Estimate(None)
        )
    return found


def _stacks(members: sparse.csr_array, seed: int) -> Iterator[Floats]:
    """Weights of the distinct rows: first the data's own, then each resample's."""
    stack = [members.sum(axis=1)[None]]
    for chunk in weights(members.shape[1], seed):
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


def average(figures: Sequence[Floats], w: Floats) -> Floats:
    """The plain mean of those figures that are defined."""
    stacked = np.reshape(figures, (len(figures), len(w)))
    averaged: Floats = np.where(np.isfinite(stacked), stacked, 0).sum(axis=0) / np.isfinite(stacked).sum(axis=0)
    return averaged


def ratio(top: Floats, bottom: Floats, scale: Floats | float = 1.0) -> Floats:
    """NaN where `bottom` is zero but for rounding error, which would otherwise pass for a figure."""
    return np.where(np.abs(bottom) > 1e-11 * np.abs(scale), top / bottom, np.nan)


def one_hot(values: Floats) -> tuple[Floats, sparse.csr_array]:
    """The distinct values, and for each row how many of its entries hold each."""
    table = values.reshape(len(values), -1)
    rows, columns = np.nonzero(~np.isnan(table))
    categories, codes = np.unique(table[rows, columns], return_inverse=True)
    return categories, sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=(len(table), len(categories)))
