"""What a report leads with: each judge's cost and agreement, the cheapest that is good enough, and a few sentences."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from framejury.analysis.differences import SIGNIFICANT
from framejury.analysis.reliability import findings
from framejury.analysis.reliability.findings import PANEL, Findings, Scorer, shown
from framejury.analysis.reliability.paired_tests import scorer_names
from framejury.analysis.reliability.verdicts import as_ratings, rated_verdicts
from framejury.runs.stored import StoredRun
from framejury.schemas.score import FEW_GROUPS
from framejury.stats.paired import figure_of, shortfall

LARGEST_SUB_PANEL = 3  # each one that is tried makes the test stricter for all


class Costs:
    """What a run's replies cost when they were made, whether or not this run took them from the cache."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.judges = [judge.name for judge in run.manifest.rules.judges] if run.manifest.rules else []
        calls = run.records("calls.jsonl") if run.has("calls.jsonl") else ()
        self._prices = {call["key"]: call["reply"].get("cost_usd") for call in calls}
        self._closed = {step for step, prompt in run.prompts().items() if prompt.answer.closed}

    def of(self, judges: Collection[str]) -> float | None:
        """USD for 1,000 rows with only these judges, and with the decomposer's calls. None if a price is unknown."""
        if not self._run.manifest.rules:
            return 0.0
        votes = [
            vote
            for asked in self._run.questions()
            if asked.rater is None or [asked.rater] == list(judges)
            for vote in asked.votes
            if vote.model in judges or asked.step not in self._closed
        ]
        prices = [self._prices.get(key) for key in {key for vote in votes for key in (*vote.calls, vote.call) if key}]
        known = [price for price in prices if price is not None]
        return 1000 * float(np.sum(sorted(known))) / len(self._run.items()) if len(known) == len(prices) > 0 else None

    def judges_of(self, rater: str) -> list[str]:
        return self.judges if rater == PANEL else [rater]


class _Candidate(NamedTuple):
    name: str
    scorer: Scorer
    judges: list[str]
    cost: float | None


def cheapest(
    found: Findings, margin: float, runs: Mapping[str, StoredRun], costs: Mapping[str, Costs], verdicts: Any
) -> Iterator[dict[str, Any]]:
    """A result for each thing that people rated. `verdicts` is their answers to the runs' own questions, or None."""
    entries = [
        (scorer, costs[scorer.run].judges_of(scorer.rater) if scorer.run in costs else [scorer.rater])
        for scorer in found.scorers
    ]
    for name, run in runs.items():
        entries += _sub_panels(found, name, run, costs[name].judges, verdicts)
    for against in dict.fromkeys(scorer.against for scorer in found.scorers):
        own = [(scorer, judges) for scorer, judges in entries if scorer.against == against]
        names = scorer_names([scorer for scorer, _ in own])
        candidates = [
            _Candidate(name, scorer, judges, costs[scorer.run].of(judges) if scorer.run in costs else None)
            for name, (scorer, judges) in zip(names, own, strict=True)
        ]
        yield {"against": against, "margin": margin, **_choose(candidates, margin)}


def _sub_panels(
    found: Findings, name: str, run: StoredRun, judges: list[str], verdicts: Any
) -> Iterator[tuple[Scorer, list[str]]]:
    """Each smaller panel that has no scorer yet, on the rows of the run's own scorers."""
    own = [scorer for scorer in found.scorers if scorer.run == name]
    sizes = range(1, min(len(judges) - 1, LARGEST_SUB_PANEL) + 1) if own else ()
    for few in (list(few) for size in sizes for few in combinations(judges, size)):
        if (rater := " + ".join(few)) in {scorer.rater for scorer in own}:
            continue
        ids = {one for scorer in own for one, _ in scorer.rows.index}
        if (ratings := _ratings(found, run, few, ids, verdicts)) is None:
            found.warnings.append(f"--margin leaves out the sub-panels that the votes in {run.path} cannot give.")
            continue
        for about, against in dict.fromkeys((scorer.about, scorer.against) for scorer in own):
            alike = [scorer for scorer in own if (scorer.about, scorer.against) == (about, against)]
            rows = pd.concat([scorer.rows for scorer in alike])
            rows = rows[~rows.index.duplicated()]
            given = ratings[ratings["metric"] == about]
            # A run's only system may have another name in the people's ratings, or none.
            keys = ["id", "system"] if ratings["system"].nunique() > 1 else ["id"]
            values = rows.reset_index()[keys].merge(given, how="left", on=keys)["value"]
            labels = [one if isinstance(one, str) else f"{one:g}" for one in values.dropna()]
            numbers = values.dropna().to_numpy(dtype=float) if alike[0].numbers else np.nan
            rows = rows[values.notna().to_numpy()].assign(number=numbers, label=labels)
            yield replace(alike[0], rater=rater, rows=rows), few


def _ratings(found: Findings, run: StoredRun, judges: list[str], ids: set[str], verdicts: Any) -> pd.DataFrame | None:
    """What a panel of only these judges would have said, or None if the stored votes do not tell."""
    if not run.manifest.rules or run.manifest.rules.early_stop:
        return None
    if verdicts is not None:
        questions = [replace(one, votes=[v for v in one.votes if v.model in judges]) for one in run.questions()]
        ratings = as_ratings(rated_verdicts(run.with_judges(judges, [], questions), verdicts, []))
        return ratings[ratings["kind"] == "panel"]
    smaller = found.rescore(run, judges, ids)
    if smaller is None:
        return None
    groups = {(item.id, item.system): item.group for item in run.items()}
    scores = findings.scores(smaller, findings.votes(smaller, groups))
    return scores[scores["rater"] == PANEL]


def _choose(candidates: list[_Candidate], margin: float) -> dict[str, Any]:
    """A candidate must pass against every other, so it does not matter which of them is truly the best."""
    labels = not all(one.scorer.numbers for one in candidates) or all(
        one.scorer.labels and one.scorer.sign == 1 for one in candidates
    )
    candidates = [one for one in candidates if one.scorer.labels or not labels]
    level = SIGNIFICANT / max(len(candidates), 1)  # any of them could pass by chance

    @cache
    def on_rows_of(one: int, rival: int) -> tuple[np.ndarray, np.ndarray]:
        return _answers(candidates[one].scorer, candidates[rival].scorer, labels)

    groups = [_groups(one.scorer, labels) for one in candidates]
    weights = [_rated(one.scorer, labels)["weight"].to_numpy(dtype=float) for one in candidates]
    # A judge that gives one score throughout, or none, has no figure and is no rival.
    values = {n: figure_of(*on_rows_of(n, n), labels, weights[n]) for n in range(len(candidates))}
    rated = len({key for one in candidates for key in _rated(one.scorer, labels).index})
    rivals = [n for n, value in values.items() if value is not None]
    rows: list[dict[str, Any]] = []
    for n, one in enumerate(candidates):
        ends = [
            shortfall(on_rows_of(n, r)[0], *on_rows_of(r, r), groups[r], labels, level, weights[r])
            for r in rivals
            if r != n
        ]
        high = max((high for _, high in ends), default=np.inf)
        verdict = "within" if high < margin else "worse" if any(low > margin for low, _ in ends) else "cannot-tell"
        rows.append(
            {
                "name": one.name,
                "run": one.scorer.run or None,
                "judges": one.judges,
                "value": values[n],
                "no_verdict": rated - len(_rated(one.scorer, labels)),
                "cost_per_1000_rows": one.cost,
                "shortfall_high": high if np.isfinite(high) else None,
                "verdict": verdict,
            }
        )
    rows.sort(key=lambda row: (row["cost_per_1000_rows"] is None, row["cost_per_1000_rows"], len(row["judges"])))
    within = [row for row in rows if row["verdict"] == "within"]
    name = within[0]["name"] if within and within[0]["cost_per_1000_rows"] is not None else None
    if len(rivals) < 2:
        name, reason = None, "it takes two judges that have a figure"
    elif max((value for value in values.values() if value is not None), key=abs) < 0:
        name, reason = None, "the strongest correlation is negative, so people's scale may run the other way"
    elif not within:
        reason = "the ratings are too few to tell. Rate more rows, or give a wider margin"
        if (fewest := min(len(set(groups[r])) for r in rivals)) < FEW_GROUPS:
            reason = f"the ratings are too few to tell. One judge has {fewest} rated groups, and it takes {FEW_GROUPS}"
    else:
        reason = f"these are within the margin, and none has a cost: {', '.join(row['name'] for row in within)}. "
        reason += "Costs come from runs whose models have prices, and a ratings file has none"
    metric = "balanced-accuracy" if labels else "pearson"
    return {"metric": metric, "name": name, "reason": None if name else reason, "candidates": rows}


def _rated(scorer: Scorer, labels: bool) -> pd.DataFrame:
    return scorer.rows.dropna(subset="majority") if labels else scorer.rows


def _groups(scorer: Scorer, labels: bool) -> np.ndarray:
    return _rated(scorer, labels)["group"].to_numpy(dtype=object)


def _answers(scorer: Scorer, rival: Scorer, labels: bool) -> tuple[np.ndarray, np.ndarray]:
    """Its answers and the people's, on the rival's rows.

    Having no verdict must not help, so it counts as a wrong label, or as the scorer's mean score.
    """
    rows = _rated(rival, labels)
    own = scorer.rows.reindex(rows.index)
    if labels:
        return own["label"].fillna("").to_numpy(dtype=str), rows["majority"].to_numpy(dtype=str)
    numbers = own["number"].astype(float)
    return scorer.sign * numbers.fillna(numbers.mean()).fillna(0).to_numpy(), rows["mean"].to_numpy(dtype=float)


# The table and the sentences.

Result = dict[str, Any]

_LISTED = 3
# The share of rated rows with no verdict, above which a figure is never called the best. A panel of two that ties
# whenever its judges differ would nearly always be.
MOST_LACKING = 0.1


def agreement_and_cost(found: Findings, costs: Mapping[str, Costs]) -> list[Result]:
    """Each scorer's main figure against people, best first, or for a judge that has none, against the other judges."""
    signs = {(one.run, one.about, one.rater, one.against): one.sign for one in found.scorers}
    human: list[Result] = [
        one | {"reversed": one["metric"] == "pearson" and signs[key] < 0}
        for one in found.results
        if one["section"] == "human" and one["value"] is not None
        if (key := (one.get("run", ""), one["about"], one["rater"], one["against"])) in signs
    ]
    rows = []
    for against in dict.fromkeys(one["against"] for one in human):
        own = [one for one in human if one["against"] == against]
        shares, correlations = ([one for one in own if one["metric"] == m] for m in ("balanced-accuracy", "pearson"))
        chosen = max(shares, correlations, key=len) or [one for one in own if one["metric"] == "accuracy"]
        rows += sorted(chosen, key=lambda one: (_often_silent(one), one["value"] if one["reversed"] else -one["value"]))
    listed = {(one.get("run"), one["rater"]) for one in rows}
    among = [one for one in found.results if one["section"] == "raters" and one["among"] == "judges"]
    rows += [
        one for one in among if one["metric"] == "agreement-with-rest" and (one.get("run"), one["rater"]) not in listed
    ]
    prices = {
        (run, rater): costs[run].of(costs[run].judges_of(rater))
        for run, rater in {(one.get("run", ""), one["rater"]) for one in rows}
        if run in costs
    }
    return [one | {"cost_per_1000_rows": prices.get((one.get("run", ""), one["rater"]))} for one in rows]


def _often_silent(one: Result) -> bool:
    return bool(one["no_verdict"] > MOST_LACKING * (one["no_verdict"] + one["n"]))


def sentences(found: Findings, judges: list[Result], cheapest: list[Result]) -> Iterator[str]:
    """`judges` is from `agreement_and_cost`."""
    if found.part:
        yield f"These figures use only the {found.part} half of the groups."
    human = [one for one in judges if one["section"] == "human"]
    for against in dict.fromkeys(one["against"] for one in human):
        first, *others = (one for one in human if one["against"] == against)
        name = ": ".join(dict.fromkeys(filter(None, [first.get("run"), first["rater"]])))
        name += f" ({first['about']})" if first["about"] not in ("", against, first["rater"]) else ""
        line = f"{name} has {first['metric']} {shown(first)} with people{against and f' on {against}'}"
        line += ", whose scale runs the other way" if first["reversed"] else ""
        line += f", leaving out {first['no_verdict']:,} with no verdict" if first["no_verdict"] else ""
        rivals = [one for one in others if _often_silent(one) == _often_silent(first)]
        yield line + (f". That is the best of {len(rivals) + 1} in this sample." if rivals else ".")
    alphas = [one for one in found.results if one["metric"] == "krippendorff-alpha" and one["value"] is not None]
    for among in ("judges", "raters"):
        if own := sorted((one for one in alphas if one["among"] == among), key=lambda one: one["value"]):
            figure = shown(own[0]) if len(own) == 1 else f"{own[0]['value']:.2f} to {own[-1]['value']:.2f}"
            who = "judges" if human else among  # a file that is set against people is one of judges
            yield f"The {who} agree with each other with alpha {figure}. The usual minimum is 0.667."
    gaps = [one for one in found.results if one["metric"] == "length-gap" and one["ci_low"] is not None]
    clear = sorted((one for one in gaps if one["ci_low"] * one["ci_high"] > 0), key=lambda one: -abs(one["value"]))
    for one in clear[:_LISTED]:
        name = ": ".join(dict.fromkeys(filter(None, [one.get("run"), one["about"], one["rater"]])))
        yield (
            f"{name} favours {'longer' if one['value'] > 0 else 'shorter'} texts more than people do. Its correlation "
            f"with length is {one['judge_value']:+.2f}, and theirs is {one['people_value']:+.2f}."
        )
    yield from map(_cheapest, cheapest)
    if not human:
        yield "No judge was compared with people. To do so, give their ratings of the same rows with --human."


def _cheapest(found: Result) -> str:
    on = found["against"] and f" on {found['against']}"
    goal = f"shown to be within {found['margin']:g} of the best {found['metric']}{on}"
    if found["name"] is None:
        return f"Which is the cheapest that is {goal}? It cannot be told: {found['reason']}."
    rows = found["candidates"]
    place = [row["name"] for row in rows].index(found["name"])
    line = (
        f"The cheapest that is {goal} is {found['name']}, at ${rows[place]['cost_per_1000_rows']:,.2f} for 1,000 rows."
    )
    if open_ := [row["name"] for row in rows[:place] if row["verdict"] == "cannot-tell"]:
        names = ", ".join(open_) if len(open_) <= _LISTED else f"{len(open_)} others"
        line += f" The ratings are too few to tell for {names}, at no higher cost."
    if unpriced := [row["name"] for row in rows if row["verdict"] == "within" and row["cost_per_1000_rows"] is None]:
        line += f" Also within the margin, at an unknown cost: {', '.join(unpriced)}."
    return line
