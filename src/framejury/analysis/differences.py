"""Paired differences between two sets of row scores, overall and within each category."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from math import lcm
from typing import Any

import numpy as np

from framejury.runs.stored import StoredRun
from framejury.runs.summary import (
    Result,
    counts_of,
    figure_fields,
    figure_of,
    in_order,
    rate,
    seed_figures,
    stored_results,
)
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import texts_in
from framejury.schemas.manifest import Seeds
from framejury.schemas.score import UNDEFINED, Metric, RowScore, Score
from framejury.stats import paired
from framejury.stats.correlation import gaps
from framejury.stats.intervals import (
    SHARE,
    Estimate,
    SeedError,
    estimate,
    estimates,
    group_sums,
    seed_error,
    seeded_interval,
    seeded_p_value,
    widened,
    widened_difference,
    with_spread,
)
from framejury.stats.pooling import POOLS, Floats, mean_of_ratios

Rows = Mapping[Any, RowScore]  # one system's scored rows on one metric, by id
Table = dict[str, dict[str, dict[str, RowScore]]]  # metric -> system -> id -> row
Figures = set[tuple[str, str, str | None]]  # the metric, system and category of each

SIGNIFICANT = 0.05
NOT_TESTED = "not tested, as a figure is under --min-coverage"
_OWN_SCALE = "each run's ratings have their own scale"
_NO_TEST = "no p-value, as a rating rests on all systems' games"


def written(item: Mapping[str, Any], candidate: Sequence[str]) -> list[str]:
    """The texts that a system wrote for a row. Claims or captions beside a whole `candidate` are only its parts."""
    whole = "candidate" in candidate and item.get("candidate")
    return texts_in(whole or [item.get(name) for name in candidate])


def scored(scores: Iterable[RowScore]) -> Table:
    """The panel's rows that add to a figure. A system with none still has its entry."""
    table: Table = defaultdict(lambda: defaultdict(dict))
    scores = [row for row in scores if row.rater is None]
    ratios = {row.metric for row in scores if len(row.score.counts or ()) == 2}
    for row in scores:
        rows = table[row.metric][row.system]
        if score := _part(row.score, row.metric in ratios):
            rows[row.id] = row if score is row.score else row._replace(score=score)
    return table


def _part(score: Score, of_ratio: bool) -> Score | None:
    """To a ratio of sums, an undefined row adds 0 of 0. It stays, or pairing would drop the other system's row too."""
    if score.counted:
        return score
    return score._replace(counts=(0, 0)) if of_ratio and score.status == "undefined" else None


def valued(rows: Rows) -> dict[Any, RowScore]:
    """The rows with a score of their own. Others may still add one of its two parts to a harmonic figure."""
    return {one: row for one, row in rows.items() if row.score.value is not None}


def check_baseline(baseline: str | None, systems: Collection[str]) -> None:
    """Refuse a baseline that is none of the systems."""
    if baseline is not None and baseline not in systems:
        raise InputError(f"--baseline: there is no system '{baseline}'. {suggest(baseline, systems)}")


def pairs_among(systems: Collection[str], baseline: str | None) -> list[tuple[str, str]]:
    """The baseline with each other system, or else every pair."""
    check_baseline(baseline, systems)
    return list(combinations(systems, 2)) if baseline is None else [(baseline, b) for b in systems if b != baseline]


def difference(
    a: Rows, b: Rows, metric: Metric, seed: int, tests: int = 1, same_texts: bool = False, interval: bool = True
) -> Result:
    """B minus A, on the rows that are scored on both sides. `tests` is how many will be corrected together.

    With `same_texts`, as under two judges, the two sides have the same seeds. A caller that needs no `interval` saves
    the time of resampling, unless there are seeds, whose p-value rests on it.
    """
    ids = [one for one in a if one in b]
    result: Result = dict.fromkeys(["value", "ci_low", "ci_high", "a", "b", "p_value", "p_holm", "p_t"])
    groups = shared_groups([(a[one], b[one]) for one in ids])
    result |= {"n": len(ids), "unpaired": len(a) + len(b) - 2 * len(ids), "groups": len(set(groups))}
    if metric.coverage:
        result["coverage"] = True
    if not ids:
        return result | {"reason": "no row is scored on both sides"}
    if metric.is_rating:
        return result | {"reason": _OWN_SCALE}
    sides, pool = paired_rows(a, b), POOLS[metric.pooling]
    sums_a, sums_b = paired_sums(*sides, groups)
    mean_a, mean_b = (float(pool(sums.sum(axis=0))) for sums in (sums_a, sums_b))
    if np.isnan(mean_b - mean_a):
        return result | {"reason": "the metric is undefined on the shared rows"}
    resampled: Estimate = (mean_b - mean_a, None, None)
    if (seeded := any(row.seeds for side in sides for row in side)) or interval:
        resampled = estimate(np.hstack([sums_a, sums_b]), paired.difference(pool), seed)
    result |= {
        **figure_fields(resampled, widened_difference(resampled, sums_a, sums_b, pool, (metric.low, metric.high))),
        "a": mean_a,
        "b": mean_b,
        "p_value": paired.permutation_test(sums_a, sums_b, pool, seed, tests),
        "p_t": paired.t_test(gaps(pool(sums_a), pool(sums_b))) if metric.pooling == "mean" else None,
    }
    if not seeded:
        return result
    figure_a, figure_b = (figure_of(side, metric) or 0.0 for side in sides)
    return with_seeds(result, figure_a, figure_b, error_of_gap(*sides, metric, same_texts), metric)


def paired_rows(a: Rows, b: Rows) -> tuple[list[RowScore], list[RowScore]]:
    """The rows that are scored on both sides, in the same order."""
    ids = [one for one in a if one in b]
    a, b = _head_to_head(a, b), _head_to_head(b, a)
    return [a[one] for one in ids], [b[one] for one in ids]


def paired_sums(a: Sequence[RowScore], b: Sequence[RowScore], groups: list[str]) -> list[Floats]:
    """Each side's counts, summed by group."""
    counts = counts_of([*a, *b])  # together, so that their columns match
    return [group_sums(side, groups) for side in np.split(counts, 2)]


def gaps_by_id(a: Sequence[RowScore], b: Sequence[RowScore], metric: Metric) -> Floats:
    """B minus A on each pair of rows. Their mean is the difference, if pooled too (jackknife pseudo-values)."""
    counts, gap = np.hstack(np.split(counts_of([*a, *b]), 2)), paired.difference(POOLS[metric.pooling])
    without = gap(counts.sum(axis=0) - counts)
    return np.asarray(gap(counts.sum(axis=0)) + (len(a) - 1) * (without.mean() - without))


def error_of_gap(a: Sequence[RowScore], b: Sequence[RowScore], metric: Metric, same_texts: bool) -> SeedError:
    """Seeds that bear on both sides, as an opponent's do, count by their effect on the difference."""
    ours, theirs = seed_figures(a, metric), seed_figures(b, metric)
    against_one_run = (a[0].system in ours) != (b[0].system in theirs)
    shared = [system for system in ours if len(ours[system]) == len(theirs.get(system, ()))]
    if a[0].system == b[0].system and not same_texts:  # two runs' systems of one name
        shared = []
    moves = [np.subtract(theirs.pop(system), ours.pop(system)).tolist() for system in shared]
    return seed_error([*moves, *ours.values(), *theirs.values()], against_one_run)


def with_seeds(gap: Result, a: float, b: float, error: SeedError, metric: Metric) -> Result:
    """A difference between the seeds' mean rows, as one between the seeds' mean figures `a` and `b`."""
    of_groups, value = (gap["value"], gap["ci_low"], gap["ci_high"]), b - a
    bounds = (
        (None, None)
        if metric.low is None or metric.high is None
        else (metric.low - metric.high, metric.high - metric.low)
    )
    _, low, high = seeded_interval(of_groups, value, error, bounds) if gap["groups"] > 1 else (value, None, None)
    p_value = gap["p_value"] and seeded_p_value(of_groups, gap["p_value"], gap["groups"], value, error)
    kept = {name: held for name, held in gap.items() if name != "reason" or low is None}
    return kept | {"value": value, "ci_low": low, "ci_high": high, "a": a, "b": b, "p_value": p_value, "p_t": None}


def shared_groups(pairs: Sequence[tuple[RowScore, RowScore]]) -> list[str]:
    """Two runs may group the same rows differently, as when only one knows their videos. The larger groups hold."""
    return min(([pair[side].group for pair in pairs] for side in (0, 1)), key=lambda groups: len(set(groups)))


def under_floor(run: StoredRun) -> Figures:
    """The panel's figures that are under --min-coverage."""
    results = [result for result in stored_results(run) if result["rater"] is None]
    return {(r["metric"], r["system"], r.get("category")) for r in results if r.get("under_floor")}


def as_tests(
    pairs: Sequence[tuple[str, str]], found: Sequence[Result], metric: Metric, category: str | None, low: Figures
) -> list[Result]:
    """Each pair's difference, corrected together. One that has a `low` figure keeps only its value."""
    tests = []
    for (a, b), gap in zip(pairs, found, strict=True):
        tests.append({"metric": metric.name, "system": b, "baseline": a, "category": category, **gap})
        if gap["value"] is not None and any((metric.name, system, category) in low for system in (a, b)):
            tests[-1] |= dict.fromkeys(["p_value", "p_t", "ci_low", "ci_high"]) | {"reason": NOT_TESTED}
    return with_holm(tests)


def ids_by_system(scores: Iterable[RowScore]) -> dict[str, set[str]]:
    """The ids for which each system has a row, scored or not."""
    found = defaultdict(set)
    for row in scores:
        found[row.system].add(row.id)
    return dict(found)


def on_ids(rows: Mapping[str, Rows], ids: Collection[str], metric: Metric) -> dict[str, float]:
    """Each system's figure on these ids alone, if it has one."""
    kept = {system: [row for one, row in own.items() if one in ids] for system, own in rows.items()}
    return {system: figure for system, own in kept.items() if (figure := figure_of(own, metric)) is not None}


def _head_to_head(rows: Rows, others: Rows) -> Rows:
    """If `others` met only this system, as with a baseline, its games with third systems say nothing about the two."""
    mutual = {}
    for one, other in others.items():
        row, games = rows.get(one), other.score.games or ()
        won = dict(row.score.games or ()).get(other.system) if row else None
        if row is None or won is None or len(games) != 1 or games[0][0] != row.system:
            return rows
        mutual[one] = _against(row, other.system)
    return mutual


def _against(row: RowScore, rival: str) -> RowScore:
    won = dict(row.score.games or ()).get(rival)
    seeds = {system: {s: _against(one, rival) for s, one in own.items()} for system, own in (row.seeds or {}).items()}
    return row._replace(score=UNDEFINED if won is None else Score(won), seeds=seeds)


def rating_gaps(
    rows: Mapping[str, Rows],
    pairs: Sequence[tuple[str, str]],
    metric: Metric,
    seed: int,
    played: Iterable[RowScore],
    seeds: Seeds,
) -> list[Result]:
    """B minus A for each pair of one run's systems, with an interval from fitting all ratings to each resample.

    `played` are the rows as they are stored, in which each seed is a player of its own.
    """
    fitted, results = rate(played, seed).with_means(seeds), []
    of_seeds = fitted.seed_figures(seeds)
    for a, b in pairs:
        gap = fitted.estimate(b, minus=a)
        own = [figures for system, figures in of_seeds.items() if system in (a, b)]
        if own and gap[0] is not None and gap[1] is not None:
            gap = seeded_interval(gap, gap[0], seed_error(own, against_one_run=len(own) == 1), (None, None))
        figures = {"a": fitted.estimate(a)[0], "b": fitted.estimate(b)[0], **figure_fields(gap, with_spread(gap))}
        reason = "one of the two has no rating" if gap[0] is None else _NO_TEST
        results.append(difference(rows[a], rows[b], metric, seed) | figures | {"reason": reason, "unpaired": 0})
    return results


def with_holm(results: list[Result]) -> list[Result]:
    """Correct one metric's p-values for their number."""
    tested = [result for result in results if result["p_value"] is not None]
    for result, corrected in zip(tested, paired.holm([result["p_value"] for result in tested]), strict=True):
        result["p_holm"] = corrected
    return results


def best_and_worst(name: str, metrics: Sequence[Metric], table: Table, seed: int) -> Iterator[Result]:
    """By the mean of `metrics`, over the ids that every system has a score for. Ties split the credit."""
    columns = [{system: valued(rows) for system, rows in table[metric.name].items()} for metric in metrics]
    systems = list(columns[0])
    first = columns[0][systems[0]]
    ids = [one for one in first if all(one in column[system] for column in columns for system in systems)]
    if not ids:
        return
    counts = [len((columns[0][system][ids[0]].seeds or {}).get(system, ())) or 1 for system in systems]
    # A mean of seeds is seldom first or last, so in each round one seed stands for its system.
    cells = [
        [[[_seed_value(column[system][one], n) for system in systems] for one in ids] for column in columns]
        for n in range(lcm(*counts))
    ]
    signs = np.array([-1 if metric.better == "lower" else 1 for metric in metrics])
    values = (np.array(cells, dtype=float) * signs[:, None, None]).mean(axis=1)
    groups = [first[one].group for one in ids]
    for metric, sign in (("best-rate", 1), ("worst-rate", -1)):
        shares = np.array([paired.credit(sign * own) for own in values])
        rates = dict(zip(systems, shares[: max(counts)].mean(axis=1).T.tolist(), strict=True))
        totals = group_sums(np.column_stack([shares.mean(axis=0), np.ones(len(ids))]), groups)
        figures = [(totals.take([n, -1], axis=1), mean_of_ratios) for n in range(len(systems))]
        for system, (sums, _), resampled in zip(systems, figures, estimates(figures, seed), strict=True):
            value, low, high = widened(resampled, sums, mean_of_ratios, SHARE)
            if max(counts) > 1 and value is not None and low is not None:
                _, low, high = seeded_interval((value, low, high), value, seed_error([rates[system]]), SHARE)
            yield {
                "metric": metric,
                "about": name,
                "system": system,
                "category": None,
                "value": value,
                "ci_low": low,
                "ci_high": high,
                "n": len(ids),
            }


def _seed_value(row: RowScore, turn: int) -> float | None:
    seeds = (row.seeds or {}).get(row.system, {})
    value = seeds[sorted(seeds)[turn % len(seeds)]].score.value if seeds else None
    return row.score.value if value is None else value


# Comparing within each category of --breakdown.


def categories_of(scores: Iterable[RowScore]) -> dict[str, str]:
    """The category of each id that has one."""
    return {row.id: row.category for row in scores if row.category is not None}


def shared_categories(a: Mapping[str, str], b: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The categories of two runs, and the warnings. One run's do for both, and there are none if the two disagree."""
    if (one := next((one for one in a if b.get(one, a[one]) != a[one]), None)) is not None:
        return {}, [
            f"Categories are not compared, as id '{one}' is in '{a[one]}' in A and in '{b[one]}' in B. "
            "Run both commands again with the same --breakdown."
        ]
    return {**a, **b}, []


def split(table: Table, categories: Mapping[str, str]) -> dict[str, Table]:
    """A table for each category, with only its rows. A system that has none there reads as empty."""
    parts: dict[str, Table] = defaultdict(lambda: {metric: defaultdict(dict) for metric in table})
    for metric, systems in table.items():
        for system, rows in systems.items():
            for one, row in rows.items():
                for part in (row if row.categories else row._replace(category=categories.get(one))).in_categories():
                    if own := _part(part.score, len(row.score.counts or ()) == 2):
                        parts[str(part.category)][metric][system][one] = part._replace(score=own)
    return {name: parts[name] for name in in_order({*parts, *categories.values()})}


def category_notes(results: Iterable[Result]) -> Iterator[str]:
    """How many of the tests within categories are significant, and how far to trust that."""
    if tested := [one["p_holm"] for one in results if one["category"] is not None and one["p_holm"] is not None]:
        yield (
            f"By category, {sum(p < SIGNIFICANT for p in tested):,} of {len(tested):,} differences are significant "
            f"(Holm p < {SIGNIFICANT}). Each category is corrected on its own, so some may differ by chance."
        )
