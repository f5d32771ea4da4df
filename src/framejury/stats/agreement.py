"""Agreement among raters. `ratings` has an item to a row and a rater to a column; `w` is as in resample.py."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from framejury.stats.pooling import Floats
from framejury.stats.resample import mean, one_hot, ratio

Level = Literal["nominal", "ordinal", "interval", "ratio"]


def percent_agreement(ratings: Floats, w: Floats) -> Floats:
    """The share of an item's pairs of ratings that are equal, averaged over items."""
    _, counts = one_hot(ratings)
    given = counts.sum(axis=1)
    return mean(((counts * counts).sum(axis=1) - given) / (given * (given - 1)), w)


def matched(items: np.ndarray, ratings: Floats) -> Floats:
    """For each rating in a long list, the share of its item's other ratings that equal it."""
    given = pd.Series(ratings)
    equal, every = (given.groupby(by).transform("count") for by in ([items, ratings], items))
    return ((equal - 1) / (every - 1)).to_numpy(dtype=float)


def fleiss_kappa(ratings: Floats, w: Floats) -> Floats:
    """With missing ratings, in Gwet's (2014) form."""
    chance = (_prevalence(ratings, w) ** 2).sum(axis=1)
    return ratio(percent_agreement(ratings, w) - chance, 1 - chance)


def gwet(ratings: Floats, w: Floats, quadratic: bool = False) -> Floats:
    """AC1, or AC2 with quadratic weights. The categories are those that occur."""
    categories, counts = one_hot(ratings)
    size, given, shares = len(categories), counts.sum(axis=1), _prevalence(ratings, w)
    if size < 2:
        return np.full(len(w), np.nan)
    observed, total = percent_agreement(ratings, w), float(size)
    if quadratic:
        credit = 1 - (np.subtract.outer(categories, categories) / np.ptp(categories)) ** 2
        agreeing = np.where(given > 1, (counts * (counts @ credit)).sum(axis=1) - given, np.nan)
        observed, total = mean(agreeing / (given * (given - 1)), w), credit.sum()
    chance = total / (size * (size - 1)) * (shares * (1 - shares)).sum(axis=1)
    return ratio(observed - chance, 1 - chance)


def cohen_kappa(one: Floats, other: Floats, w: Floats, power: int = 0) -> Floats:
    """Plain for `power` 0; with linear (1) or quadratic (2) weights on the distance between values.

    Chance agreement comes from all of each rater's ratings (Gwet, 2014). From a few shared items, it is too high.
    """
    both = ~np.isnan(one + other)

    def cost(difference: Floats) -> Floats:
        return np.where(difference == 0, 0, np.abs(difference) ** power)

    (ours, our_counts), (theirs, their_counts) = one_hot(one), one_hot(other)
    our_shares, their_shares = (w @ own / (w @ own.sum(axis=1))[:, None] for own in (our_counts, their_counts))
    chance: Floats = ((our_shares @ cost(np.subtract.outer(ours, theirs))) * their_shares).sum(axis=1)
    return 1 - ratio(mean(np.where(both, cost(one - other), np.nan), w), chance)


def krippendorff_alpha(ratings: Floats, w: Floats, level: Level) -> Floats:
    given = (~np.isnan(ratings)).sum(axis=1)
    ratings, w, given = ratings[given > 1], w[:, given > 1], given[given > 1]
    if not len(ratings):
        return np.full(len(w), np.nan)
    total = w @ given
    if level == "interval":  # by sums of squares, so that any number of distinct values is cheap
        ratings = ratings - np.nanmean(ratings)
        sums, squares = np.nansum(ratings, axis=1), np.nansum(ratings**2, axis=1)
        observed, size = w @ ((given * squares - sums**2) / (given - 1)), total * (w @ squares)
        return 1 - ratio((total - 1) * observed, size - (w @ sums) ** 2, size)
    categories, counts = one_hot(ratings)
    margins = w @ counts
    if level == "nominal":
        observed = w @ ((given**2 - (counts * counts).sum(axis=1)) / (given - 1))
        return 1 - ratio((total - 1) * observed, total**2 - (margins**2).sum(axis=1))
    pairs = sparse.hstack([counts * counts[:, [n]] for n in range(len(categories))], format="csr")
    coincidences = ((w / (given - 1)) @ pairs).reshape(len(w), len(categories), -1)
    if level == "ordinal":
        ranks = margins.cumsum(axis=1) - margins / 2
        distance = (ranks[:, :, None] - ranks[:, None, :]) ** 2
    else:
        distance = np.nan_to_num(np.subtract.outer(categories, categories) / np.add.outer(categories, categories)) ** 2
    expected = (margins[:, :, None] * margins[:, None, :] * distance).sum(axis=(1, 2))
    return 1 - ratio((total - 1) * (coincidences * distance).sum(axis=(1, 2)), expected)


def intraclass(ratings: Floats, w: Floats) -> dict[str, Floats]:
    """The six ICCs of Shrout and Fleiss (1979), over the items that every rater rated."""
    complete = ~np.isnan(ratings).any(axis=1)
    ratings, w, k = ratings[complete], w[:, complete], ratings.shape[1]
    ratings = ratings - ratings.sum() / max(ratings.size, 1)
    n, columns = w.sum(axis=1), w @ ratings
    correction, size = columns.sum(axis=1) ** 2 / (n * k), w @ (ratings**2).sum(axis=1)
    of_items = w @ ratings.sum(axis=1) ** 2 / k - correction
    of_raters = (columns**2).sum(axis=1) / n - correction
    items, raters = ratio(of_items, n - 1), of_raters / (k - 1)
    within = (size - correction - of_items) / (n * (k - 1))
    error = (size - correction - of_items - of_raters) / ((n - 1) * (k - 1))
    return {
        "icc-1-1": ratio(items - within, items + (k - 1) * within, size / n),
        "icc-2-1": ratio(items - error, items + (k - 1) * error + k * (raters - error) / n, size / n),
        "icc-3-1": ratio(items - error, items + (k - 1) * error, size / n),
        "icc-1-k": ratio(items - within, items, size / n),
        "icc-2-k": ratio(items - error, items + (raters - error) / n, size / n),
        "icc-3-k": ratio(items - error, items, size / n),
    }


def balanced_accuracy(answers: Floats, truth: Floats, w: Floats) -> Floats:
    """The mean recall over the true classes; undefined with fewer than two."""
    _, classes = one_hot(truth)
    sizes, hits = w @ classes, (w * (answers == truth)) @ classes
    present = (sizes > 0).sum(axis=1)
    return np.where(present > 1, np.nansum(hits / sizes, axis=1) / present, np.nan)


def _prevalence(ratings: Floats, w: Floats) -> Floats:
    _, counts = one_hot(ratings)
    given = counts.sum(axis=1)
    shares: Floats = ((w / np.maximum(given, 1)) @ counts) / (w @ (given > 0))[:, None]
    return shares
