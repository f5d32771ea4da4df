"""How much worse than a rival can a judge be? The figure is balanced accuracy for labels, and else Pearson's r."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from framejury.schemas.score import FEW_GROUPS
from framejury.stats.pooling import Floats
from framejury.stats.resample import effective


def figure_of(said: np.ndarray, truth: np.ndarray, labels: bool, weights: Floats | float = 1.0) -> float | None:
    """None where it is undefined."""
    if len(np.unique(truth)) < 2 or not (labels or np.ptp(said)):
        return None
    return float(_jackknife(said, truth, np.arange(len(said)), labels, weights)[0])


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
    gaps = _jackknife(rival, truth, group, labels, w) - _jackknife(said, truth, group, labels, w)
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


def _jackknife(said: np.ndarray, truth: np.ndarray, group: np.ndarray, labels: bool, weights: Floats | float) -> Floats:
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
