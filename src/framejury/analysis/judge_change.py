"""What moved when the judge or the prompt changed, on the same systems' texts."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from math import isclose
from typing import Any, NamedTuple

import numpy as np

from framejury.analysis.differences import (
    SIGNIFICANT,
    Figures,
    Rows,
    Table,
    as_tests,
    category_notes,
    difference,
    ids_by_system,
    on_ids,
    shared_groups,
    split,
    valued,
    with_holm,
)
from framejury.analysis.questions import questions_by_row
from framejury.runs.questions import vote_record
from framejury.runs.stored import StoredRun
from framejury.runs.summary import Result
from framejury.schemas.score import Metric, RowScore
from framejury.stats.agreement import krippendorff_alpha
from framejury.stats.correlation import correlations, tied
from framejury.stats.pooling import Floats
from framejury.stats.resample import mean, resample

_SAID = ["model", "value", "choice", "status", "reason"]
_NAMED_PAIRS = 5  # more are only counted


class _Question(NamedTuple):
    votes: list[dict[str, Any]]
    verdicts: list[Any]  # none for a written answer


Votes = dict[tuple[str, str], _Question]  # of one row, by step and subject


def judge_change(
    a: StoredRun,
    b: StoredRun,
    table_a: Table,
    table_b: Table,
    categories: Mapping[str, str],
    metrics: list[Metric],
    systems: list[str],
    seed: int,
    low: Figures,
) -> dict[str, Any]:
    """For each metric: each system's shift, the agreement of the rows, the ranking, and the rows that changed."""
    results: list[Result] = []
    rankings, flipped, notes = [], [], []
    held = ids_by_system(a.system_scores()), ids_by_system(b.system_scores())
    votes_a, votes_b = _votes_of_rows(a), _votes_of_rows(b)

    def shifted(
        metric: Metric, ours: Mapping[str, Rows], theirs: Mapping[str, Rows], category: str | None
    ) -> list[Result]:
        gaps = [difference(ours[s], theirs[s], metric, seed, len(systems), same_texts=True) for s in systems]
        return as_tests([(s, s) for s in systems], gaps, metric, category, low)

    for metric in metrics:
        ours, theirs = (
            {system: table[metric.name].get(system, {}) for system in systems} for table in (table_a, table_b)
        )
        results += (shifts := shifted(metric, ours, theirs, None))
        if metric.auxiliary or metric.is_rating:
            continue
        names = [name for system in systems for name in a.manifest.seeds.get(system, [system])]
        sides = [(valued(_of_seed(ours, name)), valued(_of_seed(theirs, name))) for name in names]
        pairs = [(row, then[one]) for first, then in sides for one, row in first.items() if one in then]
        mark = {"probability": True} if metric.probability_of else {}
        results += [result | mark for result in _agreement(metric.name, pairs, seed)]
        moved = [(one, other) for one, other in pairs if not isclose(one.score.value or 0, other.score.value or 0)]
        flipped += [_flip(one, other, votes_a(one), votes_b(other)) | mark for one, other in moved]
        note = f"On {metric.name}, {_movement(metric, moved, len(pairs))}"
        if clear := [s["system"] for s in shifts if s["p_holm"] is not None and s["p_holm"] < SIGNIFICANT]:
            note += f"; the mean moved for {', '.join(clear)} (Holm p < {SIGNIFICANT})"
        sound = [system for system in systems if (metric.name, system, None) not in low]
        if len(ranked := _on_shared_ids(ours, theirs, {s: held[0][s] & held[1][s] for s in sound}, metric)) > 1:
            before, after = (_ranking(ranked, side, metric) for side in "ab")
            swaps = _swaps(before, after, {"a": ours, "b": theirs}, metric, seed) if before != after else []
            changes = {"changed": before != after, "swaps": swaps}
            rankings.append({"metric": metric.name, "a": before, "b": after} | changes)
            order = [" > ".join(" = ".join(equal) for equal in ranking) for ranking in (before, after)]
            note += f"; the ranking went from {order[0]} to {order[1]}" if before != after else "; the ranking holds"
            note += f". {_swaps_in_words(swaps)}" if swaps else ""
        notes.append(note + ".")
    parts_a, parts_b = split(table_a, categories), split(table_b, categories)
    within = [
        shift
        for category, part in parts_a.items()
        for metric in metrics
        if category in parts_b and (part[metric.name] or parts_b[category][metric.name])
        for shift in shifted(metric, part[metric.name], parts_b[category][metric.name], category)
    ]
    flipped.sort(key=lambda flip: -abs(flip["b"] - flip["a"]))
    costs = {side: run.document("summary.json").get("total_cost_usd") for side, run in (("a", a), ("b", b))}
    return {
        "compared": "judges",
        "results": results + within,
        "rankings": rankings,
        "flipped": flipped,
        "total_cost_usd": costs,
        "notes": [*notes, *category_notes(within)],
        "warnings": [],
    }


def _of_seed(rows: Mapping[str, Rows], name: str) -> Rows:
    """The rows that were judged under this name: a system's, or one seed's."""
    if name in rows:
        return rows[name]
    seeds = (row.seeds.get(row.system, {}) for own in rows.values() for row in own.values() if row.seeds)
    return {own[name].id: own[name] for own in seeds if name in own}


def verdict_flips(flipped: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The changes to show. A probability moves on every row, whether or not a verdict does."""
    return [flip for flip in flipped if not flip.get("probability")]


def _movement(metric: Metric, moved: list[tuple[RowScore, RowScore]], rows: int) -> str:
    if not metric.probability_of or not moved:
        return f"{len(moved):,} of {rows:,} rows changed score"
    sizes = [abs((one.score.value or 0) - (other.score.value or 0)) for one, other in moved]
    return f"a row moved by {sum(sizes) / rows:.2g} on average, and {max(sizes):.2g} at most"


def _agreement(name: str, pairs: list[tuple[RowScore, RowScore]], seed: int) -> Iterator[Result]:
    def statistics(scores: Floats, w: Floats) -> dict[str, Floats]:
        linked = correlations(scores[:, 0], scores[:, 1], w)
        return {
            "percent-agreement": mean(np.isclose(scores[:, 0], scores[:, 1], rtol=1e-9, atol=0).astype(float), w),
            "krippendorff-alpha": krippendorff_alpha(scores, w, "interval"),
            "pearson": linked["pearson"],
            "spearman": linked["spearman"],
        }

    scores = np.array([(one.score.value, other.score.value) for one, other in pairs], dtype=float).reshape(-1, 2)
    groups = shared_groups(pairs)
    for metric, estimate in resample(scores, groups, statistics, seed, sides=[*scores.T]).items():
        why = "the scores do not vary" if pairs else "no row is scored on both sides"
        reason = {"reason": said} if (said := estimate.reason(why)) else {}
        about = {"metric": metric, "about": name, "system": None, "category": None}
        yield about | {**estimate._asdict(), "n": len(pairs), **reason}


def _on_shared_ids(
    ours: Mapping[str, Rows], theirs: Mapping[str, Rows], held: Mapping[str, set[str]], metric: Metric
) -> list[Result]:
    """Both figures of each system in `held`, on the ids that all of them have. None gains by leaving out hard rows."""
    shared = set.intersection(*held.values()) if held else set()
    a, b = (
        on_ids({s: {one: row for one, row in side[s].items() if one in other[s]} for s in held}, shared, metric)
        for side, other in ((ours, theirs), (theirs, ours))
    )
    return [{"system": system, "a": a[system], "b": b[system]} for system in a if system in b]


def _ranking(shifts: list[Result], side: str, metric: Metric) -> list[list[str]]:
    """Systems from best to worst, those that tie together."""
    figures = tied(np.array([shift[side] for shift in shifts]))
    levels = sorted(set(figures), reverse=metric.better != "lower")
    return [[shifts[n]["system"] for n in np.flatnonzero(figures == level)] for level in levels]


def _swaps(
    before: list[list[str]], after: list[list[str]], sides: Mapping[str, Mapping[str, Rows]], metric: Metric, seed: int
) -> list[Result]:
    """The pairs whose order changed, each with its p-value in either run, after Holm's correction over all pairs."""
    places = [{system: n for n, equal in enumerate(ranking) for system in equal} for ranking in (before, after)]
    pairs = list(combinations([system for system in sides["a"] if system in places[0]], 2))
    tests = {
        side: with_holm([difference(rows[one], rows[other], metric, seed, len(pairs)) for one, other in pairs])
        for side, rows in sides.items()
    }
    return [
        {"systems": [one, other], "p_holm": {side: tests[side][n]["p_holm"] for side in sides}}
        for n, (one, other) in enumerate(pairs)
        if len({np.sign(place[one] - place[other]) for place in places}) > 1
    ]


def _swaps_in_words(swaps: list[Result]) -> str:
    found: dict[str, list[str]] = {}
    for swap in swaps:
        clear = [side.upper() for side, p in swap["p_holm"].items() if p is not None and p < SIGNIFICANT]
        if None in swap["p_holm"].values():
            finding = "could not be tested in both runs"
        elif clear:
            finding = f"differ significantly in {'both runs' if len(clear) == 2 else clear[0] + ' only'}"
        else:
            finding = "do not differ significantly in either run, so their order may be chance"
        found.setdefault(finding, []).append(" and ".join(swap["systems"]))
    said = [
        f"{', '.join(pairs) if len(pairs) <= _NAMED_PAIRS else f'{len(pairs)} pairs'} {finding}"
        for finding, pairs in sorted(found.items())
    ]
    return f"Of the systems that changed places, {'; '.join(said)} (Holm p < {SIGNIFICANT} is significant)"


def _votes_of_rows(run: StoredRun) -> Callable[[RowScore], Votes]:
    """A vote for a letter has the option's text as its `choice`."""
    rows, prompts = questions_by_row(run), run.prompts()

    def votes_of(row: RowScore) -> Votes:
        votes: Votes = {}
        for asked in rows[row.id, row.system]:
            step = "" if run.manifest.declared.direct else asked.step  # two files may differ in name
            cast = [vote_record(asked, v, prompts[asked.step].answer) for v in asked.votes if v.status != "skipped"]
            question = votes.setdefault((step, asked.subject), _Question([], []))
            question.votes.extend({n: v[n] for n in _SAID if n in v} for v in cast)
            if prompts[asked.step].answer.closed and not asked.rater:
                question.verdicts.append(asked.verdict)
        return votes

    return votes_of


def _flip(one: RowScore, other: RowScore, ours: Votes, theirs: Votes) -> dict[str, Any]:
    """A row whose score changed, with both sides' votes and reasons on each question where they differ.

    First come the questions whose verdict changed, and then those that only one side has a verdict on.
    """

    def shares(votes: list[dict[str, Any]]) -> dict[str, float]:
        # A letter means another option in a run with another order.
        values = [repr(vote.get("choice", vote["value"])) for vote in votes]
        return {value: values.count(value) / len(values) for value in values}

    pairs = [(key, ours.get(key, _Question([], [])), theirs.get(key, _Question([], []))) for key in ours | theirs]
    pairs.sort(key=lambda pair: (pair[1].verdicts == pair[2].verdicts, not (pair[1].verdicts and pair[2].verdicts)))
    questions = [
        {"step": step, "subject": subject, "a": a.votes, "b": b.votes}
        | {"changed": bool(a.verdicts and b.verdicts) and a.verdicts != b.verdicts}
        for (step, subject), a, b in pairs
        if a.verdicts != b.verdicts or shares(a.votes) != shares(b.votes)
    ]
    return {
        "id": one.id,
        "system": one.system,
        "metric": one.metric,
        "a": one.score.value,
        "b": other.score.value,
        "questions": questions,
    }
