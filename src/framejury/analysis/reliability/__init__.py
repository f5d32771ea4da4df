"""Can a judge be trusted? Agreement among judges, agreement with people, and known biases."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from framejury.analysis.reliability import findings, raters
from framejury.analysis.reliability.differing_rows import differing_rows
from framejury.analysis.reliability.findings import Findings, regrouped, shared_groups, within
from framejury.analysis.reliability.human_agreement import (
    RatedRows,
    each_person,
    human_agreement,
    people_together,
    texts_of,
    words_of,
)
from framejury.analysis.reliability.paired_tests import paired_tests, scorer_names
from framejury.analysis.reliability.raters import inter_rater
from framejury.analysis.reliability.summary import Costs, agreement_and_cost, cheapest, sentences
from framejury.analysis.reliability.verdicts import against_verdicts, rates_questions
from framejury.data.ratings import read_ratings
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, counted, log_warnings
from framejury.schemas.manifest import Seeds
from framejury.schemas.score import Metric
from framejury.stats.agreement import Level

_ITEM = ["id", "system"]
_PREFERENCES = ("rank", "pick")


def assess_several(found: Findings, sources: Mapping[str, Any], human: Any) -> dict[str, Any]:
    """Each source, a run or ratings, by its name; and the paired tests among all their judges and metrics.

    `human` is people's ratings of the same rows, or None.
    """
    runs = {name: source for name, source in sources.items() if isinstance(source, StoredRun)}
    by_verdict = human is not None and bool(runs) and rates_questions(human)
    if by_verdict and (others := [name for name in sources if name not in runs]):
        raise InputError(
            f"The ratings in --human answer a run's own questions, and {others[0]} is not a run. Leave it out."
        )
    people = None if human is None or by_verdict else read_ratings(human, found.warnings)
    sources = {
        name: source if isinstance(source, StoredRun) else read_ratings(source, found.warnings)
        for name, source in sources.items()
    }
    rated = RatedRows(human)
    moved = {name: rated.groups_for(dict(_groups(own))) for name, own in sources.items()}
    placed = ((one, moved[name].get(one, group)) for name, own in sources.items() for one, group in _groups(own))
    groups = found.part and shared_groups(placed, found.part)
    judged = {}
    for name, source in sources.items():
        with found.about_run(name):
            if isinstance(source, StoredRun):
                judged[name] = _run(found, source, moved[name], only_votes=human is None)
            else:
                judged[name] = _ratings(found, within(regrouped(source, moved[name]), found.part), "raters")
    against: dict[str, Any] = {"unmatched": {}}
    if people is not None:
        if (people := within(people, found.part, groups)).empty:
            raise InputError(f"--part {found.part}: people rated none of its groups. Rate more, or leave out --part.")
        rated.check_texts(runs)
        against = _against_rows(found, sources, judged, _ratings(found, people, "people"))
    verdicts = against_verdicts(found, runs, human, moved) if by_verdict else {}
    paired_tests(found)
    costs = {name: Costs(run) for name, run in runs.items()}
    chosen = list(cheapest(found, found.margin, runs, costs, human if by_verdict else None)) if found.margin else []
    judges = agreement_and_cost(found, costs)
    lead = {"summary": list(sentences(found, judges, chosen)), "judges": judges, "cheapest": chosen}
    if found.part:
        found.notes.append(f"These figures use only the {found.part} half of the groups.")
    if weighted := rated.weighted or any(
        isinstance(one, pd.DataFrame) and "stratum" in one for one in sources.values()
    ):
        found.notes.append(
            "The sample was drawn evenly from strata, so its figures, intervals and tests are weighted to stand for "
            "the whole. Counts, such as n and the confusion table, are of the sample itself."
        )
    warnings = list(dict.fromkeys(found.warnings))
    log_warnings(warnings)
    tables = {"scale_use": found.scale_use, "confusion": found.confusion, **against}
    notes = list(dict.fromkeys(found.notes))
    about = {"scorers": list(_scorers(found, runs)), "part": found.part, "notes": notes, "warnings": warnings}
    return {**lead, "results": found.results, **tables, **verdicts, **about, "weighted": weighted}


def _scorers(found: Findings, runs: Mapping[str, StoredRun]) -> Iterator[dict[str, Any]]:
    """Each judge, panel and metric that was set against people, under the name that the paired tests give it."""
    for against in dict.fromkeys(scorer.against for scorer in found.scorers):
        own = [scorer for scorer in found.scorers if scorer.against == against]
        for scorer, name in zip(own, scorer_names(own), strict=True):
            rules = runs[scorer.run].manifest.rules if scorer.run in runs else None
            judges = [judge.name for judge in rules.judges] if rules else []
            kind = "metric" if scorer.rater == scorer.about else "judge"
            yield {
                "name": name,
                "kind": "panel" if scorer.rater == findings.PANEL and len(judges) > 1 else kind,
                "run": scorer.run or None,
                "about": scorer.about,
                "rater": scorer.rater,
                "against": against,
                "judges": judges,
                "n": len(scorer.rows),
                "reversed": scorer.sign < 0,
            }


def _groups(source: StoredRun | pd.DataFrame) -> Iterable[tuple[str, str]]:
    if isinstance(source, StoredRun):
        return [(item.id, item.group) for item in source.items()]
    return zip(source["id"], source["group"], strict=True)


def _against_rows(
    found: Findings, sources: Mapping[str, Any], judged: Mapping[str, pd.DataFrame], people: pd.DataFrame
) -> dict[str, Any]:
    """Set each source's row scores against people's ratings, and return the rows that are unmatched or differ most."""
    if people.empty:
        return {"unmatched": {}}
    for theirs, human in people.groupby("metric", sort=False):
        each_person(found, human, about=theirs)
    runs = {name: source for name, source in sources.items() if isinstance(source, StoredRun)}
    lower = {
        name: {m.name.casefold() for m in run.manifest.metrics if m.better == "lower"} for name, run in runs.items()
    }
    unmatched = {}
    differing: list[dict[str, Any]] = []
    for name in sources:
        run = runs.get(name)
        # A metric's scale is its own, whatever its range.
        scales = {m.name: m if run.manifest.rules else None for m in run.manifest.metrics} if run else {}
        with found.about_run(name):
            unmatched[name] = _people(found, judged[name], people, scales, run.manifest.seeds if run else {})
        texts = texts_of(run) if run and len(runs) > 1 else {}
        scorers = [scorer for scorer in found.scorers if scorer.run == name]
        for scorer in scorers:
            ours, theirs = scorer.about.casefold(), scorer.against.casefold()
            # People's ratings rise with quality, unless they have the name of a metric that falls.
            if ours != theirs and (ours in lower.get(name, ())) != any(theirs in own for own in lower.values()):
                scorer.sign = -1
            scorer.rows["text"] = [texts.get(key, "") for key in scorer.rows.index]
        with found.about_run(name):
            raters.length_beside_people(found, scorers, words_of(run) if run else {})
        if found.part != "test":  # whoever reads those rows tunes on them
            differing += differing_rows(scorers, run)
        if (people["system"] == "").all():  # each run has one system, under any name
            for scorer in scorers:
                scorer.rows = scorer.rows.reset_index().assign(system="").set_index(_ITEM)
    for theirs, human in people.groupby("metric", sort=False):
        # People are set beside the judges, so both figures must rest on the same rows.
        scored = {key for scorer in found.scorers if scorer.against == theirs for key in scorer.rows.index}
        scored |= {(one, "") for one, _ in scored}
        if any(kept := [key in scored for key in zip(human["id"], human["system"], strict=True)]):
            people_together(found, human[kept], about=theirs)
    differing.sort(key=lambda row: -row["distance"])
    return {"unmatched": unmatched.get("", unmatched), "differing_rows": differing}


def _ratings(found: Findings, ratings: pd.DataFrame, who: str) -> pd.DataFrame:
    """Report on a file's raters, and return the ratings that can be set against others'."""
    for metric, part in ratings.groupby("metric", sort=False):
        if metric in _PREFERENCES and (part["system"] != "").all():
            raters.preferences(found, part, str(metric))
        elif part["order"].nunique() > 1:
            for rater, count in part["rater"][part["value"].isna()].value_counts().items():
                times = counted(count, "times")
                found.warnings.append(f"{rater} gave no answer {times}, which counts as an outcome of its own.")
            raters.position(found, part.assign(value=part["value"].map(str)), _ITEM, about=metric)
        elif who == "raters":
            inter_rater(found, part, _ITEM, who, about=metric)
    return ratings[~ratings["metric"].isin(_PREFERENCES)].drop_duplicates([*_ITEM, "metric", "rater"])


def _run(found: Findings, run: StoredRun, moved: Mapping[str, str], only_votes: bool) -> pd.DataFrame:
    items, rules = run.items(), run.manifest.rules
    groups = {(item.id, item.system): moved.get(item.id, item.group) for item in items}
    votes = within(findings.votes(run, groups), found.part)
    if (votes["status"] == "skipped").any():
        refusal = (
            f"{run.path} used --early-stop, which asks the last judges only where the first disagree, so agreement "
            "among them would be biased. Run its command again without --early-stop. Only the skipped votes are sent."
        )
        if only_votes:
            raise InputError(refusal)
        found.warnings.append(refusal)
        votes = votes.iloc[:0]
    for metric, part in findings.distinct(votes).groupby("metric", sort=False):
        inter_rater(found, part[part["sample"] == 0], ["question"], "judges", about=metric)
        for judge, own in part.groupby("rater", sort=False) if rules and rules.samples > 1 else ():
            samples = own.assign(rater=own["sample"].astype(str))
            inter_rater(found, samples, ["question"], f"samples of {judge}", about=metric, judge=judge)
    raters.rotations(found, votes)
    if run.manifest.declared.opponents:
        raters.both_orders(found, votes)
    scores = within(regrouped(_scores(found, run, votes), moved), found.part)
    # A row has no rating of its own. Its value there is its share of wins, which serves if there is no other.
    unrated = scores[~scores["metric"].isin([metric.name for metric in run.manifest.metrics if metric.is_rating])]
    scores = scores if unrated.empty else unrated
    words = words_of(run)
    for (name, rater), part in scores.groupby(["metric", "rater"], sort=False):
        if any(words.values()) and not _has_labels(part):
            counts = [words[key] for key in zip(part["id"], part["system"], strict=True)]
            raters.length(found, part.assign(words=counts), about=name, rater=rater)
    return scores


def _scores(found: Findings, run: StoredRun, votes: pd.DataFrame) -> pd.DataFrame:
    """The panel's row scores and, where the run stores them or its votes give them, each judge's own."""
    scores, rules = findings.scores(run, votes), run.manifest.rules
    if rules and len(rules.judges) == 1:  # earlier releases repeated them under --by-judge
        return scores[scores["rater"] == findings.PANEL]
    for judge in [judge for judge in votes["rater"].unique() if judge not in set(scores["rater"])]:
        if alone := found.rescore(run, [judge], set(scores["id"])):
            scores = pd.concat([scores, findings.scores(alone, votes).assign(rater=judge)], ignore_index=True)
        else:
            found.notes.append("The stored votes do not give each judge's own scores. For those, run with --by-judge.")
    return scores


def _people(
    found: Findings, judged: pd.DataFrame, people: pd.DataFrame, scales: dict[str, Metric | None], seeds: Seeds
) -> dict[str, Any]:
    for one, other in ((judged, people), (people, judged)):
        if (one["system"] == "").all() and other["system"].nunique() > 1:
            raise InputError("One side rates several systems, and the other has no 'system' column. Add it.")
    if (people["system"] == "").all() or (judged["system"] == "").all():
        system = "".join(sorted({*people["system"], *judged["system"]}))
        judged, people = judged.assign(system=system), people.assign(system=system)
    for ours, theirs in _pairs(list(judged["metric"].unique()), people, found.level, scales):
        human = people[people["metric"] == theirs]
        for rater, own in judged[judged["metric"] == ours].groupby("rater", sort=False):
            same = _same_scale(own, human, scales.get(ours), declared=ours in scales)
            if _has_labels(own) == _has_labels(human) or same:
                human_agreement(found, own, human, same, seeds=seeds, rater=rater, about=ours, against=theirs)
            else:
                found.warnings.append(
                    f"{rater} and the people cannot be compared: one gives labels, the other numbers."
                )
    ours_, theirs_ = ({*zip(side["id"], side["system"], strict=True)} for side in (judged, people))
    unmatched = {}
    for name, keys, words in (
        ("human_only", theirs_ - ours_, "no judge's"),
        ("judge_only", ours_ - theirs_, "no human"),
    ):
        examples = [" of ".join(filter(None, key)) for key in sorted(keys)[:3]]
        unmatched[name] = {"count": len(keys), "examples": examples}
        if keys:
            found.warnings.append(f"{counted(len(keys), 'items have')} {words} rating, such as: {', '.join(examples)}.")
    return unmatched


def _pairs(
    ours: list[str], people: pd.DataFrame, level: Level | None, scales: dict[str, Metric | None]
) -> Iterator[tuple[str, str]]:
    """Metrics of the same name, and their probabilities; or, with none, each of ours against each of theirs."""
    theirs = list(people["metric"].unique())
    same = [(one, other) for one in ours for other in theirs if one.casefold() == other.casefold()]
    yield from same or [(one, other) for one in ours for other in theirs]
    chances = {
        Metric(metric.probability_of).at(metric.level).name: name
        for name, metric in scales.items()
        if metric and metric.probability_of
    }
    for one, other in same if level != "nominal" else ():  # a probability is no label
        chance = chances.get(one, "")
        if chance in ours and chance not in dict(same) and not _has_labels(people[people["metric"] == other]):
            yield chance, other


def _has_labels(ratings: pd.DataFrame) -> bool:
    return any(isinstance(value, str) for value in ratings["value"].dropna().head(1))


def _same_scale(own: pd.DataFrame, human: pd.DataFrame, metric: Metric | None, declared: bool) -> bool:
    ours, theirs = set(own["value"].dropna()), set(human["value"].dropna())
    if _has_labels(own) or _has_labels(human) or not ours or not theirs:
        return _has_labels(own) == _has_labels(human) or bool(
            {*map(str, ours)} & {str(t).removesuffix(".0") for t in theirs}
        )
    if declared and metric is None:
        return False
    if metric and metric.low is not None and metric.high is not None:
        return bool(metric.low <= min(theirs) and max(theirs) <= metric.high)
    tops = sorted([max(ours), max(theirs)])  # a file declares no scale, so the highest ratings stand for it
    return bool(tops[1] <= 1 or tops[1] < 2 * tops[0])
