"""What summary.json holds: each system's figures with intervals and coverage, and the account of the calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import lcm
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import numpy as np

from framejury.runs.seeds import merged
from framejury.schemas.call import Call
from framejury.schemas.manifest import Seeds, system_of
from framejury.schemas.score import FEW_GROUPS, NOT_FAILURES, UNDEFINED, Metric, RowScore, undeclared
from framejury.stats.intervals import (
    NO_SPREAD,
    Estimate,
    estimates,
    group_sums,
    seed_error,
    seeded_interval,
    widened,
    with_spread,
)
from framejury.stats.pooling import POOLS, Floats

if TYPE_CHECKING:
    from framejury.runs.stored import StoredRun
    from framejury.stats.bradley_terry import Ratings

NOT_LINKED = "no rating, as some systems never met, directly or through others"
LOW_COVERAGE = "low coverage"  # a table's mark for a figure under --min-coverage
Result = dict[str, Any]
_NAMED = 10  # in one warning


def reported(declared: Sequence[Metric], scores: Iterable[RowScore]) -> list[Metric]:
    """The metrics that have scores: the declared ones in their order, then any of a user's own."""
    names = dict.fromkeys(row.metric for row in scores)
    known = {metric.name: metric for metric in declared if metric.name in names}
    return [*known.values(), *(undeclared(name) for name in names if name not in known)]


def at_levels(metrics: Sequence[Metric], levels: Iterable[str]) -> list[Metric]:
    """The metrics once for each of the rows' levels."""
    return [metric.at(level) for level in dict.fromkeys(levels) for metric in metrics]


def summarise(
    scores: Iterable[RowScore], metrics: Sequence[Metric], seed: int, seeds: Seeds | None = None
) -> list[Result]:
    """The overall figures, and then each category's, which are pooled over its own rows alone."""
    rows = list(scores)
    parts = [(None, rows), *by_category(rows).items()]
    if seeds:
        return [result for category, own in parts for result in _seeded_figures(own, metrics, seed, category, seeds)]
    return [result for category, own in parts for result in _figures(own, metrics, seed, category)]


def by_category(scores: Iterable[RowScore]) -> dict[str, list[RowScore]]:
    """The rows of each category, by name."""
    found: defaultdict[str, list[RowScore]] = defaultdict(list)
    for row in scores:
        for part in row.in_categories() if row.categories or row.category is not None else ():
            found[str(part.category)].append(part)
    return {name: found[name] for name in in_order(found)}


def in_order(categories: Iterable[str]) -> list[str]:
    """Whatever the order of the rows: whole numbers by size, and then names."""
    return sorted(categories, key=lambda name: (0, len(name), name) if name.isdecimal() else (1, name.casefold(), name))


def overall(results: Iterable[Result]) -> list[Result]:
    """The results that are about all rows, and not about one category."""
    return [result for result in results if result.get("category") is None]


def _figures(scores: Iterable[RowScore], metrics: Sequence[Metric], seed: int, category: str | None) -> list[Result]:
    """`total` counts a system's data rows: for a metric named NAME@LEVEL, those of that level."""
    cells: defaultdict[tuple[str | None, str], defaultdict[str, list[RowScore]]]
    cells = defaultdict(lambda: defaultdict(list))
    for row in scores:
        cells[row.rater, row.metric][row.system].append(row)
    levels = {metric.name: metric.level for metric in metrics}
    ids: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for (_, name), systems in cells.items():
        for system, rows in systems.items():
            ids[system, levels.get(name, "")].update([row.id for row in rows])
    wanted = [
        (rater, metric, system, rows := _side_by_side(own), _sums(rows))
        for rater in dict.fromkeys(rater for rater, _ in cells)
        for metric in metrics
        for system, own in cells.get((rater, metric.name), {}).items()
    ]
    pooled = iter(estimates([(sums, POOLS[m.pooling]) for _, m, _, _, sums in wanted if not m.is_rating], seed))
    rated = {metric.name for metric in metrics if metric.is_rating}
    fits = {key: rate(chain(*systems.values()), seed) for key, systems in cells.items() if key[1] in rated}
    found = [fits[rater, m.name].estimate(system) if m.is_rating else next(pooled) for rater, m, system, _, _ in wanted]
    return [
        {"metric": metric.name, "system": system, "rater": rater, "category": category}
        | _figure(rows, metric, sums, estimate, len(ids[system, levels.get(metric.name, "")]))
        for (rater, metric, system, rows, sums), estimate in zip(wanted, found, strict=True)
    ]


def _seeded_figures(
    scores: Sequence[RowScore], metrics: Sequence[Metric], seed: int, category: str | None, seeds: Seeds
) -> list[Result]:
    """One result for each system. Its counts of rows are those of its seed with the least coverage."""
    systems, by_name, means = system_of(seeds), {metric.name: metric for metric in metrics}, merged(scores, seeds)
    rows, of_seeds = defaultdict(list), defaultdict(list)
    for row in means:
        rows[row.rater, row.metric, row.system].append(row)
    unrated = [metric.model_copy(update={"pooling": "mean"}) if metric.is_rating else metric for metric in metrics]
    for one in _figures(scores, unrated, seed, category):
        of_seeds[one["rater"], one["metric"], systems.get(one["system"], one["system"])].append(one)
    fits = {
        key: rate((row for row in scores if (row.rater, row.metric) == key), seed).with_means(seeds)
        for key in {(rater, name) for rater, name, _ in of_seeds if by_name[name].is_rating}
    }
    results = []
    for mean in _figures(means, unrated, seed, category):
        key = rater, name, system = mean["rater"], mean["metric"], mean["system"]
        metric, own = by_name[name], of_seeds[key]
        if metric.is_rating:
            of_groups, figures = fits[rater, name].estimate(system), fits[rater, name].seed_figures(seeds)
            spread = _moves_of_rating(figures, system, len({other for _, _, other in rows}))
        else:
            of_groups, figures = (mean["value"], mean["ci_low"], mean["ci_high"]), seed_figures(rows[key], metric)
            spread = list(figures.values())
        value = figure_of(rows[key], metric) if not metric.is_rating else of_groups[0]
        if system in seeds and len(figures.get(system, ())) < len(seeds[system]):
            value = None
        final: Estimate = (value, None, None)
        if value is not None and mean["groups"] > 1:
            final = seeded_interval(of_groups, value, seed_error(spread), (metric.low, metric.high))
        result = {field: held for field, held in min(own, key=coverage).items() if field != "reason"}
        result |= {"system": system, **figure_fields((value, value if mean["groups"] > 1 else None, None), final)}
        if metric.is_rating and value is None and mean["scored"]:
            result["reason"] = NOT_LINKED
        for end in ("bound_low", "bound_high"):
            ends = [one["value"] if one[end] is None else one[end] for one in own]
            is_known = not metric.is_rating and None not in ends and any(one[end] is not None for one in own)
            result[end] = fmean(ends) if is_known else None
        if system in seeds:
            result |= {"seeds": len(seeds[system]), "sd": None if value is None else stdev(figures[system])}
        results.append(result)
    return results


def _moves_of_rating(figures: Mapping[str, list[float]], system: str, systems: int) -> list[list[float]]:
    """Ratings average 1000, so each system's seeds move every rating."""
    return [[((other == system) - 1 / systems) * one for one in own] for other, own in figures.items()]


def seed_figures(rows: Iterable[RowScore], metric: Metric) -> dict[str, list[float]]:
    """The figure of these merged rows with each seed alone, for each system whose seeds bear on it.

    That is the rows' own system and, for a share of wins, its opponents. A seed with no figure is left out.
    """
    alone: defaultdict[str, defaultdict[str, list[RowScore]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for system, own in (row.seeds or {}).items():
            for name, one in own.items():
                alone[system][name].append(one)
    found = {system: [_pooled(own[name], metric) for name in sorted(own)] for system, own in alone.items()}
    return {system: [figure for figure in own if figure is not None] for system, own in found.items()}


def figure_of(rows: Sequence[RowScore], metric: Metric) -> float | None:
    """One system's figure on these rows. With seeds, it is the mean of their figures."""
    own = seed_figures(rows, metric).get(rows[0].system) if rows else None
    return fmean(own) if own else _pooled(rows, metric)


def _pooled(rows: Sequence[RowScore], metric: Metric) -> float | None:
    counted = [row for row in rows if row.score.counted]
    figure = float(POOLS[metric.pooling](counts_of(counted).sum(axis=0))) if counted else np.nan
    return figure if np.isfinite(figure) else None


def rate(rows: Iterable[RowScore], seed: int) -> "Ratings":
    """The ratings from all systems' rows on one metric."""
    from framejury.stats.bradley_terry import Game, ratings  # it imports scipy, which would double a warm run

    return ratings([Game(row.group, row.system, *game) for row in rows for game in row.score.games or ()], seed)


def figure_fields(resampled: Estimate, final: Estimate) -> Result:
    """A result's value and interval, with a reason if the bootstrap gave an interval that was then withheld."""
    withheld = {"reason": NO_SPREAD} if resampled[1] is not None and final[1] is None else {}
    return dict(zip(("value", "ci_low", "ci_high"), final, strict=True)) | withheld


def counts_of(rows: Sequence[RowScore]) -> Floats:
    """The sufficient statistics of scored rows. A plain mean's are (value, 1)."""
    counts: list[tuple[Any, ...]] = [row.score.counts or (row.score.value, 1) for row in _side_by_side(rows)]
    # Repeating counts keeps their mean. An empty text is worst in each class of a balanced accuracy, and two runs
    # may average over different numbers of thresholds.
    if len(widths := set(map(len, counts))) > 1:
        counts = [own * (lcm(*widths) // len(own)) for own in counts]
    return np.fromiter(chain.from_iterable(counts), np.float64).reshape(len(counts), -1) if counts else np.empty(0)


def _side_by_side(rows: Sequence[RowScore]) -> list[RowScore]:
    """For a mean over categories: the rows with the same places in their counts for each category's two ratios."""
    if not any(row.score.parts for row in rows):
        return list(rows)
    parts = [dict(row.score.parts) or {"": row.score} for row in rows]
    names, laid_out = sorted({name for own in parts for name in own}), []
    for row, own in zip(rows, parts, strict=True):
        counts: tuple[float, ...] = ()
        missing: tuple[int, ...] = ()
        bounds: tuple[float, ...] = ()
        for part in (own.get(name, UNDEFINED) for name in names):
            counts += (four := part.counts or (0, 0, 0, 0))
            missing += part.missing or (int(part.status not in NOT_FAILURES),) * 2
            bounds += part.bounds or (four[0], four[0], four[2], four[2])
        score = row.score._replace(
            counts=counts if row.score.counted else None,
            missing=missing if any(missing) else None,
            bounds=bounds if row.score.bounds else None,
            parts=(),
        )
        laid_out.append(row._replace(score=score))
    return laid_out


def _sums(rows: Sequence[RowScore]) -> Floats:
    scored = [row for row in rows if row.score.counted]
    if all(row.score.counts and row.score.counts[1:] == (0,) for row in scored):  # none, or only hits out of nothing
        return np.empty((0, 2))
    return group_sums(counts_of(scored), [row.group for row in scored])


def row_counts(rows: Sequence[RowScore]) -> Result:
    """What `coverage` needs."""
    scored = [row.score.undecided for row in rows if row.score.status == "ok"]
    failed = sum(row.score.status not in NOT_FAILURES for row in rows)
    return {"scored": len(scored), "failed": failed, "undecided": round(sum(scored), 12)}


def _figure(rows: Sequence[RowScore], metric: Metric, sums: Floats, estimate: Estimate, total: int) -> Result:
    counts = row_counts(rows)
    bound_low, bound_high = _bounds(rows, sums, metric) if len(sums) else (None, None)
    if metric.is_rating:
        unlinked = {"reason": NOT_LINKED} if estimate[0] is None and counts["scored"] else {}
        figure = figure_fields(estimate, with_spread(estimate)) | unlinked
    else:
        figure = figure_fields(estimate, widened(estimate, sums, POOLS[metric.pooling], (metric.low, metric.high)))
    return {
        **figure,
        "scored": counts["scored"],
        "total": total,
        "failed": counts["failed"],
        "undefined": total - counts["scored"] - counts["failed"],
        **({"undecided": counts["undecided"]} if counts["undecided"] else {}),
        "groups": len(sums),
        "bound_low": bound_low,
        "bound_high": bound_high,
        "better": metric.better,
        **({"coverage": True} if metric.coverage else {}),
    }


def few_groups(sizes: Iterable[tuple[str, int]]) -> str:
    """From whose each figure is and its number of groups: those that have too few, the smallest first."""
    fewest: dict[str, int] = {}
    for whose, groups in sizes:
        if 0 < groups < fewest.get(whose, FEW_GROUPS):
            fewest[whose] = groups
    named = [f"{fewest[whose]} for {whose}" for whose in sorted(fewest, key=fewest.__getitem__)]
    return ", ".join(named[:_NAMED]) + (f", and {len(named) - _NAMED:,} more" if len(named) > _NAMED else "")


def coverage(result: Result) -> float:
    """The share of rows that got a score. A row with undecided questions counts only for the rest of them."""
    due = result["scored"] + result["failed"]
    return round(float(result["scored"] - result.get("undecided", 0)) / due, 12) if due else 1.0


def with_floor(results: Iterable[Result], floor: float) -> list[Result]:
    """Mark the figures that rest on too little to be ranked or tested."""
    return [result | {"under_floor": True} if coverage(result) < floor else result for result in results]


def with_test_set(results: Iterable[Result], scores: Iterable[RowScore], test_set: int | None) -> list[Result]:
    """Mark the figures of each system that has only some `ids` of the `test_set`. An old run records none."""
    rows = {(row.system, row.id) for row in scores}
    held, total = Counter(system for system, _ in rows), test_set or len({one for _, one in rows})
    marks = {system: {"ids": count, "test_set": total} for system, count in held.items() if count < total}
    return [result | marks.get(result["system"], {}) for result in results]


def fully_covered(results: Sequence[Mapping[str, Any]], metrics: Iterable[Metric] = ()) -> list[str]:
    """The coverage metrics that are 1 throughout, and so need no place in a table of other figures.

    `results` are figures, or paired differences. Those of an old folder are not marked, so its `metrics` must say.
    """
    declared = {metric.name for metric in metrics if metric.coverage}
    full: dict[str, bool] = {}
    for result in results:
        name, values = result["metric"], [result["a"], result["b"]] if "a" in result else [result["value"]]
        whole = (result.get("coverage") or name in declared) and set(values) == {1} and not result.get("failed")
        full[name] = full.get(name, True) and whole
    return [] if all(full.values()) else [name for name, whole in full.items() if whole]


def part_of_test_set(result: Result) -> str:
    """Such as "150 of 1,000". It is empty if the system has every id."""
    return f"{result['ids']:,} of {result['test_set']:,}" if "test_set" in result else ""


def stored_results(run: "StoredRun") -> list[Result]:
    """A run's stored figures. It marks those on part of the test set, and an old run's under the floor."""
    results: list[Result] = run.document("summary.json")["results"]
    if run.manifest.rules and len(run.manifest.rules.judges) == 1:  # earlier releases repeated them under --by-judge
        results = [result for result in results if result["rater"] is None]
    if test_set := run.manifest.test_set:
        return with_test_set(results, run.system_scores(), test_set)
    if "verdicts" in run.manifest.methods:  # a probe or a pipeline
        return results
    undecided = _old_undecided(run)
    for result in results:
        if lost := undecided.get((result["metric"], result["system"], result["rater"], result.get("category"))):
            result["undecided"] = lost
    return with_test_set(with_floor(results, run.manifest.settings["min_coverage"]), run.scores(), None)


def _old_undecided(run: "StoredRun") -> dict[tuple[str | None, ...], float]:
    """An earlier release only flagged a row whose score left out questions. Its record says how many."""
    partial = [row for row in run.scores() if row.score.status == "ok" and "partial" in row.score.flags]
    lost = defaultdict(list)
    for asked in run.questions() if partial else ():
        if asked.rater is None:
            lost[asked.id, asked.system].append(asked.status != "ok")
    undecided: defaultdict[tuple[str | None, ...], float] = defaultdict(float)
    for row in partial:
        own = lost[row.id, row.system]
        for category in {None, row.category}:
            undecided[row.metric, row.system, row.rater, category] += sum(own) / max(len(own), 1)
    return undecided


def _bounds(rows: Sequence[RowScore], sums: Floats, metric: Metric) -> tuple[float | None, float | None]:
    """The figure if all that failed had scored worst, and best: failures could have raised it, or lowered it."""
    missing: Counter[int] = Counter()
    for score in [row.score for row in rows if row.score.missing or row.score.status not in NOT_FAILURES]:
        lost = score.missing or ((1, 1) if metric.harmonic_of else (1,) if metric.pooling == "mean" else ())
        if any(lost):
            missing.update(dict(enumerate(lost)))
    partial = [row for row in rows if row.score.bounds]
    if not (missing or partial) or metric.low is None or metric.high is None:
        return None, None
    ends = []
    for side, end in enumerate((metric.low, metric.high)):
        added = [part for pair in range(sums.shape[1] // 2) for part in (end * missing[pair], missing[pair])]
        total = sums.sum(axis=0) + added
        if partial:  # each has two bounds for each ratio, to take the place of its numerator
            bounds = np.array([row.score.bounds for row in partial])
            total[0::2] += (bounds[:, side::2] - counts_of(partial)[:, 0::2]).sum(axis=0)
        ends.append(float(POOLS[metric.pooling](total)))
    return (None, None) if np.isnan(ends).any() else (ends[0], ends[1])


class CallTotals:
    """The account of a run's calls: how many, at what cost, from which models, and when."""

    def __init__(self) -> None:
        self.sent = self.cached = 0
        self.spent: float | None = 0.0  # by this process
        self.total: float | None = 0.0  # what all the replies used once cost
        self.cached_tokens = self.cache_write_tokens = 0  # in providers' prompt caches, by this process
        self.served: defaultdict[str, set[str]] = defaultdict(set)
        self.dropped: defaultdict[str, set[str]] = defaultdict(set)
        self.dates: tuple[str, str] | None = None
        self._seen: set[str] = set()

    def add(self, judge: str, call: Call, bought: bool) -> bool:
        """Count a call, unless the run has used it before. Returns whether it was new."""
        if call.key in self._seen:
            return False
        self._seen.add(call.key)
        reply = call.reply
        self.total = add_cost(self.total, reply.cost_usd)
        if bought:
            self.sent, self.spent = self.sent + 1, add_cost(self.spent, reply.cost_usd)
            self.cached_tokens += reply.cached_tokens
            self.cache_write_tokens += reply.cache_write_tokens
        else:
            self.cached += 1
        if reply.served_model:
            self.served[judge].add(reply.served_model)
        if reply.dropped:
            self.dropped[judge].update(reply.dropped)
        first, last = self.dates or (reply.date, reply.date)
        self.dates = min(first, reply.date), max(last, reply.date)
        return True

    def calls(self, failed: int) -> dict[str, int]:
        """A run's `calls`. The tokens of providers' prompt caches are there only if there are any."""
        tokens = {"cached_tokens": self.cached_tokens, "cache_write_tokens": self.cache_write_tokens}
        return {"sent": self.sent, "cached": self.cached, "failed": failed} | {k: n for k, n in tokens.items() if n}


def add_cost(total: float | None, cost: float | None) -> float | None:
    """One unknown cost makes the sum unknown. Rounding keeps it from depending on the order of arrival."""
    return None if total is None or cost is None else round(total + cost, 12)
