"""Which differences between systems hold under every condition: each judge, and each wording of a prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from framejury.analysis.compare import texts_by_system
from framejury.analysis.differences import (
    SIGNIFICANT,
    Figures,
    Table,
    as_tests,
    difference,
    error_of_gap,
    gaps_by_id,
    paired_rows,
    pairs_among,
    with_holm,
    written,
)
from framejury.runs.records import is_frames
from framejury.runs.stored import StoredRun
from framejury.runs.summary import Result, few_groups
from framejury.schemas.errors import InputError, Notice, counted
from framejury.schemas.item import CANDIDATE_FIELDS, CATEGORY
from framejury.schemas.manifest import system_of
from framejury.schemas.score import Metric
from framejury.stats.intervals import seeded_interval, with_spread
from framejury.stats.paired import at_equal_length

_OF_CONDITION = ("value", "a", "b", "p_value", "p_holm", "n", "groups", "reason")
_SAME_ROWS = "so a change could not be put down to the judge or prompt. Use 'framejury rejudge' to judge the same rows."
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese: a character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Any other field that no system wrote is ground truth. Frames and transcripts are only ways to show a judge the video.
_MAY_DIFFER = {"group", "video", "video_id", "times", "transcript", CATEGORY, *CANDIDATE_FIELDS}
_CONTROLLED = ("length_controlled", "length_controlled_low", "length_controlled_high")

Lengths = dict[tuple[str, str], float]  # in words, by system and id


class Condition(NamedTuple):
    """One run, one judge of a panel, or one rater of a ratings file."""

    name: str
    metrics: list[Metric]
    table: Table
    low: Figures  # those under --min-coverage
    run: StoredRun | None = None  # which has the texts
    judge: str = ""  # none for a whole run


def across_conditions(
    conditions: Sequence[Condition], baseline: str | None, seed: int, warnings: list[str]
) -> dict[str, Any]:
    """A verdict for each metric and pair of systems. It adds to `warnings`."""
    if len(conditions) < 2:
        raise InputError(
            "There is only one condition, so nothing shows whether its results hold under another judge or prompt. "
            "Add a run from 'framejury rejudge' with another -m or --prompt, or give ratings by several raters."
        )
    conditions = _under_one_name(conditions)
    metrics, systems = _shared_metrics(conditions, warnings), _shared_systems(conditions, warnings)
    _check_same_rows(conditions, systems)
    pairs = pairs_among(systems, baseline)
    results: list[Result] = []
    notes: list[str] = []
    lengths = _lengths(conditions)
    for metric in metrics:
        tests = {one.name: _tests(one, metric, pairs, seed) for one in conditions}
        scales = {one.name: _to_scale_of(metric, one) for one in conditions}
        if others := [name for name, scale in scales.items() if scale != 1]:
            notes.append(
                f"On {metric.name}, differences under {', '.join(others)} are put on the scale of "
                f"{conditions[0].name} ({metric.low:g} to {metric.high:g}) before they are averaged."
            )
        joint = [_joint(metric, pair, {k: own[n] for k, own in tests.items()}, scales) for n, pair in enumerate(pairs)]
        for pair, result in zip(pairs, joint, strict=True):
            result |= _length_controlled(conditions, metric, pair, lengths, seed)
        results += map(_with_verdict, with_holm(joint))
    tried = [test for result in results for test in result["conditions"].values()]
    if all(test["p_value"] is None for test in tried):
        raise InputError(
            f"No difference can be tested under any condition ({tried[0]['reason']}), so nothing shows which hold. "
            "Each judge or rater must score nearly all rows of each system, on several ids."
        )
    warnings += _doubts(conditions, results)
    notes += _length_notes(results)
    return {"results": results, "conditions": [one.name for one in conditions], "notes": notes, "warnings": warnings}


def _tests(condition: Condition, metric: Metric, pairs: list[tuple[str, str]], seed: int) -> list[Result]:
    """What `compare` finds under this condition alone."""
    rows = condition.table[metric.name]
    gaps = [difference(rows[a], rows[b], metric, seed, len(pairs), interval=False) for a, b in pairs]
    tests = as_tests(pairs, gaps, metric, None, condition.low)
    return [{key: test[key] for key in _OF_CONDITION if key in test} for test in tests]


def _to_scale_of(metric: Metric, condition: Condition) -> float:
    """The factor that puts a condition's differences on `metric`'s scale, as when its prompt asks for 0 to 100."""
    own = next(one for one in condition.metrics if one.name == metric.name)
    if metric.low is None or metric.high is None or own.low is None or own.high is None or own.low == own.high:
        return 1
    return (metric.high - metric.low) / (own.high - own.low)


def _joint(metric: Metric, pair: tuple[str, str], tests: Mapping[str, Result], scales: Mapping[str, float]) -> Result:
    """An intersection-union test: its p-value is the largest of the conditions', if they agree in direction."""
    values = [test["value"] * scales[name] for name, test in tests.items() if test["value"] is not None]
    p_values = [test["p_value"] for test in tests.values()]
    result: Result = {"metric": metric.name, "system": pair[1], "baseline": pair[0], "better": metric.better}
    result |= {"value": fmean(values) if values else None, "p_value": None, "p_holm": None, "conditions": tests}
    if None in p_values:
        name = list(tests)[p_values.index(None)]
        return result | {"reason": f"under {name}, {tests[name]['reason']}"}
    return result | {"p_value": max(p_values) if min(values) > 0 or max(values) < 0 else 1.0}


def _with_verdict(result: Result) -> Result:
    """`higher` is the system that most of the conditions that find a difference put above the other."""
    tests = result["conditions"]
    # Pairs that one condition cannot test leave the joint correction, which may then be milder than another's own.
    holds = _is_significant(result)
    found = {name: test["value"] > 0 for name, test in tests.items() if holds or _is_significant(test)}
    votes = Counter(found.values())
    up = votes[True] > votes[False] if votes[True] != votes[False] else (result["value"] or 0) > 0
    fails = [name for name in tests if found.get(name) != up]
    verdict = "holds" if holds else "depends" if found else "no-difference"
    if verdict == "depends" and not fails:  # each finds it alone, but the joint correction is a little stricter
        fails = [name for name, test in tests.items() if test["p_value"] == result["p_value"]]
    return result | {
        "verdict": verdict,
        "higher": result["system" if up else "baseline"] if found else None,
        "fails_under": fails,
        "reversed_under": [name for name in found if found[name] != up],
    }


def _is_significant(test: Result) -> bool:
    return test["p_holm"] is not None and test["p_holm"] < SIGNIFICANT


def winner_and_loser(result: Result) -> tuple[str, str]:
    """Of a result that holds or depends. Where neither direction is better, the higher system comes first."""
    a, b = result["baseline"], result["system"]
    return (b, a) if (result["higher"] == b) != (result["better"] == "lower") else (a, b)


def claim(result: Result) -> str:
    """A result that holds or depends, as a sentence."""
    winner, loser = winner_and_loser(result)
    metric = result["metric"] + (" (lower is better)" if result["better"] == "lower" else "")
    words = f"On {metric}, {winner} {'is above' if result['better'] == 'neither' else 'beats'} {loser}"
    if result["verdict"] == "holds":
        return f"{words}, by {abs(result['value']):.3g} on average.{_length_claim(result)}"
    tests, opposite = result["conditions"], result["reversed_under"]
    unknown = [name for name in result["fails_under"] if tests[name]["p_value"] is None]
    unseen = [name for name in result["fails_under"] if name not in (*opposite, *unknown)]
    kinds = {"not significant": unseen, "reversed": opposite, "not tested": unknown}
    exceptions = [f"{kind} under {', '.join(names)}" for kind, names in kinds.items() if names]
    return f"{words}, but that is {'; and '.join(exceptions)}.{_length_claim(result)}"


def _doubts(conditions: Sequence[Condition], results: list[Result]) -> Iterator[str]:
    tests = [(name, test) for result in results for name, test in result["conditions"].items()]
    for (name, why), count in Counter((n, test["reason"]) for n, test in tests if test["p_value"] is None).items():
        yield f"Under {name}, {counted(count, 'differences have')} no p-value, and so cannot hold: {why}."
    if few := few_groups((name, test["groups"]) for name, test in tests):
        yield Notice(f"Some tests have too few groups to find a small difference: {few}.")
    for one, other in combinations(conditions, 2):
        if one.table == other.table:
            yield f"{one.name} and {other.name} give the same scores throughout, so their agreement shows nothing."


# The difference at equal length.


def _lengths(conditions: Sequence[Condition]) -> Lengths:
    """A system with seeds has their mean. Empty unless every condition has its texts, which are then the same."""
    if not all(one.run for one in conditions) or not (run := conditions[0].run):
        return {}
    words, systems = defaultdict(list), system_of(run.manifest.seeds)
    for item in run.items():
        text = " ".join(written(item, run.manifest.declared.candidate))
        words[systems.get(item.system, item.system), item.id].append(len(_WORD.findall(text)))
    return {row: fmean(own) for row, own in words.items()} if any(map(any, words.values())) else {}


def _length_controlled(
    conditions: Sequence[Condition], metric: Metric, pair: tuple[str, str], lengths: Lengths, seed: int
) -> Result:
    """One line is fitted to all conditions' rows, so its intercept is a mean over them, as `value` is."""
    missing = dict.fromkeys(_CONTROLLED)
    if not lengths:
        return missing | {"length_reason": "the texts are not stored"}
    sides = [paired_rows(*(one.table[metric.name][system] for system in pair)) for one in conditions]
    gaps = [gaps_by_id(a, b, metric) for a, b in sides if len(a) > 2]
    low = any((metric.name, system, None) in one.low for one in conditions for system in pair)
    if low or len(gaps) < len(sides) or not all(np.isfinite(own).all() for own in gaps):
        return missing | {"length_reason": "too few rows are scored"}
    rows = [row for a, _ in sides for row in a]
    longer = np.array([lengths[pair[1], row.id] - lengths[pair[0], row.id] for row in rows])
    # Runs may group the same ids differently. The larger groups hold, as they do in `compare`.
    coarsest = min((a for a, _ in sides), key=lambda own: len({row.group for row in own}) / len(own))
    groups = {row.id: row.group for row in [*rows, *coarsest]}
    contest = any(one.run and one.run.manifest.declared.opponents for one in conditions)
    scales = [_to_scale_of(metric, one) for one in conditions]
    gaps_of_all = np.concatenate([own * scale for own, scale in zip(gaps, scales, strict=True)])
    found = at_equal_length(gaps_of_all, longer, [groups[row.id] for row in rows], seed, contest)
    if found[0] is None:
        return missing | {"length_reason": "the lengths hardly overlap"}
    if found[1] is not None and any(row.seeds for side in sides[0] for row in side):
        errors = zip((error_of_gap(a, b, metric, False) for a, b in sides), scales, strict=True)
        each = (seeded_interval(found, found[0], e._replace(size=e.size * scale), (None, None)) for e, scale in errors)
        found = max(each, key=lambda own: (own[2] or 0) - (own[1] or 0))
    # An exact fit would leave a tiny "difference" that is only rounding, with an interval of no width.
    unit = float(np.abs(gaps_of_all).max()) or 1
    value, start, end = (None if one is None else round(one / unit, 8) * unit for one in found)
    return dict(zip(_CONTROLLED, with_spread((value, start, end)), strict=True))


def holds_at_equal_length(result: Result) -> bool:
    """Whether a difference holds, and its whole interval at equal length has the same direction."""
    figures = [result[key] for key in _CONTROLLED if result[key] is not None]  # an exact fit has no interval
    return result["verdict"] == "holds" and bool(figures) and all(one * result["value"] > 0 for one in figures)


def _length_claim(result: Result) -> str:
    if result["length_controlled"] is None:
        return ""
    sign = 1 if result["higher"] == result["system"] else -1
    value, *ends = (sign * result[key] for key in _CONTROLLED if result[key] is not None)
    interval = f" [{min(ends):z.3g}, {max(ends):z.3g}]" if ends else ""
    return f" At equal length, its lead is {value:z.3g}{interval}."


def _length_notes(results: list[Result]) -> Iterator[str]:
    if known := [result for result in results if result["length_controlled"] is not None]:
        if holds := [result for result in known if result["verdict"] == "holds"]:
            yield (
                f"Of the differences that hold and can be told at equal length, "
                f"{sum(map(holds_at_equal_length, holds)):,} of {len(holds):,} keep their direction there, with 0 "
                "outside the uncorrected 95% interval."
            )
        yield (
            "The difference at equal length is the intercept when each item's difference in score is regressed on its "
            "difference in words. It can undervalue a text that is longer because it covers more."
        )
    for why, count in Counter(result["length_reason"] for result in results if "length_reason" in result).items():
        yield f"For {counted(count, 'comparisons')}, the difference at equal length cannot be told, as {why}."


# What the conditions have in common.


def _under_one_name(conditions: Sequence[Condition]) -> list[Condition]:
    """A lone question's metric is named after its prompt file, so a reworded prompt's takes the first run's name."""
    if not all(one.run and one.run.manifest.declared.direct and len(one.metrics) == 1 for one in conditions):
        return list(conditions)
    name = conditions[0].metrics[0].name
    return [
        one._replace(
            metrics=[one.metrics[0].model_copy(update={"name": name})],
            table={name: one.table[one.metrics[0].name]},
            low={(name, system, category) for _, system, category in one.low},
        )
        for one in conditions
    ]


def _shared_metrics(conditions: Sequence[Condition], warnings: list[str]) -> list[Metric]:
    """A Bradley-Terry rating has no p-value, and an auxiliary metric makes no claim about the systems."""
    each = [
        {(m.name, m.pooling): m for m in one.metrics if not (m.auxiliary or m.coverage or m.is_rating)}
        for one in conditions
    ]
    shared = {key: metric for key, metric in each[0].items() if all(key in own for own in each)}
    if not shared:
        listed = "; ".join(f"{one.name} has {', '.join(m.name for m in one.metrics)}" for one in conditions)
        raise InputError(f"The conditions share no metric that can be tested: {listed}. Give runs of one protocol.")
    if rest := dict.fromkeys(key[0] for own in each for key in own if key not in shared):
        warnings.append(f"These metrics are left out, as not every condition has them: {', '.join(rest)}.")
    for key in shared:
        if {own[key].better for own in each} >= {"higher", "lower"}:
            raise InputError(f"On {key[0]}, higher is better in one run and lower in another. Give them one scale.")
    return list(shared.values())


def _shared_systems(conditions: Sequence[Condition], warnings: list[str]) -> list[str]:
    each = [dict.fromkeys(system for column in one.table.values() for system in column) for one in conditions]
    shared = [system for system in each[0] if all(system in own for own in each)]
    rest = ", ".join(dict.fromkeys(system for own in each for system in own if system not in shared))
    if len(shared) < 2 or (rest and any(one.run and one.run.manifest.declared.opponents for one in conditions)):
        lacking = f" Not every condition has {rest}." if rest else ""
        raise InputError(f"Every condition must judge the same systems, and two or more of them.{lacking}")
    if rest:
        warnings.append(f"These systems are left out, as not every condition has them: {rest}.")
    return shared


def _ground_truth(run: StoredRun) -> dict[tuple[str, str, str], Any]:
    free = _MAY_DIFFER.union(run.manifest.declared.candidate)
    fields = (((item.id, item.system, key), value) for item in run.items() for key, value in item.items())
    return {place: value for place, value in fields if place[2] not in free and not is_frames(value)}


def _check_same_rows(conditions: Sequence[Condition], systems: list[str]) -> None:
    """Ratings have no texts, so only their ids can be checked."""
    runs = list(dict.fromkeys(one.run for one in conditions if one.run))
    texts = {run: texts_by_system(run) for run in runs}
    truths = {run: _ground_truth(run) for run in runs}
    for a, b in combinations(runs, 2):
        both = f"{a.path} and {b.path}"
        for system in systems:
            ours, theirs = texts[a][system], texts[b][system]
            if apart := ours.keys() ^ theirs.keys():
                raise InputError(f"{both} have different test sets (only one has id '{min(apart)}'), {_SAME_ROWS}")
            if changed := [one for one in ours if ours[one] != theirs[one]]:
                raise InputError(f"{both} have different texts ('{system}', id '{changed[0]}'), {_SAME_ROWS}")
        for (row, system, key), own in truths[a].items():
            if own and (truths[b].get((row, system, key)) or own) != own:
                raise InputError(f"{both} have different test sets (the {key} of id '{row}'), {_SAME_ROWS}")
    ids = [{i for column in one.table.values() for rows in column.values() for i in rows} for one in conditions]
    for (a_ids, one), (b_ids, other) in combinations(zip(ids, conditions, strict=True), 2):
        if not (one.run and other.run) and len(a_ids & b_ids) < len(a_ids | b_ids) / 2:
            raise InputError(
                f"{one.name} and {other.name} have different test sets: they share {len(a_ids & b_ids):,} of "
                f"{len(a_ids | b_ids):,} ids. Give only raters who scored the same rows."
            )
