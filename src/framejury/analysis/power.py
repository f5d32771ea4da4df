"""How large a study must be, judged from a pilot: groups to find a difference, or ratings to pin a correlation."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import nctdtrinc, stdtrit

from framejury.analysis import differences
from framejury.analysis.differences import SIGNIFICANT, Rows, Table
from framejury.analysis.reliability import assess_several
from framejury.analysis.reliability.findings import EPSILON, Findings
from framejury.data.ratings import Mapped, mean_rows, read_ratings, weights_of
from framejury.runs.result import Outcome
from framejury.runs.stored import StoredRun, is_run
from framejury.runs.summary import Result
from framejury.schemas.errors import InputError, Notice, log_warnings
from framejury.schemas.score import FEW_GROUPS, Metric
from framejury.stats import paired
from framejury.stats.pooling import POOLS

POWER = 0.8
_FEWEST = 6  # with fewer groups, no permutation test reaches p < 0.05
_MOST = 10**9


def power(
    source: Any,
    *,
    difference: float | None = None,
    baseline: str | None = None,
    human: Any = None,
    width: float | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Outcome:
    """The size that a study needs, from a pilot: a run, or ratings (a file or a DataFrame).

    Each metric gets `groups_needed` to find `difference` (paired, two-sided 5%, power 80%), and what is `detectable`
    today. These are of the pair of systems with the median spread, and `pairs` has every pair's own.
    With `human` and `width`, each correlation gets `ratings_needed` for a 95% interval of that width instead.
    """
    if (human is None) != (width is None):
        raise InputError("--human and --width go together, as in: --human ratings.csv --width 0.1")
    if width is not None and (difference is not None or baseline is not None):
        raise InputError("--difference and --baseline are about systems, and --width about people. Ask one at a time.")
    if width is not None and not 0 < width < 2:
        raise InputError(f"--width {width:g}: it must be above 0 and under 2. For plus or minus 0.05, give 0.1.")
    if difference is not None and not 0 < difference < math.inf:
        raise InputError(f"--difference {difference:g}: give its size, as a number above 0.")
    if not 0 <= seed < 2**32:
        raise InputError("--seed must be from 0 to 4294967295.")
    if columns and human is None and is_run(source):
        raise InputError(f"--column is for a ratings file, and {source} is a run. Leave it out.")
    if is_run(source):
        source = StoredRun(source).complete()
    if width is not None:
        document = _for_people(source, Mapped(human, columns) if columns else human, width, seed)
    else:
        document = _for_systems(Mapped(source, columns) if columns else source, difference, baseline)
    return Outcome(document)


def _for_systems(source: Any, difference: float | None, baseline: str | None) -> dict[str, Any]:
    notes: list[str] = []
    warnings: list[str] = []
    if isinstance(source, StoredRun):
        table = differences.scored(source.system_scores())
        metrics = [metric for metric in source.manifest.metrics if not metric.auxiliary and not metric.coverage]
    else:
        table, metrics = _from_ratings(source, notes, warnings)
    names = list(dict.fromkeys(system for column in table.values() for system in column))
    if len(names) < 2:
        raise InputError(
            "The pilot has one system, and the size depends on how two systems differ on the same rows. "
            "Add a second system, such as your baseline. A ratings file names them in a 'system' column."
        )
    pairs = differences.pairs_among(names, baseline)
    if metrics and all(misfits := [_out_of_range(metric, difference) for metric in metrics]):
        raise InputError(f"--difference: {misfits[0]}.")
    results = []
    for metric in metrics:
        rows = table[metric.name]
        own = [{"system": b, "baseline": a, **_size(rows[a], rows[b], metric, difference)} for a, b in pairs]
        known = sorted((pair for pair in own if pair["sd"]), key=lambda pair: pair["sd"]) or own
        results.append({"metric": metric.name, "difference": difference, **known[len(known) // 2], "pairs": own})
    notes.append("Sizes are for one paired test, two-sided at 5%, with 80% power. A group is usually one video.")
    if len(pairs) > 1:
        notes.append(
            f"The pair shown has the median spread of {len(pairs)} pairs; --json lists each. "
            "To pass Holm's correction over all of them, as in 'compare', a difference needs more groups."
        )
    if isinstance(source, StoredRun) and source.manifest.seeds:
        notes.append("The variation between seeds counts too, with as many seeds as the pilot has.")
    warnings += _small_pilot([result["groups"] for result in results if result["sd"]])
    log_warnings(warnings)
    return {"results": results, "notes": notes, "warnings": warnings}


def _from_ratings(source: Any, notes: list[str], warnings: list[str]) -> tuple[Table, list[Metric]]:
    """A row's score is the mean of its raters'. A file declares no scale, so its ratings stand for it."""
    ratings = read_ratings(source, warnings).dropna(subset="value")
    ratings = ratings[[not isinstance(value, str) for value in ratings["value"]]].astype({"value": float})
    if ratings.empty:
        raise InputError("The ratings hold no numbers, so systems have no mean to differ in. Give scores, or a run.")
    if ratings.duplicated(["metric", "system", "id"]).any():
        notes.append("A row's score is the mean of its raters. To plan for one judge, give only its ratings.")
    ratings["metric"] = ratings["metric"].replace("", "value")
    scales = ratings.groupby("metric", sort=False)["value"]
    metrics = [Metric(str(name), low=own.min(), high=own.max()) for name, own in scales if own.nunique() > 1]
    if not metrics:
        raise InputError("The ratings do not vary, so they show no spread. Give a larger pilot.")
    rows = mean_rows(ratings)
    if "stratum" in ratings:
        notes.append("The pilot was drawn evenly from strata. The sizes are for a study that is drawn in the same way.")
        rows = [
            row._replace(score=row.score._replace(counts=(w * (row.score.value or 0), w)))
            for _, own in ratings.groupby("metric", sort=False)
            for row, w in zip(mean_rows(own), weights_of(own.drop_duplicates(["id", "system"])), strict=True)
        ]
    return differences.scored(rows), metrics


def _out_of_range(metric: Metric, difference: float | None) -> str | None:
    if difference is None or metric.low is None or metric.high is None or difference < metric.high - metric.low:
        return None
    span = metric.high - metric.low
    fix = f". For {difference:g} points out of 100, give {difference * span / 100:g}" if difference < 100 else ""
    return f"{difference:g} is too large for {metric.name}, which runs from {metric.low:g} to {metric.high:g}{fix}"


def _size(a: Rows, b: Rows, metric: Metric, difference: float | None) -> Result:
    """One pair's figures. `sd` is the spread of its difference, for one group."""
    sides = differences.paired_rows(a, b)
    groups = differences.shared_groups(list(zip(*sides, strict=True)))
    count = len(set(groups))
    result: Result = {"groups": count, **dict.fromkeys(["groups_needed", "detectable", "sd", "reason"])}
    if metric.is_rating:
        return result | {"reason": "a rating rests on all systems' games, and has no paired test"}
    if count < _FEWEST:
        return result | {"reason": f"the pilot needs at least {_FEWEST} groups that are scored for both systems"}
    sums = np.hstack(differences.paired_sums(*sides, groups))
    # The jackknife serves pooled figures too. For a plain mean, it gives the differences' standard deviation.
    left_out = paired.difference(POOLS[metric.pooling])(sums.sum(axis=0) - sums)
    sd = float(left_out.std(ddof=1) * (count - 1))
    if not sd > 1e-9:
        return result | {"reason": "the pilot shows no spread in the difference; add groups, or another system"}
    seeds = differences.error_of_gap(*sides, metric, same_texts=False)
    of_seeds = seeds.size * _standard_errors(seeds.df)

    def detectable(size: int) -> float:
        return math.hypot(sd / math.sqrt(size) * _standard_errors(size - 1), of_seeds)

    result |= {"sd": sd, "detectable": detectable(count), "reason": _out_of_range(metric, difference)}
    if difference is None or result["reason"]:
        return result
    if difference <= of_seeds:
        return result | {"reason": f"the seeds alone hide a difference under {of_seeds:.3g}; add seeds"}
    needed = bisect_left(range(_MOST), True, lo=_FEWEST, key=lambda size: detectable(size) <= difference)
    return result | ({"groups_needed": needed} if needed < _MOST else {"reason": "it takes over a billion groups"})


def _standard_errors(df: float) -> float:
    """How many of them a true difference must be, for a t-test to find it with that power."""
    df = min(df, 1e5)  # no different from the normal, and scipy's search stays exact
    return float(nctdtrinc(df, 1 - POWER, stdtrit(df, 1 - SIGNIFICANT / 2)))


def _small_pilot(groups: list[int]) -> Iterator[str]:
    if groups and min(groups) < FEW_GROUPS:
        yield Notice(f"The pilot has only {min(groups)} groups, so the size is a rough guess. Ask again with more.")


def _for_people(source: Any, human: Any, width: float, seed: int) -> dict[str, Any]:
    """Scale the intervals that `reliability` prints, whose width falls with the square root of the size."""
    pilot = Findings(None, EPSILON, seed, None)
    document = assess_several(pilot, {"": source}, human)
    groups = {(one.about, one.rater, one.against): one.rows["group"].nunique() for one in pilot.scorers}
    results = []
    for found in document["results"]:
        is_scorer = (found.get("about"), found.get("rater"), found.get("against")) in groups
        if is_scorer and found["metric"] in ("pearson", "spearman", "kendall"):
            today = None if found["ci_low"] is None else found["ci_high"] - found["ci_low"]
            needed = None
            if today:  # with few groups, the interval is unreliable and no longer scales
                least = FEW_GROUPS / groups[found["about"], found["rater"], found["against"]]
                needed = math.ceil(round(found["n"] * max((today / width) ** 2, least), 9))
            results.append(found | {"width": today, "ratings_needed": needed})
    if not results:
        raise InputError("--width is for a correlation, and these ratings give none. Both sides must give numbers.")
    note = (
        f"Ratings needed are rated rows in all, for a 95% interval {width:g} wide. "
        "Keep as many people for each row, and as many rows in each group, as the pilot has."
    )
    return {"results": results, "notes": [note], "warnings": document["warnings"]}
