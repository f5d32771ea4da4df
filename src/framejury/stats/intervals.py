"""95% intervals from resampling whole groups. Replay recomputes them, so the draws must never change."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from statistics import NormalDist, variance
from typing import NamedTuple

import numpy as np

from framejury.stats.pooling import Floats, Pool, harmonic_of_ratios, mean_of_categories, mean_of_ratios

RESAMPLES = 1000
Z = NormalDist().inv_cdf(0.975)
_CELLS = 1 << 20  # weights held at once
_KEPT = 20_000  # groups; their draws take a byte each in each resample

Estimate = tuple[float | None, float | None, float | None]  # a figure, and the ends of its interval


def group_sums(counts: Floats, groups: Sequence[str]) -> Floats:
    """Rows summed within each group, in the order of the groups' names, so that row order cannot matter."""
    position = {name: n for n, name in enumerate(sorted(set(groups)))}
    index = np.array([position[name] for name in groups], dtype=np.intp)
    return np.stack([np.bincount(index, column, len(position)) for column in counts.T], axis=1)


def weights(groups: int, seed: int) -> Iterator[Floats]:
    """How often each group is drawn in each resample, some resamples at a time."""
    return (chunk.astype(np.float64) for chunk in (_kept if groups <= _KEPT else _drawn)(groups, seed))


def _drawn(groups: int, seed: int) -> Iterator[np.ndarray]:
    resamples, step = _resamples(groups, seed), max(_CELLS // groups, 1)
    for start in range(0, RESAMPLES, step):
        # A group is drawn once on average; 256 times in one resample will never happen.
        yield np.fromiter(resamples, (np.uint8, groups), min(step, RESAMPLES - start))


def _resamples(groups: int, seed: int) -> Iterator[np.ndarray]:
    """Those of `randint(groups)`. It too draws below a power of two and drops what is too large, but one at a time."""
    random = np.random.RandomState(seed)  # numpy promises that this generator's stream is frozen
    power, draws = 1 << (groups - 1).bit_length(), np.empty(0, np.intp)
    while True:
        while len(draws) < groups:
            more = random.randint(power, size=max(power, 4096), dtype=np.int32)
            draws = np.concatenate([draws, more.compress(more < groups)])
        yield np.bincount(draws[:groups], minlength=groups)
        draws = draws[groups:]


@lru_cache(maxsize=8)
def _kept(groups: int, seed: int) -> list[np.ndarray]:
    """A comparison or a report asks for the same draws dozens of times."""
    return list(_drawn(groups, seed))


def interval(resampled: Floats, groups: int) -> tuple[float | None, float | None]:
    """The expanded percentile interval (Hesterberg, 2015): the plain one is too narrow for few groups."""
    defined = resampled[np.isfinite(resampled)]
    if groups < 2 or len(defined) < len(resampled) / 2:
        return None, None
    tail = NormalDist().cdf(-math.sqrt(groups / (groups - 1)) * _student(groups - 1))
    low, high = np.quantile(defined, [tail, 1 - tail])
    return float(low), float(high)


def estimate(sums: Floats, pool: Pool, seed: int) -> Estimate:
    """A figure and its interval, from each group's summed statistics."""
    return estimates([(sums, pool)], seed)[0]


def estimates(figures: Sequence[tuple[Floats, Pool]], seed: int) -> list[Estimate]:
    """`estimate` for each. Drawing is the slow part, so figures with as many groups share one pass over the draws."""
    values = [float(pool(sums.sum(axis=0))) if len(sums) else math.nan for sums, pool in figures]
    resampled: dict[int, list[Floats]] = {n: [] for n, value in enumerate(values) if not math.isnan(value)}
    for groups in {len(figures[n][0]) for n in resampled}:
        for chunk in weights(groups, seed):
            for n, (sums, pool) in enumerate(figures):
                if n in resampled and len(sums) == groups:
                    resampled[n].append(pool(chunk @ sums))
            del chunk  # before the next is made, as this is a run's peak of memory
    return [
        (values[n], *interval(np.concatenate(resampled[n]), len(sums))) if n in resampled else (None, None, None)
        for n, (sums, _) in enumerate(figures)
    ]


def _student(df: int) -> float:
    """Student's 97.5% point by its Cornish-Fisher series, as importing scipy would double a warm run."""
    return Z + (Z**3 + Z) / (4 * df) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * df**2)


# Widening a bootstrap interval where resampling cannot see enough: near an end of the range, and among ties.
# docs/reliability.md describes the method.

Range = tuple[float | None, float | None]  # a metric's least and greatest value, where it has them
Reach = tuple[float, float]  # how far an interval goes below a figure, and above it, as shares of the range

SHARE = (0.0, 1.0)
NO_SPREAD = "no interval, as the figure is the same in every resample"
_RATIOS = (mean_of_ratios, harmonic_of_ratios, mean_of_categories)
_STEPS = 4  # from one end of a 1-to-5 scale to the other


def widened(estimate: Estimate, sums: Floats, pool: Pool, bounds: Range) -> Estimate:
    """`estimate` is the bootstrap's, from these groups' `sums`."""
    (value, start, end), (low, high) = estimate, bounds
    if value is None or start is None or end is None or low is None or high is None or low >= high:
        return with_spread(estimate)
    if pool not in _RATIOS:  # BLEU and METEOR are no means, and stay far from their ceiling
        alike = np.full(len(sums), (value - low) / (high - low))
        return joined(estimate, bounds, unseen(alike, alike[0], len(sums))) if _flat(start, end) else estimate
    hits, sizes = sums[:, 0::2], sums[:, 1::2]
    if not sizes.any(axis=0).all():  # a harmonic figure of 0, with its other part undefined
        return with_spread(estimate)
    parts = hits.sum(axis=0) / sizes.sum(axis=0)
    reaches = np.array([_of_ratio((h - low * n) / (high - low), n) for h, n in zip(hits.T, sizes.T, strict=True)])

    def pooled(ratios: Floats) -> Floats:
        return pool(np.stack([ratios, np.ones_like(ratios)], axis=-1).reshape(len(ratios), -1))

    # MOVER (Zou and Donner, 2008): move one part at a time to its own end, and add the effects as squares.
    down, up = (pooled(parts + np.diag(moves) * (high - low)) - value for moves in (-reaches[:, 0], reaches[:, 1]))
    if value == 0:  # two parts of a harmonic figure that are both 0 move it only together
        up = np.append(0, pooled((parts + reaches[:, 1] * (high - low))[None]))
    return joined(estimate, bounds, (math.hypot(*down) / (high - low), math.hypot(*up) / (high - low)))


def widened_difference(estimate: Estimate, a: Floats, b: Floats, pool: Pool, bounds: Range) -> Estimate:
    """`estimate` is the bootstrap's for B minus A. `bounds` are the metric's own."""
    (value, start, end), (low, high) = estimate, bounds
    if value is None or start is None or end is None or low is None or high is None or low >= high:
        return with_spread(estimate)
    if pool in _RATIOS:
        parts = [mean_of_ratios(b[:, n : n + 2]) - mean_of_ratios(a[:, n : n + 2]) for n in range(0, a.shape[1], 2)]
    else:
        parts = [np.full(len(a) if _flat(start, end) else 0, value)]
    down, up = np.array([unseen_difference(part / (high - low)) for part in parts]).T / len(parts)
    return joined(estimate, (low - high, high - low), (math.hypot(*down), math.hypot(*up)))


def joined(estimate: Estimate, bounds: Range, *reaches: Reach) -> Estimate:
    """The least interval within `bounds` that holds the estimate's own, and goes as far as each of `reaches`."""
    (value, start, end), (low, high) = estimate, bounds
    if value is None or start is None or end is None or low is None or high is None:
        return with_spread(estimate)
    down, up = (max(side) * (high - low) for side in zip(*reaches, strict=True))
    start, end = max(min(start, value - down), min(low, value)), min(max(end, value + up), max(high, value))
    return with_spread((value, float(start), float(end)))


def with_spread(estimate: Estimate) -> Estimate:
    """No interval in place of one with no width, which would claim that the figure is certain."""
    value, start, end = estimate
    return (value, None, None) if start is not None and end is not None and _flat(start, end) else estimate


def wilson(share: float, variance: float) -> Reach:
    """Wilson's (1927) interval, on the number of yes-or-no trials that has this variance (Korn and Graubard, 1998)."""
    if not 0 < share < 1 or not variance > 0:
        return 0.0, 0.0
    pull = Z**2 * variance / (share * (1 - share))
    shift, half = pull * (0.5 - share), math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (half - shift) / (1 + pull), (half + shift) / (1 + pull)


def unseen(shares: Floats, figure: float, groups: float) -> Reach:
    """Room for a rare kind of group that the sample missed, if over half of the groups' `shares` are tied."""
    if len(shares) and np.median(shares) > 0.98:  # a sure judge's probabilities differ, but tell no more than ties do
        shares = np.where(shares > 0.9, 1, shares)
    return _unseen(shares, figure, groups, 0.5)


def unseen_difference(differences: Floats) -> Reach:
    """The same for differences from -1 to 1. Half of those are often tied at 0, so it takes three quarters."""
    shares = (differences[np.isfinite(differences)] + 1) / 2
    return _unseen(shares, float(shares.mean()), len(shares), 0.75) if len(shares) else (0.0, 0.0)


def _unseen(shares: Floats, figure: float, groups: float, most: float) -> Reach:
    values, counts = np.unique(shares.round(9), return_counts=True)
    if not len(shares) or (tied := counts.max() / len(shares)) <= most:
        return 0.0, 0.0
    rare = tied * Z**2 / (groups + Z**2)  # Wilson's upper limit for what happened in none of the groups
    # Not the whole range where the scores move in far smaller steps, as CIDEr's do.
    far = _STEPS * np.abs(values - values[counts.argmax()]).max() or 1.0
    return rare * min(max(figure, 0), far), rare * min(max(1 - figure, 0), far)


def _of_ratio(hits: Floats, sizes: Floats) -> Reach:
    """For the sum of `hits` over the sum of `sizes`, a share, with its variance by linearisation."""
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    share, groups = float(hits.sum() / sizes.sum()), len(sizes)
    variance = float(((hits - share * sizes) ** 2).sum() / sizes.sum() ** 2) * groups / max(groups - 1, 1)
    down, up = zip(wilson(share, variance), unseen(hits / sizes, share, groups), strict=True)
    return max(down), max(up)


def _flat(start: float, end: float) -> bool:
    return end - start <= 1e-12 * max(abs(start), abs(end), 1)


# Adding the variation between seeds to an interval, or a test, that counts only the variation between groups.
# The two reaches, each with its own Student's t, add as squares (Banerjee, 1961). One t with Satterthwaite's degrees of
# freedom for their sum is too narrow whenever three seeds happen to lie close together.


class SeedError(NamedTuple):
    """The standard error that seeds give a figure, and its degrees of freedom."""

    size: float = 0.0
    df: float = 1.0


def seed_error(figures: Iterable[Sequence[float]], against_one_run: bool = False) -> SeedError:
    """`figures` has, for each system with seeds, the figure that each of its seeds gives.

    A rival with one run shows nothing of its own variation, so `against_one_run` takes it to vary as much.
    """
    parts = [(variance(own) * (1 / len(own) + against_one_run), len(own) - 1) for own in figures if len(own) > 1]
    if not (total := sum(part for part, _ in parts)) > 1e-24:
        return SeedError()
    return SeedError(math.sqrt(total), 1 / sum((part / total) ** 2 / df for part, df in parts))  # Welch's


def seeded_interval(of_groups: Estimate, value: float, error: SeedError, bounds: Range) -> Estimate:
    """The interval around `value`, the mean of the seeds' figures. `of_groups` is that of the seeds' mean rows."""
    down, up = (math.hypot(reach, error.size * _t(error.df, 0.05)) for reach in _reaches(of_groups))
    low, high = -math.inf if bounds[0] is None else bounds[0], math.inf if bounds[1] is None else bounds[1]
    return with_spread((value, max(value - down, min(low, value)), min(value + up, max(high, value))))


def seeded_p_value(of_groups: Estimate, p_value: float, groups: int, value: float, error: SeedError) -> float:
    """The level at which that interval of a difference reaches 0. It is never under the groups' own `p_value`."""
    if not error.size:
        return p_value
    df = max(groups - 1, 1)
    of_rows = _reaches(of_groups)[value < 0] / _t(df, 0.05)
    low, high = math.log(p_value), 0.0
    for _ in range(40):
        level = math.exp(middle := (low + high) / 2)
        holds_zero = math.hypot(of_rows * _t(df, level), error.size * _t(error.df, level)) >= abs(value)
        low, high = (middle, high) if holds_zero else (low, middle)
    return math.exp(high)


def _reaches(estimate: Estimate) -> tuple[float, float]:
    value, start, end = estimate
    return (0.0, 0.0) if value is None or start is None or end is None else (value - start, end - value)


def _t(df: float, level: float) -> float:
    from scipy.special import stdtrit  # it would double a warm run that has no seeds

    return float(-stdtrit(df, level / 2))
