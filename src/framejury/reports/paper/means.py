"""Columns that are the mean of others. Each part counts equally, however many rows it has."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

import numpy as np
from scipy.linalg import block_diag

from framejury.analysis.differences import error_of_gap, paired_rows, shared_groups, with_seeds
from framejury.reports.paper.columns import Alike, Column, check_mean
from framejury.runs.summary import LOW_COVERAGE, Result, counts_of, figure_of, seed_figures
from framejury.schemas.score import RowScore, undeclared
from framejury.schemas.settings import TableSettings
from framejury.stats import paired
from framejury.stats.intervals import (
    Estimate,
    SeedError,
    estimate,
    group_sums,
    seed_error,
    seeded_interval,
    weights,
    widened,
)
from framejury.stats.pooling import POOLS, Floats

_SEED = 0
_ByPart = Sequence[Sequence[RowScore]]  # one system's rows


def mean_column(name: str, parts: Sequence[Column]) -> Column:
    """If a part's run failed, so has the mean."""
    if any(part.failed for part in parts):
        return Column(name, undeclared(name), Alike({}, {}))
    check_mean(name, [(part.key, part.metric) for part in parts])
    runs = {f"{part.dataset}/{short}": run for part in parts for short, run in part.runs.runs.items()}
    return Mean(name, parts[0].metric.model_copy(update={"name": name}), _Together(runs, {}, parts), parts=parts)


def with_quoted_means(table: TableSettings) -> TableSettings:
    """A quoted row gets each mean that it has every part of, unless it quotes that mean itself."""
    rows = []
    for row in table.quoted:
        whole = {name: keys for name, keys in table.means.items() if keys and row.values.keys() >= set(keys)}
        means = {name: fmean(row.values[key] for key in keys) for name, keys in whole.items()}
        rows.append(row.model_copy(update={"values": means | row.values}))
    return table.model_copy(update={"quoted": rows})


@dataclass
class _Together(Alike):
    """The runs of a mean's parts. An id of one data set is not the same item as that id of another."""

    columns: Sequence[Column]

    @cached_property
    def results(self) -> dict[tuple[str, str], dict[str, Result]]:
        return {}

    @cached_property
    def ids(self) -> dict[str, set[str]]:
        every = [(one.dataset, one.runs.ids) for one in self.columns]
        systems = [system for system in every[0][1] if all(system in ids for _, ids in every)]
        return {system: {f"{name}/{one}" for name, ids in every for one in ids[system]} for system in systems}

    @cached_property
    def parts(self) -> dict[str, str]:
        short = {system: {c.dataset: c.runs.parts.get(system) for c in self.columns} for system in self.ids}
        said = {
            system: [f"{n} on {name}" if name else n for name, n in own.items() if n] for system, own in short.items()
        }
        return {system: " and ".join(own) for system, own in said.items() if own}


@dataclass
class Mean(Column):
    """Groups with one name are one video, so they are resampled and swapped together in all the parts.

    That does no harm where two data sets only happen to share a name: such scores are not correlated.
    """

    parts: Sequence[Column] = ()

    @cached_property
    def results(self) -> dict[str, Result]:
        """By system, for those that have a figure in every part."""
        held = [[s for s, result in part.results.items() if result["value"] is not None] for part in self.parts]
        return {system: self._result(system) for system in held[0] if all(system in own for own in held)}

    @property
    def usual(self) -> bool:
        """The user asked for it."""
        return True

    @cached_property
    def factor(self) -> int:
        """That of its parts."""
        return max(part.factor for part in self.parts)

    def on_shared_ids(self, systems: Sequence[str]) -> dict[str, float]:
        """Each part is taken on the ids that the systems share in it."""
        each = [part.on_shared_ids(systems) for part in self.parts]
        return {system: fmean(own[system] for own in each) for system in systems if all(system in own for own in each)}

    def coverage(self, system: str) -> str:
        """The rows of all the parts, if any part is short of some."""
        result = self.results[system]
        short = any(part.coverage(system) for part in self.parts)
        fraction = f"{result['scored']:,}/{result['total']:,}" if short else ""
        return ", ".join(filter(None, [fraction, result["under_floor"] and LOW_COVERAGE]))

    def difference(self, a: str, b: str, seed: int, tests: int) -> Result:
        """B minus A, on the rows of each part that are scored for both."""
        untested: Result = dict.fromkeys(["value", "p_value", "p_holm"])
        sides = [paired_rows(part.rows[a], part.rows[b]) for part in self.parts]
        if not all(rows for rows, _ in sides):
            return untested
        counts = [np.split(counts_of([*ours, *theirs]), 2) for ours, theirs in sides]
        groups = [shared_groups(list(zip(*own, strict=True))) for own in sides]
        sums_a, sums_b = (_side_by_side(own, groups) for own in zip(*counts, strict=True))

        def pool(sums: Floats) -> Floats:
            return np.asarray(self._figures(sums, [own[0] for own in counts]).mean(axis=0))

        value, low, high = estimate(np.hstack([sums_a, sums_b]), paired.difference(pool), seed)
        if value is None:
            return untested
        gap = untested | {"value": value, "ci_low": low, "ci_high": high, "groups": min(map(len, map(set, groups)))}
        gap["p_value"] = paired.permutation_test(sums_a, sums_b, pool, seed, tests)
        both = list(zip(*sides, strict=True))  # by system, then by part
        by_seed = [self._by_seed(own) for own in both]
        if by_seed[0] is None or by_seed[1] is None:
            error = _in_step(
                error_of_gap(*own, part.metric, False) for part, own in zip(self.parts, sides, strict=True)
            )
        else:
            error = seed_error([by_seed[0], by_seed[1]], against_one_run=not all(by_seed))
        figures = [
            fmean(figure_of(rows, part.metric) or 0 for part, rows in zip(self.parts, own, strict=True)) for own in both
        ]
        return with_seeds(gap, figures[0], figures[1], error, self.metric)

    def _result(self, system: str) -> Result:
        own, rows = [p.results[system] for p in self.parts], [list(p.rows[system].values()) for p in self.parts]
        value, by_seed = fmean(result["value"] for result in own), self._by_seed(rows)
        if by_seed is None:
            error = _in_step(
                seed_error(seed_figures(r, p.metric).values()) for p, r in zip(self.parts, rows, strict=True)
            )
        else:
            error = seed_error([by_seed])
        low = high = None
        if min(result["groups"] for result in own) > 1:
            _, low, high = seeded_interval(
                self._of_groups(value, rows), value, error, (self.metric.low, self.metric.high)
            )
        return {
            "system": system,
            "value": value,
            "ci_low": low,
            "ci_high": high,
            **{key: sum(result[key] for result in own) for key in ("scored", "total")},
            "under_floor": any(result.get("under_floor") for result in own),
            **({"seeds": len(by_seed), "sd": stdev(by_seed)} if by_seed else {}),
        }

    def _by_seed(self, rows: _ByPart) -> list[float] | None:
        """A system's mean with each of its seeds, if any. None if the parts differ in seeds, or rest on a rival's."""
        names = [{name for row in own for seeds in (row.seeds or {}).values() for name in seeds} for own in rows]
        each = [
            seed_figures(own, part.metric).get(own[0].system, []) for part, own in zip(self.parts, rows, strict=True)
        ]
        if any(own != names[0] for own in names) or any(len(own) != len(names[0]) for own in each):
            return None
        return [fmean(figures) for figures in zip(*each, strict=True)]

    def _of_groups(self, value: float, rows: _ByPart) -> Estimate:
        """MOVER (Zou and Donner, 2008) joins the parts' own intervals, and so keeps their allowance for ties."""
        counts, groups = list(map(counts_of, rows)), [[row.group for row in own] for own in rows]
        reaches = []
        for part, sums in zip(self.parts, map(group_sums, counts, groups), strict=True):
            pool, bounds = POOLS[part.metric.pooling], (part.metric.low, part.metric.high)
            figure, *ends = widened(estimate(sums, pool, _SEED), sums, pool, bounds)
            reaches.append([0.0 if figure is None or end is None else end - figure for end in ends])
        correlations = self._correlations(counts, groups)
        down, up = (math.sqrt(max(side @ correlations @ side, 0)) / len(rows) for side in np.transpose(reaches))
        return value, value - down, value + up

    def _correlations(self, counts: Sequence[Floats], groups: Sequence[Sequence[str]]) -> Floats:
        """Between the parts' figures, when their groups are resampled together. Parts that share none have 0."""
        sums = _side_by_side(counts, groups)
        resampled = np.hstack([self._figures(chunk @ sums, counts) for chunk in weights(len(sums), _SEED)])
        moves = np.nan_to_num(resampled - self._figures(sums.sum(axis=0), counts)[:, None]).round(12)
        shared = np.array([[not set(one).isdisjoint(other) for other in groups] for one in groups])
        with np.errstate(invalid="ignore", divide="ignore"):  # a figure that never moves is taken to move with the rest
            return np.asarray(np.nan_to_num(np.corrcoef(moves), nan=1) * shared)

    def _figures(self, sums: Floats, counts: Sequence[Floats]) -> Floats:
        """Each part's figure, from the parts' sums side by side. Their `counts` say how wide each is."""
        split = np.split(sums, np.cumsum([own.shape[1] for own in counts])[:-1], axis=-1)
        return np.array([POOLS[part.metric.pooling](own) for part, own in zip(self.parts, split, strict=True)])


def _in_step(errors: Iterable[SeedError]) -> SeedError:
    """Seeds that cannot be matched across the parts are taken to move them all one way: the worst case."""
    each = list(errors)
    return SeedError(fmean(one.size for one in each), min((one.df for one in each if one.size), default=1))


def _side_by_side(counts: Sequence[Floats], groups: Sequence[Sequence[str]]) -> Floats:
    """Each group's sums in each part, with zeros where a part lacks the group."""
    return group_sums(block_diag(*counts), [group for own in groups for group in own])
