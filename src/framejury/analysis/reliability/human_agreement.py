"""How well a judge, or a metric, follows people."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from framejury.analysis.differences import written
from framejury.analysis.questions import LIKERT, PICK, Row, by_role, page_hash
from framejury.analysis.reliability.findings import Findings, Scorer, Sheet, natural_level, sheet, shown
from framejury.data.fields import label
from framejury.data.rating_columns import STRATA, cell_text
from framejury.data.ratings import read_cells, weights_of
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Seeds, system_of
from framejury.stats import agreement, correlation, intervals
from framejury.stats.agreement import Level
from framejury.stats.correlation import beside_people, consensus, follows_the_rest, leave_one_out, rated_few
from framejury.stats.pooling import Floats, mean_of_ratios
from framejury.stats.resample import Estimate, effective, mean, resample

# What a ratings file knows of the rows that it rates: their groups, and the texts that people saw.


class RatedRows:
    """`human` is a path, a DataFrame, a `Mapped`, or None for no ratings."""

    def __init__(self, human: Any) -> None:
        self._groups: dict[str, str] = {}
        self._shown: defaultdict[Row, set[str]] = defaultdict(set)
        cells = pd.DataFrame() if human is None else read_cells(human, [])[1]
        self.weighted = "stratum_share" in cells
        cells = cells.reindex(columns=["id", "system", "group", "shown"])
        for one, system, group, page in cells.dropna(how="all", subset=["group", "shown"]).map(cell_text).to_numpy():
            if one and group:
                self._groups[label("id", one)] = label("group", group)
            if page.startswith("s"):
                self._shown[one, system].add(page)

    def groups_for(self, own: Mapping[str, str]) -> dict[str, str]:
        """The ratings' groups, by id, if they are to replace `own`. Splitting a video would narrow the intervals."""
        theirs = {one: group for one, group in self._groups.items() if one in own}
        if all(one == group for one, group in own.items()):
            return {one: group for one, group in theirs.items() if one != group}
        return theirs if len(set(theirs.values())) < len({own[one] for one in theirs}) else {}

    def check_texts(self, runs: Mapping[str, StoredRun]) -> None:
        """Refuse a run that may have other texts than `rate` showed. Any run that remakes a page confirms its texts."""
        if not self._shown:
            return
        texts = {name: texts_of(run) for name, run in runs.items()}
        seen = {(row, texts[name][row]) for name, run in runs.items() for row in self._confirmed(run)}
        for name in runs:
            rated = [row for row in self._shown if row in texts[name]]
            if doubted := [row for row in rated if (row, texts[name][row]) not in seen]:
                raise InputError(
                    f"People may have rated other texts than those of {name or 'this run'}. For {len(doubted):,} of "
                    f"{len(rated):,} rated rows, such as id '{doubted[0][0]}', they saw other texts, references, media "
                    "or systems. Also give the run that was rated. If the texts are the same, add --column skip=shown."
                )

    def _confirmed(self, run: StoredRun) -> Iterator[Row]:
        """The rated rows whose page can be made again from the run."""
        by_id: defaultdict[str, list[Item]] = defaultdict(list)
        for item in run.items():
            by_id[item.id].append(item)
        prompts = run.prompts().values()
        for one, items in by_id.items():
            if not (rated := [item for item in items if (one, item.system) in self._shown]):
                continue
            pages = [[by_role(item, run.manifest.declared.candidate) for item in own] for own in (items, rated)]
            hashes = {page_hash(form, page) for form in (LIKERT, PICK) for page in pages}
            for item in rated:
                for prompt in prompts:
                    with suppress(InputError):  # the row lacks one of its inputs
                        hashes.add(page_hash(prompt, [item]))
                if self._shown[one, item.system] <= hashes:
                    yield one, item.system


def texts_of(run: StoredRun) -> dict[Row, str]:
    """What the system wrote, for each row."""
    fields = run.manifest.declared.candidate
    return {(item.id, item.system): " ".join(" ".join(written(item, fields)).split()) for item in run.items()}


def words_of(run: StoredRun) -> dict[Row, int]:
    return {row: len(text.split()) for row, text in texts_of(run).items()}


# How well a judge, or a metric, follows people.

_ONE_VALUE = "one side's ratings do not vary"
_ONE_PERSON = "no item was rated by two people"
_MARGIN = 0.05  # a judge equals a person if the whole interval of their gap is this near to 0


def human_agreement(
    found: Findings,
    judged: pd.DataFrame,
    human: pd.DataFrame,
    same_scale: bool,
    level: Level | None = None,
    seeds: Seeds | None = None,
    **about: Any,
) -> None:
    """`judged` holds one judge's ratings. RMSE and equality mean something only if the two are on the `same_scale`.

    `level` is that of a declared answer scale. Between systems, the `seeds` of one count once.
    """
    human = human.dropna(subset="value")
    lacking = judged.loc[judged["value"].isna(), ["id", "system"]]
    # A panel that ties on the hard items looks too good, so their number goes with each figure.
    no_verdict = len(lacking.merge(human[["id", "system"]].drop_duplicates()))
    judged = judged.dropna(subset="value")
    if any(isinstance(side["value"].iloc[0], str) for side in (judged, human) if len(side)):
        judged, human = (side.assign(value=side["value"].map(_label)) for side in (judged, human))
    if "stratum" in human:
        judged = judged.drop(columns=STRATA, errors="ignore")
    # The judge goes first, under a name that no person can have, so that its groups are the ones kept.
    table = sheet(pd.concat([judged.assign(rater=""), human]), ["id", "system"])
    scored = ~np.isnan(table.values[:, 0]) if len(judged) else np.zeros(len(table.values), bool)
    given = (~np.isnan(table.values[:, 1:])).sum(axis=1)
    # Figures of people against people rest on the items with two ratings, whose strata may be in other proportions.
    for column, least in (("weight", 1), ("shared_weight", 2)):
        table.items[column] = 1.0
        table.items.loc[given >= least, column] = weights_of(table.items[given >= least])
    rated = scored & (given > 0)
    values, items = table.values[rated], table.items[rated]
    if not len(values):
        metric = "accuracy" if table.labels else "pearson"
        found.add("human", metric, Estimate(None), "no item was rated by both", n=0, no_verdict=no_verdict, **about)
        return
    labels = same_scale and (found.level or level or natural_level(values, table.labels)) == "nominal"
    shared = ~np.isnan(values[:, 1:]) & ((~np.isnan(values[:, 1:])).sum(axis=1, keepdims=True) > 1)
    tested = list((shared.sum(axis=0) >= correlation.ALT_TEST_ITEMS) & same_scale)
    systems, few = pd.factorize(items["system"].replace(system_of(seeds or {})))[0], rated_few(values[:, 1:])

    def statistics(distinct: Floats, w: Floats) -> dict[str, Floats]:
        judge, crowd, (system, weight, shared_weight) = distinct[:, 0], distinct[:, 1:-3], distinct[:, -3:].T
        figures: dict[str, Floats] = {}
        if table.labels is None:
            means = consensus(crowd, labels=False)
            figures |= correlation.correlations(judge, means, w)
            figures["kendall-c"] = correlation.kendall_c(judge, crowd, w)
            if systems.any():
                figures |= {f"system-{n}": x for n, x in correlation.between_systems(judge, means, system, w).items()}
        if labels:
            majority = consensus(crowd, labels=True)
            figures["accuracy"] = mean(np.where(np.isnan(majority), np.nan, judge == majority), w)
            figures["balanced-accuracy"] = agreement.balanced_accuracy(judge, majority, w)
        w = w * (shared_weight / weight)
        ours, _, gap = beside_people(judge, crowd, w, labels or bool(table.labels), few)
        figures |= {"rest-agreement" if labels or table.labels else "rest-pearson": ours, "rest-gap": gap}
        rate, advantage = correlation.alt_test(judge, crowd, w, labels, found.epsilon, tested, shared_weight)
        return figures | {"alt-test-winning-rate": rate, "alt-test-advantage": advantage}

    majority = consensus(values[:, 1:], labels=True) if labels else np.empty(0)
    sides = [values[:, 0], values[:, 1:], *([(values[:, 0] == majority).astype(float)] if labels else [])]
    columns = np.column_stack([values, systems, weights := items["weight"].to_numpy(), items["shared_weight"]])
    estimates = resample(columns, items["group"].tolist(), statistics, found.seed, sides=sides, weights=weights)
    unshared = f"no person shares {correlation.ALT_TEST_ITEMS} items with another"
    alt = unshared if same_scale else "the scales differ"
    reasons = {"system": "it takes three systems whose means differ", "alt": alt, "balanced": "there is one class"}
    reasons["rest"] = _ONE_VALUE if shared.any() else _ONE_PERSON
    if labels and estimates["balanced-accuracy"].value is not None:
        estimates["balanced-accuracy"] = _balanced(estimates["balanced-accuracy"], values[:, 0], majority, items)
    sizes = dict.fromkeys(["accuracy", "balanced"], (~np.isnan(majority)).sum())
    sizes |= {"rest": shared.any(axis=1).sum(), "alt": shared[:, tested].any(axis=1).sum()}
    sizes |= {"kendall-c": (~np.isnan(values[:, 1:])).sum(), "system": systems.max() + 1}
    for metric, estimate in estimates.items():
        why = reasons.get(metric.partition("-")[0], _ONE_VALUE)
        size = sizes.get(metric if metric in sizes else metric.partition("-")[0], len(values))
        found.add("human", metric, estimate, why, n=int(size), no_verdict=no_verdict, **about)
    if labels:
        pairs = Counter(zip(majority, values[:, 0], strict=True))
        cells = {(table.name(truth), table.name(said)): n for (truth, said), n in pairs.items() if truth == truth}
        found.confusion += [{**about, "people": a, "judge": b, "count": n} for (a, b), n in sorted(cells.items())]
    found.scorers.append(_scorer(table._replace(values=values, items=items), labels, same_scale, about))
    if table.labels is None:
        _correct(found, table.values[scored], table.items[scored], same_scale, about)
    _explain(found, estimates, no_verdict, about)
    found.mind_the_size(items["group"], "The comparison with people")


def _scorer(table: Sheet, labels: bool, same_scale: bool, about: dict[str, Any]) -> Scorer:
    """What the paired tests need. The judge is the table's first column."""
    judge, crowd = table.values[:, 0], table.values[:, 1:]
    rows = table.items.assign(number=judge, mean=consensus(crowd, labels=False), text="")
    for column, values in (("label", judge), ("majority", consensus(crowd, labels=True) if labels else judge)):
        rows[column] = [table.name(value) if labels and not np.isnan(value) else None for value in values]
    rows = rows.set_index(["id", "system"])
    return Scorer(rows=rows, numbers=table.labels is None, labels=labels, same_scale=same_scale, **about)


def each_person(found: Findings, human: pd.DataFrame, level: Level | None = None, **about: Any) -> None:
    """Each person against the remaining people: the standard that a judge is held to."""
    table = sheet(human, ["id", "system"])
    labels = (found.level or level or natural_level(table.values, table.labels)) == "nominal"
    metric = "rest-agreement" if labels else "rest-pearson"

    def statistics(crowd: Floats, w: Floats) -> dict[tuple[str, str], Floats]:
        turns = leave_one_out(np.zeros(len(crowd)), crowd, w)
        figures = [follows_the_rest(own, weights, labels) for _, own, weights in turns]
        return {(metric, rater): figure for rater, figure in zip(table.raters, figures, strict=True)}

    if len(table.raters) > 1:
        weights, shared = np.ones(len(table.values)), (~np.isnan(table.values)).sum(axis=1) > 1
        weights[shared], groups = weights_of(table.items[shared]), table.items["group"].tolist()
        estimates = resample(table.values, groups, statistics, found.seed, sides=[table.values], weights=weights)
        for (_, rater), estimate in estimates.items():
            found.add("people", metric, estimate, "too few varied items are shared", rater=rater, **about)


def people_together(found: Findings, human: pd.DataFrame, level: Level | None = None, **about: Any) -> None:
    """The mean of `each_person`'s figures, which is made as a judge's `rest-agreement` or `rest-pearson` is."""
    table = sheet(human, ["id", "system"])
    shared, few = (~np.isnan(table.values)).sum(axis=1) > 1, rated_few(table.values)
    kinds = {} if table.labels else {"people-pearson": False}
    if table.labels or (found.level or level or natural_level(table.values, table.labels)) == "nominal":
        kinds["people-agreement"] = True

    def statistics(crowd: Floats, w: Floats) -> dict[str, Floats]:
        return {name: beside_people(np.zeros(len(crowd)), crowd, w, labels, few)[1] for name, labels in kinds.items()}

    if shared.any():
        values, groups = table.values[shared], table.items["group"][shared].tolist()
        weights = weights_of(table.items[shared])
        estimates = resample(values, groups, statistics, found.seed, sides=[values], weights=weights)
        for metric, estimate in estimates.items():
            found.add("people", metric, estimate, _ONE_VALUE, n=int(shared.sum()), **about)
    elif level:
        found.notes.append("No question was rated by two people, so people's agreement with each other is unknown.")


def _balanced(estimate: Estimate, judge: Floats, majority: Floats, items: pd.DataFrame) -> Estimate:
    """Balanced accuracy, widened by each class's own recall."""
    classes = [majority == label for label in np.unique(majority[~np.isnan(majority)])]
    counts = np.column_stack([part for rows in classes for part in (rows & (judge == majority), rows)])
    if estimate.ci_low is None and items["group"].nunique() > 1:
        estimate = Estimate(estimate.value, estimate.value, estimate.value)  # every resample gave this figure
    sums = intervals.group_sums(counts * items[["weight"]].to_numpy(), items["group"].tolist())
    return Estimate(*intervals.widened(estimate, sums, mean_of_ratios, intervals.SHARE))


def _correct(found: Findings, values: Floats, items: pd.DataFrame, same_scale: bool, about: dict[str, Any]) -> None:
    """Where people rated only some of a system's rows, estimate what they would have given to all."""
    pairs = np.column_stack([values[:, 0], consensus(values[:, 1:], labels=False)])

    def statistics(distinct: Floats, w: Floats) -> dict[str, Floats]:
        judge, truth = distinct.T
        return {"corrected-mean": correlation.corrected_mean(judge, truth, w, same_scale), "human-mean": mean(truth, w)}

    # People's scale is not declared, so the ratings stand for it; those of 0 to 1 need not reach both ends.
    seen = values if same_scale else values[:, 1:]
    bounds = float(np.nanmin(seen)), float(np.nanmax(seen))
    if bounds[0] >= 0 and bounds[1] <= 1:
        bounds = intervals.SHARE
    for system in items["system"].unique():
        own = (items["system"] == system).to_numpy()
        labelled, groups = ~np.isnan(pairs[own, 1]), items["group"][own]
        if labelled.any() and not labelled.all():
            table, names, w = pairs[own], groups.tolist(), None
            if np.ptp(weights := items["weight"].to_numpy()[own][labelled]):
                # The rows left over from an uneven sample are uneven too, so the judge's mean is taken over all rows.
                table = np.vstack([table[labelled], table * [1, np.nan]])
                names, w = [*groups[labelled], *names], np.append(weights / weights.mean(), np.ones(len(names)))
            informative = effective(groups[labelled].nunique(), weights)
            estimates = resample(table, names, statistics, found.seed, informative, weights=w)
            rated = pd.DataFrame(pairs[own][labelled]).groupby(groups[labelled].to_numpy()).mean().to_numpy()
            for metric, estimate in estimates.items():
                if len(rated) > 1:
                    leans = same_scale and metric == "corrected-mean"
                    estimate = correlation.widened_correction(estimate, rated[:, 0], rated[:, 1], bounds, leans)
                found.add("corrected", metric, estimate, "", **about, system=system or None, n=int(labelled.sum()))
            found.mind_the_size(groups[labelled], f"The corrected mean of '{system}'")
            found.notes.append(
                "A corrected mean is on the people's scale. It is valid only if they rated a random subset."
            )


def _explain(found: Findings, estimates: dict[str, Estimate], no_verdict: int, about: dict[str, Any]) -> None:
    name = " on ".join(dict.fromkeys(filter(None, [about["rater"], about["about"]])))
    theirs = "" if about["against"] in ("", about["about"]) else f" on {about['against']}"
    metric = "accuracy" if "accuracy" in estimates else "pearson"
    if metric in estimates and estimates[metric].value is not None:
        note = f"{name} follows people{theirs} with {metric} {shown(estimates[metric])}"
        if no_verdict:
            note += f" (leaving out {no_verdict:,} on which it has no verdict)"
        gap, rate = estimates["rest-gap"], estimates["alt-test-winning-rate"].value
        if gap.ci_low is not None and gap.ci_high is not None:
            note += _beside_each_other(gap.ci_low, gap.ci_high)
        if rate is not None:
            outcome = "passes" if rate >= 0.5 else "fails"
            note += f"; it {outcome} the alternative annotator test at epsilon {found.epsilon:g}"
        found.notes.append(note + ".")


def _beside_each_other(low: float, high: float) -> str:
    """What the interval of `rest-gap` shows. That it holds 0 is no evidence of equality."""
    if high < 0 or low > 0:
        return f", {'less well' if high < 0 else 'better'} than they follow each other"
    if max(-low, high) <= _MARGIN:
        return f", as well as they follow each other, to within {_MARGIN}"
    return f"; the sample cannot tell whether that is as well as they follow each other (gap {low:.2f} to {high:.2f})"


def _label(value: Any) -> str:
    """Beside labels, a yes/no that was read as 1 or 0 is a label again."""
    return value if isinstance(value, str) else f"{value:g}"
