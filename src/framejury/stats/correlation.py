"""Correlations, and other measures of how a judge follows people. The weights `w` are as in resample.py."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtr

from framejury.stats import intervals
from framejury.stats.agreement import matched
from framejury.stats.pooling import Floats
from framejury.stats.resample import Estimate, average, mean, one_hot, ratio

ROUNDING = 1e-12  # of a figure's size
_CANCELLED = 1e-15  # of the largest figure
_HELD = 1 << 20  # weights held at once
ALT_TEST_ITEMS = 30
_OWN_CORRELATION = 20  # items; a correlation on fewer leans toward 0
_FALSE_DISCOVERIES = 0.05


def gaps(a: Floats, b: Floats) -> Floats:
    """B minus A, and exactly 0 where they tie."""
    return np.where(np.abs(b - a) <= ROUNDING * np.maximum(np.abs(a), np.abs(b)), 0.0, b - a)


def tied(values: Floats, signed: bool = False) -> Floats:
    """The values, with those that tie along the last axis made equal.

    Terms of both signs leave an error that is large beside their sum, as in 0.1 + 0.2 - 0.3. That is allowed for
    where the values have both signs, or are means of `signed` terms.
    """
    order = np.argsort(values, axis=-1)
    rising = np.take_along_axis(values, order, axis=-1)
    mixed = signed | ((values < 0).any(axis=-1, keepdims=True) & (values > 0).any(axis=-1, keepdims=True))
    noise = np.where(mixed, _CANCELLED * np.abs(np.nan_to_num(values)).max(axis=-1, keepdims=True), 0)
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = ~(gaps(rising[..., :-1], rising[..., 1:]) <= noise)
    first = np.maximum.accumulate(np.where(starts, np.arange(values.shape[-1]), 0), axis=-1)
    return np.take_along_axis(np.take_along_axis(rising, first, axis=-1), np.argsort(order, axis=-1), axis=-1)


def correlations(x: Floats, y: Floats, w: Floats) -> dict[str, Floats]:
    """Pearson's r, Spearman's rho and Kendall's tau-b, over the rows that have both values."""
    if np.isnan(x + y).all():
        return dict.fromkeys(["pearson", "spearman", "kendall"], np.full(len(w), np.nan))
    cells, members = _cells(x, y[:, None])
    w = w @ members
    (x_rank, x_counts), (y_rank, y_counts) = (_ranks(values, w) for values in cells.T)
    x_middle, y_middle = (counts.cumsum(axis=1) - counts / 2 for counts in (x_counts, y_counts))
    return {
        "pearson": pearson(cells[:, 0], cells[:, 1], w),
        "spearman": pearson(x_middle[:, x_rank], y_middle[:, y_rank], w),
        "kendall": ratio(_balance(x_counts, y_counts, y_rank, w), np.sqrt(_untied(x_counts) * _untied(y_counts))),
    }


def kendall_c(x: Floats, ratings: Floats, w: Floats) -> Floats:
    """Tau-c with each rating as one observation, as papers on captions report it. A rater has a column."""
    if np.isnan(x[:, None] + ratings).all():
        return np.full(len(w), np.nan)
    cells, members = _cells(x, ratings)
    step = max(_HELD // len(cells), 1)
    return np.concatenate([_tau_c(cells, w[n : n + step] @ members) for n in range(0, len(w), step)])


def _cells(x: Floats, ys: Floats) -> tuple[Floats, sparse.csr_array]:
    """The distinct pairs of a row's `x` and one of its `ys`, in order, and how often each row holds each."""
    rows, columns = np.nonzero(~np.isnan(ys) & ~np.isnan(x)[:, None])
    # Complex numbers sort by their real part and then the other, far faster than rows do.
    pairs, index = np.unique(tied(x[rows]) + 1j * tied(ys[rows, columns]), return_inverse=True)
    members = sparse.csr_array((np.ones(len(rows)), (rows, index)), shape=(len(x), len(pairs)))
    return np.column_stack([pairs.real, pairs.imag]), members


def _tau_c(cells: Floats, w: Floats) -> Floats:
    (_, x_counts), (y_rank, y_counts) = (_ranks(values, w) for values in cells.T)
    classes = np.minimum((x_counts > 0).sum(axis=1), (y_counts > 0).sum(axis=1))
    return ratio(2 * _balance(x_counts, y_counts, y_rank, w) * classes, w.sum(axis=1) ** 2 * (classes - 1))


def _ranks(values: Floats, w: Floats) -> tuple[np.ndarray, Floats]:
    """Each value's rank among the distinct ones, and the weight at each rank."""
    distinct, members = one_hot(values)
    return np.searchsorted(distinct, values), w @ members


def _untied(counts: Floats) -> Floats:
    pairs: Floats = (counts.sum(axis=1) ** 2 - (counts**2).sum(axis=1)) / 2
    return pairs


def _balance(x_counts: Floats, y_counts: Floats, y_rank: np.ndarray, w: Floats) -> Floats:
    """Concordant pairs of cells minus discordant ones."""
    return _untied(x_counts) + _untied(y_counts) - _untied(w) - 2 * _inversions(y_rank, w)


def pearson(x: Floats, y: Floats, w: Floats) -> Floats:
    """`x` and `y` may have a line for each line of `w`."""
    if x.ndim == y.ndim == 1:
        return _pearson_of(_scatter(x, y, w))
    total = w.sum(axis=1, keepdims=True)
    dx, dy = (values - (w * values).sum(axis=1, keepdims=True) / total for values in (x, y))
    spreads = [(w * d**2).sum(axis=1) for d in (dx, dy)]
    constant = (spreads[0] <= 1e-24 * (w * x**2).sum(axis=1)) | (spreads[1] <= 1e-24 * (w * y**2).sum(axis=1))
    return np.where(constant, np.nan, np.clip((w * dx * dy).sum(axis=1) / np.sqrt(spreads[0] * spreads[1]), -1, 1))


def between_systems(x: Floats, y: Floats, systems: Floats, w: Floats) -> dict[str, Floats]:
    """Correlations of the systems' mean `x` with their mean `y`. Two systems always give 1 or -1, so it takes three."""
    _, members = one_hot(np.where(np.isnan(x + y), np.nan, systems))
    if members.shape[1] < 3:
        return dict.fromkeys(["pearson", "spearman", "kendall"], np.full(len(w), np.nan))
    xs, ys = (
        tied((w * np.nan_to_num(v)) @ members / (w @ members), bool((v < 0).any() & (v > 0).any())) for v in (x, y)
    )
    x_signs, y_signs = (np.sign(means[:, :, None] - means[:, None, :]) for means in (xs, ys))
    untied = np.abs(x_signs).sum(axis=(1, 2)) * np.abs(y_signs).sum(axis=(1, 2))
    return {
        "pearson": pearson(xs, ys, np.ones_like(xs)),
        "spearman": pearson(x_signs.sum(axis=2), y_signs.sum(axis=2), np.ones_like(xs)),  # ranks, centred and doubled
        "kendall": ratio((x_signs * y_signs).sum(axis=(1, 2)), np.sqrt(untied)),
    }


def _scatter(x: Floats, y: Floats, w: Floats) -> Floats:
    """The sums of products, of x's squares and of y's, about the means. A side that does not vary gives 0.

    It is one product of matrices, as each of a crowd's raters has a correlation.
    """
    use = w.sum(axis=0)
    dx, dy = (values - use @ values / use.sum() for values in (x, y))
    moments = np.array([np.ones(len(x)), dx, dy, dx**2, dy**2, dx * dy, x**2, y**2]) @ w.T
    sums, squares, product, sizes = moments[1:3], moments[3:5], moments[5], moments[6:]
    spreads = squares - sums**2 / moments[0]
    varies = spreads > 1e-12 * squares + 1e-24 * sizes
    together = product - sums.prod(axis=0) / moments[0]
    return np.vstack([np.where(varies.all(axis=0), together, 0), np.where(varies, spreads, 0)])


def _pearson_of(scatter: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.clip(scatter[0] / np.sqrt(scatter[1:]).prod(axis=0), -1, 1))


def _inversions(ranks: np.ndarray, w: Floats) -> Floats:
    """The weight of pairs in falling order. Each is counted at the highest bit in which its two ranks differ."""
    total = np.zeros(len(w))
    for bit in range(int(ranks.max()).bit_length()):
        order = np.argsort(ranks >> (bit + 1), kind="stable")
        block, high, ordered = ranks[order] >> (bit + 1), (ranks[order] >> bit) & 1, w[:, order]
        before = (ordered * high).cumsum(axis=1) - ordered * high
        total += (ordered * (1 - high) * (before - before[:, np.searchsorted(block, block)])).sum(axis=1)
    return total


# A judge beside several people. `people` has a person to a column.


def consensus(people: Floats, labels: bool) -> Floats:
    """Each item's mean rating, or its commonest label (NaN if there are two)."""
    if not labels:
        given = (~np.isnan(people)).sum(axis=1)
        return np.where(given > 0, np.nansum(people, axis=1) / np.maximum(given, 1), np.nan)
    categories, counts = one_hot(people)
    if not len(categories):
        return np.full(len(people), np.nan)
    votes = counts.toarray()
    alone = (votes == votes.max(axis=1, keepdims=True)).sum(axis=1) == 1
    return np.where(alone & votes.any(axis=1), categories[votes.argmax(axis=1)], np.nan)


class Beside(NamedTuple):
    """Someone's ratings of some items, beside those of the remaining people."""

    said: Floats
    rest: Floats  # their mean
    matched: Floats  # the share of them that said the same


def leave_one_out(judge: Floats, people: Floats, w: Floats) -> Iterator[tuple[Beside, Beside, Floats]]:
    """For each person: the judge and the person beside the others, and the weights, where all three exist."""
    person, item = np.nonzero(~np.isnan(people.T))
    own, said = people[item, person], judge[item]
    others = np.bincount(item)[item] - 1
    rest = (np.bincount(item, own)[item] - own) / others
    ours, theirs = (np.bincount(item, own == said)[item] - (own == said)) / others, matched(item, own)
    kept = np.flatnonzero((others > 0) & ~np.isnan(said))
    for at in np.split(kept, np.searchsorted(person[kept], np.arange(1, people.shape[1]))):
        yield Beside(said[at], rest[at], ours[at]), Beside(own[at], rest[at], theirs[at]), w[:, item[at]]


def follows_the_rest(one: Beside, w: Floats, labels: bool) -> Floats:
    """The share of the others' labels matched, or the correlation with their mean."""
    return mean(one.matched, w) if labels else pearson(one.said, one.rest, w)


def rated_few(people: Floats) -> list[bool]:
    """The people who share only a few items with others, in a study that has many more."""
    shared = ~np.isnan(people) & ((~np.isnan(people)).sum(axis=1, keepdims=True) > 1)
    return list((shared.sum(axis=0) < _OWN_CORRELATION) & (shared.sum(axis=0) < shared.any(axis=1).sum()))


def beside_people(judge: Floats, people: Floats, w: Floats, labels: bool, few: list[bool]) -> list[Floats]:
    """`follows_the_rest` for the judge, for the people, and their gap: means over the people, by their items.

    Those who rated `few` give one correlation together, in which each one's ratings lie about their own mean.
    """
    figures, sizes, scatters, pooled_sizes = [], [], [], []
    for (ours, theirs, weights), pooled in zip(leave_one_out(judge, people, w), few, strict=True):
        if pooled and not labels:
            scatters.append([_scatter(one.said, one.rest, weights) for one in (ours, theirs)])
            pooled_sizes.append(weights.sum(axis=1))
        else:
            figures.append([follows_the_rest(one, weights, labels) for one in (ours, theirs)])
            sizes.append(weights.sum(axis=1))
    if scatters:
        figures.append([_pearson_of(side) for side in np.sum(scatters, axis=0)])
        sizes.append(np.sum(pooled_sizes, axis=0))
    of_judge, of_people = np.reshape(figures, (len(figures), 2, len(w))).swapaxes(0, 1)
    return [average(list(side), w, sizes) for side in (of_judge, of_people, of_judge - of_people)]


def alt_test(
    judge: Floats,
    people: Floats,
    w: Floats,
    labels: bool,
    epsilon: float,
    tested: list[bool],
    each: Floats | float = 1.0,
) -> tuple[Floats, Floats]:
    """The winning rate and the advantage probability of Calderon, Reichart and Dror (2025), over `tested` people.

    `each` is the sampling weight of one item of each row, which `w` includes.
    """

    def fit(one: Beside) -> Floats:
        # Whoever is nearer to the others' mean also has the lower RMSE from their ratings.
        return one.matched if labels else -np.abs(one.said - one.rest)

    advantages, p_values = [], []
    turns = leave_one_out(judge, people, np.vstack([w, np.broadcast_to(each, len(judge))]))
    for (ours, theirs, stack), enough in zip(turns, tested, strict=True):
        if enough:
            weights, squares = stack[:-1], stack[:-1] * stack[-1]
            gap, size = fit(theirs) - fit(ours), np.abs(theirs.said) + np.abs(ours.said)
            lead = np.sign(gap) * (np.abs(gap) > ROUNDING * size)  # W_person - W_judge
            n, centre = weights.sum(axis=1) ** 2 / squares.sum(axis=1), mean(lead, weights)  # Kish's effective n
            spread = mean(lead**2, squares) - 2 * centre * mean(lead, squares) + centre**2
            error = np.sqrt(np.maximum(spread, 0) / (n - 1))
            p_values.append(stdtr(n - 1, (centre - epsilon) / error))
            advantages.append(mean((lead <= 0).astype(float), weights))
    if not p_values:
        return np.full(len(w), np.nan), np.full(len(w), np.nan)
    ranks = np.arange(1, len(p_values) + 1)[:, None]
    # Benjamini-Yekutieli: reject up to the last sorted p-value that is under its threshold.
    under = np.sort(p_values, axis=0) <= ranks * _FALSE_DISCOVERIES / (len(ranks) * (1 / ranks).sum())
    return (under * ranks).max(axis=0) / len(ranks), average(advantages, w)


def corrected_mean(judge: Floats, truth: Floats, w: Floats, same_scale: bool) -> Floats:
    """PPI++ (Angelopoulos, Duchi and Zrnic, 2023): the labels' mean, moved by what the judge sees in the rest."""
    labelled = ~np.isnan(truth)
    inside, outside = w * labelled, w * ~labelled
    n, rest, centred = inside.sum(axis=1), outside.sum(axis=1), judge - judge.mean()
    covariance = mean(centred * truth, w) - mean(centred, inside) * mean(truth, w)
    variance = (mean(centred**2, w) - mean(centred, w) ** 2) * (n + rest) / (n + rest - 1)
    trust = np.nan_to_num(ratio(covariance, (1 + n / rest) * variance, mean(judge**2, w)))
    if same_scale:
        trust = trust.clip(0, 1)
    return mean(truth, w) + trust * np.nan_to_num(mean(centred, outside) - mean(centred, inside))


def widened_correction(
    estimate: Estimate, judge: Floats, truth: Floats, bounds: tuple[float, float], same_scale: bool
) -> Estimate:
    """A corrected mean and its interval, within the people's scale. `judge` and `truth` are the rated groups' means.

    A few ratings may hold none of the rare scores, or none of the judge's rare errors.
    """
    (value, start, end), (low, high) = estimate, bounds
    if value is None or low >= high:
        return estimate
    if start is None or end is None:  # every resample gave this figure
        start = end = value
    value, size = min(max(value, low), high), high - low
    share = (value - low) / size
    reaches = [
        intervals.wilson(share, ((end - start) / size / (2 * intervals.Z)) ** 2),
        intervals.unseen((truth - low) / size, share, len(truth)),
    ]
    if same_scale:
        down, up = intervals.unseen_difference((truth - judge) / size)
        reaches.append((2 * down, 2 * up))  # a difference has twice the range
    return Estimate(*intervals.joined((value, start, end), bounds, *reaches))
