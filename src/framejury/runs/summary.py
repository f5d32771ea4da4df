"""From row scores to each system's figures, with intervals and coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from framejury.schemas.score import NOT_FAILURES, Metric, RowScore
from framejury.stats.bootstrap import estimate, group_sums
from framejury.stats.pooling import POOLS, Floats

Result = dict[str, Any]


def reported(declared: Sequence[Metric], scores: Iterable[RowScore]) -> list[Metric]:
    """The metrics that have scores: the declared ones in their order, then any of a user's own."""
    names = dict.fromkeys(row.metric for row in scores)
    known = {metric.name: metric for metric in declared if metric.name in names}
    return [*known.values(), *(Metric(name=n, better="neither", low=None, high=None) for n in names if n not in known)]


def summarise(scores: Iterable[RowScore], metrics: Sequence[Metric], seed: int) -> list[Result]:
    cells: defaultdict[tuple[str | None, str], defaultdict[str, list[RowScore]]]
    cells = defaultdict(lambda: defaultdict(list))
    totals: defaultdict[str, set[str]] = defaultdict(set)
    for row in scores:
        cells[row.rater, row.metric][row.system].append(row)
        totals[row.system].add(row.id)
    return [
        {"metric": metric.name, "system": system, "rater": rater, **figure(rows, metric, seed, len(totals[system]))}
        for rater in dict.fromkeys(rater for rater, _ in cells)
        for metric in metrics
        for system, rows in cells.get((rater, metric.name), {}).items()
    ]


def counts_of(rows: Sequence[RowScore]) -> Floats:
    """The sufficient statistics of scored rows. A plain mean's are (value, 1)."""
    return np.array([row.score.counts or (row.score.value, 1) for row in rows], dtype=np.float64)


def figure(rows: Sequence[RowScore], metric: Metric, seed: int, total: int) -> Result:
    """One system's figure on one metric. `total` is the number of its data rows."""
    scored = [row for row in rows if row.score.status == "ok"]
    failed = [row for row in rows if row.score.status not in NOT_FAILURES]
    sums = group_sums(counts_of(scored), [row.group for row in scored]) if scored else np.empty((0, 2))
    value, ci_low, ci_high = estimate(sums, POOLS[metric.pooling], seed)
    bound_low, bound_high = _bounds(rows, sums, metric) if len(sums) else (None, None)
    return {
        "value": value,
        "ci_low": ci_low,
        "ci_high": ci_high,
        "scored": len(scored),
        "total": total,
        "failed": len(failed),
        "undefined": total - len(scored) - len(failed),
        "groups": len(sums),
        "bound_low": bound_low,
        "bound_high": bound_high,
        "better": metric.better,
    }


def coverage(result: Result) -> float:
    due = result["scored"] + result["failed"]
    return float(result["scored"] / due) if due else 1.0


def _bounds(rows: Sequence[RowScore], sums: Floats, metric: Metric) -> tuple[float | None, float | None]:
    """The figure if all that failed had scored worst, and best: failures could have raised it, or lowered it."""
    missing: Counter[int] = Counter()
    for row in rows:
        lost = row.score.missing or (int(row.score.status not in NOT_FAILURES and metric.pooling == "mean"),)
        if any(lost):
            missing.update(dict(enumerate(lost)))
    if not missing or metric.low is None or metric.high is None:
        return None, None
    ends = []
    for end in (metric.low, metric.high):
        added = [part for pair in range(sums.shape[1] // 2) for part in (end * missing[pair], missing[pair])]
        ends.append(float(POOLS[metric.pooling](sums.sum(axis=0) + added)))
    return (None, None) if np.isnan(ends).any() else (ends[0], ends[1])
