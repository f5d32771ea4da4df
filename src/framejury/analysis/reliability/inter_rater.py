"""Agreement among a set of raters, and how each of them behaves."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from framejury.analysis.reliability.findings import Findings, Sheet, natural_level, sheet, shown
from framejury.schemas.errors import InputError
from framejury.stats import agreement
from framejury.stats.agreement import Level
from framejury.stats.pooling import Floats
from framejury.stats.resample import Estimate, average, mean, resample

MAX_POINTS = 50  # distinct numbers that are still treated as categories
MAX_LABELS = 1000
MAX_PAIRED = 12  # raters; Cohen's kappa is computed for every pair


def inter_rater(found: Findings, ratings: pd.DataFrame, keys: list[str], who: str, **about: Any) -> None:
    """`who` names the raters in the plural. `keys` are the columns that identify an item."""
    table = sheet(ratings, keys)
    level = found.level or natural_level(table.values, table.labels)
    points = np.unique(table.values[~np.isnan(table.values)])
    _check(table, level, points)
    categorical = level == "nominal" or len(points) <= MAX_POINTS
    given = (~np.isnan(table.values)).sum(axis=1)
    estimates = _together(table, given, level, categorical, found.seed)
    for metric, estimate in estimates.items():
        items = int((given == len(table.raters)).sum() if metric.startswith("icc") else (given > 1).sum())
        why = _why(metric, table, given, len(points))
        found.add("agreement", metric, estimate, why, n=items, among=who, level=level, **about)
    if "judge" not in about:
        _each_rater(found, ratings, keys, table, categorical, who, about)
    subject = f"the {who} on {about['about']}" if about["about"] else f"the {who}"
    alpha = estimates["krippendorff-alpha"]
    if alpha.value is None:
        found.notes.append(f"Agreement among {subject} is undefined: {_why('', table, given, len(points))}.")
    else:
        found.notes.append(f"Among {subject}, {level} alpha is {shown(alpha)}: {_meaning(alpha)}.")
        found.mind_the_size(table.items["group"][given > 1], f"Agreement among {subject}")


def _together(table: Sheet, given: np.ndarray, level: Level, categorical: bool, seed: int) -> dict[str, Estimate]:
    paired = len(table.raters) <= MAX_PAIRED

    def statistics(values: Floats, w: Floats) -> dict[str, Floats]:
        figures = {"krippendorff-alpha": agreement.krippendorff_alpha(values, w, level)}
        if categorical:
            figures["percent-agreement"] = agreement.percent_agreement(values, w)
            pairs = list(combinations(values.T, 2)) if paired else []
            for power, name in enumerate(["", "-linear", "-quadratic"][: 1 if level == "nominal" else 3]):
                figures[f"cohen-kappa{name}"] = average([agreement.cohen_kappa(a, b, w, power) for a, b in pairs], w)
            figures |= {"fleiss-kappa": agreement.fleiss_kappa(values, w), "gwet-ac1": agreement.gwet(values, w)}
            if level != "nominal":
                figures["gwet-ac2"] = agreement.gwet(values, w, quadratic=True)
        return figures

    groups, complete = table.items["group"], given == len(table.raters)
    # Of these, only Cohen's kappa asks who gave a rating. Without it, a crowd's empty cells can be dropped.
    values = table.values if paired else np.sort(table.values)[:, : max(given.max(), 1)]
    estimates = resample(values, groups.tolist(), statistics, seed)
    if level != "nominal":
        estimates |= resample(table.values[complete], groups[complete].tolist(), agreement.intraclass, seed)
    return estimates


def _each_rater(
    found: Findings,
    ratings: pd.DataFrame,
    keys: list[str],
    table: Sheet,
    categorical: bool,
    who: str,
    about: dict[str, Any],
) -> None:
    """Each is resampled over the items that it was asked about, so that the work grows with the ratings."""
    item, rater = ratings.groupby(keys, sort=False).ngroup().to_numpy(), pd.factorize(ratings["rater"])[0]
    values, groups = table.values[item, rater], table.items["group"].to_numpy(dtype=object)[item]
    columns = {"failure-rate": np.isnan(values).astype(float)}
    if table.labels is None:
        columns["mean"] = values
    if categorical and len(table.raters) > 1:
        columns["agreement-with-rest"] = agreement.matched(item, values)

    def statistics(distinct: Floats, w: Floats) -> dict[str, Floats]:
        return {name: mean(column, w) for name, column in zip(columns, distinct.T, strict=True)}

    cells = np.column_stack(list(columns.values()))
    for name, (_, rows) in zip(table.raters, pd.Series(range(len(rater))).groupby(rater), strict=True):
        own = rows.to_numpy()
        used, counts = np.unique(values[own][~np.isnan(values[own])], return_counts=True)
        why = "it shares no item with another rater" if len(used) else "it gave no rating"
        for metric, estimate in resample(cells[own], groups[own].tolist(), statistics, found.seed).items():
            found.add("raters", metric, estimate, why, rater=name, n=int(counts.sum()), among=who, **about)
        if categorical:
            use = dict(zip(map(table.name, used), map(int, counts), strict=True))
            found.scale_use.append({"rater": name, "counts": use, **about})


def _check(table: Sheet, level: Level, points: Floats) -> None:
    if table.labels and level != "nominal":
        raise InputError(f"--level {level} needs numbers, and one rating is '{table.labels[0]}'. Use --level nominal.")
    if level != "interval" and len(points) > (limit := MAX_LABELS if level == "nominal" else MAX_POINTS):
        raise InputError(
            f"The ratings take {len(points):,} values; level {level} allows {limit}. Use --level interval."
        )
    if level == "ratio" and (points < 0).any():
        raise InputError("--level ratio takes no negative ratings. Use --level interval.")


def _why(metric: str, table: Sheet, given: np.ndarray, points: int) -> str:
    if len(table.raters) < 2:
        return "there is only one rater"
    if not (given > 1).any():
        return "no item has two ratings"
    if points > 1 and metric.startswith("icc"):
        return "it needs two or more items that every rater rated, and that differ"
    if metric.startswith("cohen") and len(table.raters) > MAX_PAIRED:
        return f"it is computed for up to {MAX_PAIRED} raters"
    return "the ratings do not vary"


def _meaning(alpha: Estimate) -> str:
    """Krippendorff's own thresholds, applied to the whole interval."""
    low, high = alpha.ci_low, alpha.ci_high
    if low is not None and low >= 0.8:
        return "reliable"
    if low is not None and low >= 0.667:
        return "enough for tentative conclusions"
    if high is not None and high < 0.667:
        return "under the 0.667 that is usually asked for, so the score depends on who gives it"
    return "the sample cannot tell whether it reaches the 0.667 that is usually asked for"
