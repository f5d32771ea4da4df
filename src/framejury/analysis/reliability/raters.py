"""How raters behave with no truth to go by: their agreement, and their biases for position and length."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from framejury.analysis.reliability.findings import PANEL, Findings, Scorer, Sheet, natural_level, sheet, shown
from framejury.data.ratings import weights_of
from framejury.schemas.errors import InputError
from framejury.stats import agreement
from framejury.stats.agreement import Level
from framejury.stats.correlation import correlations
from framejury.stats.paired import credit
from framejury.stats.pooling import Floats
from framejury.stats.resample import Estimate, average, mean, resample

MAX_POINTS = 50  # distinct numbers that are still treated as categories
MAX_LABELS = 1000
MAX_PAIRED = 12  # raters; Cohen's kappa is computed for every pair


def inter_rater(found: Findings, ratings: pd.DataFrame, keys: list[str], who: str, **about: Any) -> None:
    """`who` names the raters in the plural. `keys` are the columns that identify an item."""
    table = sheet(ratings, keys)
    level = found.level or natural_level(table.values, table.labels)
    points = np.unique(table.values[~np.isnan(table.values)])
    _check(table, level, points)
    categorical = level == "nominal" or len(points) <= MAX_POINTS
    given = (~np.isnan(table.values)).sum(axis=1)
    estimates = _together(table, given, level, categorical, found.seed)
    for metric, estimate in estimates.items():
        each = _one_way_size(given, len(table.raters)) if metric.startswith("icc-1") else len(table.raters)
        items = int((given == each).sum() if metric.startswith("icc") else (given > 1).sum())
        why = _why(metric, table, given, len(points))
        found.add("agreement", metric, estimate, why, n=items, among=who, level=level, **about)
    if "judge" not in about:
        _each_rater(found, ratings, keys, table, categorical, who, about)
    subject = f"the {who} on {about['about']}" if about["about"] else f"the {who}"
    alpha = estimates["krippendorff-alpha"]
    if alpha.value is None:
        found.notes.append(f"Agreement among {subject} is undefined: {_why('', table, given, len(points))}.")
    else:
        found.notes.append(f"Among {subject}, {level} alpha is {shown(alpha)}: {_meaning(alpha)}.")
        found.mind_the_size(table.items["group"][given > 1], f"Agreement among {subject}")


def _together(table: Sheet, given: np.ndarray, level: Level, categorical: bool, seed: int) -> dict[str, Estimate]:
    paired = len(table.raters) <= MAX_PAIRED

    def statistics(values: Floats, w: Floats) -> dict[str, Floats]:
        figures = {"krippendorff-alpha": agreement.krippendorff_alpha(values, w, level)}
        if categorical:
            figures["percent-agreement"] = agreement.percent_agreement(values, w)
            shared = np.where((~np.isnan(values)).sum(axis=1, keepdims=True) > 1, values, np.nan)
            pairs = [(a, b) for a, b in combinations(shared.T, 2) if not np.isnan(a + b).all()] if paired else []
            sizes = [w @ ~np.isnan(a + b) for a, b in pairs]
            for power, name in enumerate(["", "-linear", "-quadratic"][: 1 if level == "nominal" else 3]):
                kappas = [agreement.cohen_kappa(a, b, w, power) for a, b in pairs]
                figures[f"cohen-kappa{name}"] = average(kappas, w, sizes)
            figures |= {"fleiss-kappa": agreement.fleiss_kappa(values, w), "gwet-ac1": agreement.gwet(values, w)}
            if level != "nominal":
                figures["gwet-ac2"] = agreement.gwet(values, w, quadratic=True)
        return figures

    def over(
        rows: np.ndarray, values: Floats, figures: Callable[[Floats, Floats], dict[str, Floats]]
    ) -> dict[str, Estimate]:
        items = table.items[rows]
        return resample(values[rows], items["group"].tolist(), figures, seed, weights=weights_of(items))

    # Of these, only Cohen's kappa asks who gave a rating. Without it, a crowd's empty cells can be dropped.
    values = table.values if paired else np.sort(table.values)[:, : max(given.max(), 1)]
    # An item with one rating counts toward how common each label is, but would upset the weights of the others.
    estimates = over(given >= (2 if "stratum" in table.items else 0), values, statistics)
    if level != "nominal":
        estimates |= over(given == len(table.raters), table.values, agreement.intraclass)
        if (size := _one_way_size(given, len(table.raters))) < len(table.raters):
            one_way = over(given == size, np.sort(table.values)[:, :size], agreement.intraclass)
            estimates |= {name: one_way[name] for name in ("icc-1-1", "icc-1-k")}
    return estimates


def _one_way_size(given: np.ndarray, raters: int) -> int:
    """The k of ICC(1), for which each item may have other raters: the commonest number of ratings, or the largest."""
    return raters - int(np.bincount(raters - given[given > 1], minlength=1).argmax())


def _each_rater(
    found: Findings,
    ratings: pd.DataFrame,
    keys: list[str],
    table: Sheet,
    categorical: bool,
    who: str,
    about: dict[str, Any],
) -> None:
    """Each is resampled over the items that it was asked about, so that the work grows with the ratings."""
    item, rater = ratings.groupby(keys, sort=False).ngroup().to_numpy(), pd.factorize(ratings["rater"])[0]
    values, groups = table.values[item, rater], table.items["group"].to_numpy(dtype=object)[item]
    columns = {"failure-rate": np.isnan(values).astype(float)}
    if table.labels is None:
        columns["mean"] = values
    if categorical and len(table.raters) > 1:
        columns["agreement-with-rest"] = agreement.matched(item, values)
    cells = pd.DataFrame(columns)
    for name, (_, rows) in zip(table.raters, cells.groupby(rater), strict=True):
        own = rows.index.to_numpy()
        used, counts = np.unique(values[own][~np.isnan(values[own])], return_counts=True)
        why = "it shares no item with another rater" if len(used) else "it gave no rating"
        weights = weights_of(ratings.iloc[own]) if "stratum" in ratings else None
        for metric, estimate in means(rows, groups[own], found.seed, weights).items():
            found.add("raters", metric, estimate, why, rater=name, n=int(counts.sum()), among=who, **about)
        if categorical:
            use = dict(zip(map(table.name, used), map(int, counts), strict=True))
            found.scale_use.append({"rater": name, "counts": use, **about})


def _check(table: Sheet, level: Level, points: Floats) -> None:
    if table.labels and level != "nominal":
        raise InputError(f"--level {level} needs numbers, and one rating is '{table.labels[0]}'. Use --level nominal.")
    if level != "interval" and len(points) > (limit := MAX_LABELS if level == "nominal" else MAX_POINTS):
        raise InputError(
            f"The ratings take {len(points):,} values; level {level} allows {limit}. Use --level interval."
        )
    if level == "ratio" and (points < 0).any():
        raise InputError("--level ratio takes no negative ratings. Use --level interval.")


def _why(metric: str, table: Sheet, given: np.ndarray, points: int) -> str:
    if len(table.raters) < 2:
        return "there is only one rater"
    if not (given > 1).any():
        return "no item has two ratings"
    if points > 1 and metric.startswith("icc"):
        return "it needs two or more items that every rater rated, and whose mean ratings differ enough"
    if metric.startswith("cohen") and len(table.raters) > MAX_PAIRED:
        return f"it is computed for up to {MAX_PAIRED} raters"
    return "the ratings do not vary"


def _meaning(alpha: Estimate) -> str:
    """Krippendorff's own thresholds, applied to the whole interval."""
    low, high = alpha.ci_low, alpha.ci_high
    if low is not None and low >= 0.8:
        return "reliable"
    if low is not None and low >= 0.667:
        return "enough for tentative conclusions"
    if high is not None and high < 0.667:
        return "under the 0.667 that is usually asked for, so the score depends on who gives it"
    return "the sample cannot tell whether it reaches the 0.667 that is usually asked for"


# What should not move a judge: the position of an option, and the length of a text. And people's preferences.

_LEANS = {"first": 0.5, "tie": 0.0, "second": -0.5}  # toward the text that is shown first
_FLAT = "the scores or the lengths do not vary"
PEOPLE = "people"  # as a rater: their mean rating


def means(table: pd.DataFrame, groups: Iterable[str], seed: int, weights: Floats | None = None) -> dict[Any, Estimate]:
    """Each column's mean, with its interval. A column is named as `resample` names a statistic."""

    def statistics(distinct: Floats, w: Floats) -> dict[Any, Floats]:
        return {name: mean(column, w) for name, column in zip(table.columns, distinct.T, strict=True)}

    return resample(table.to_numpy(dtype=float), list(groups), statistics, seed, weights=weights)


def position(found: Findings, ratings: pd.DataFrame, keys: list[str], **about: Any) -> None:
    """Each item was asked in several orders, and `value` is the choice, mapped back.

    `first`, where there is such a column, is 1 for choosing the first option, less the chance of that.
    """
    for rater, own in ratings.groupby("rater", sort=False):
        table = sheet(own.assign(rater=own["order"]), keys)
        asked = own.groupby(keys, sort=False).size().to_numpy()
        whole = ((~np.isnan(table.values)).sum(axis=1) == asked) & (asked > 1)
        same = np.fmin.reduce(table.values, axis=1) == np.fmax.reduce(table.values, axis=1)
        figures = pd.DataFrame({"order-agreement": np.where(whole, same, np.nan)})
        if "first" in own:
            figures["first-option-bias"] = own.groupby(keys, sort=False)["first"].mean().where(whole).to_numpy()
        estimates = means(figures, table.items["group"], found.seed)
        why = "no item has a vote in every order"
        for metric, estimate in estimates.items():
            found.add("position", metric, estimate, why, rater=rater, n=int(whole.sum()), **about)
        if (steady := estimates["order-agreement"]).value is not None:
            found.notes.append(f"{rater} makes the same choice in every order for {shown(steady)} of the items.")


def rotations(found: Findings, votes: pd.DataFrame) -> None:
    """Position, from the votes on choices whose options were rotated."""
    for step, table in votes[votes["options"] > 1].groupby("metric", sort=False):
        places = table["value"].map(lambda letter: ord(letter) - ord("A") if letter else np.nan)
        options = table["options"].astype(int)
        first = ((places == 0) - 1 / options).where(places < options)  # "none of these" has no position
        position(found, table.assign(value=table["choice"], first=first), ["question", "sample"], about=step)


def both_orders(found: Findings, votes: pd.DataFrame) -> None:
    """Position, from votes of `first`, `second` or `tie` on the first text's row, with the second's as `opponent`."""
    rows = []
    for vote in votes.dropna(subset="opponent").to_dict("records"):
        pair = vote["system"], str(vote["opponent"])
        lean, swapped = _LEANS.get(vote["value"], np.nan), pair[0] > pair[1]
        order = {"pair": repr(sorted(pair)), "order": swapped, "first": lean, "value": -lean if swapped else lean}
        rows.append(vote | order)
    for step, part in pd.DataFrame(rows).groupby("metric", sort=False) if rows else ():
        position(found, part, ["id", "pair", "sample"], about=step)


def length(found: Findings, scores: pd.DataFrame, **about: Any) -> None:
    """`scores` has `value` and `words`."""
    rho = _with_length(found, scores, "length-spearman", **about)
    if rho.ci_low is not None and rho.ci_high is not None and (rho.ci_low > 0.2 or rho.ci_high < -0.2):
        judge = "" if about["rater"] in (PANEL, about["about"]) else f" with {about['rater']}"
        found.notes.append(
            f"Longer texts score {'higher' if rho.ci_low > 0 else 'lower'} on {about['about']}{judge} (Spearman "
            f"{shown(rho)}). That is a bias only if people do not agree."
        )


def length_beside_people(found: Findings, scorers: list[Scorer], words: Mapping[tuple[str, str], int]) -> None:
    """On the rated rows, how each scorer and the people follow length, and the gap. `words` is by the rows' index."""
    people: dict[str, list[pd.DataFrame]] = {}
    for scorer in (scorer for scorer in scorers if scorer.numbers and any(words.values())):
        rows = scorer.rows.assign(words=[words.get(key, np.nan) for key in scorer.rows.index]).dropna(subset="words")
        people.setdefault(scorer.against, []).append(rows)
        about = {"about": scorer.about, "rater": scorer.rater, "against": scorer.against}
        rows = rows.assign(value=scorer.sign * rows["number"])
        _with_length(found, rows, "rated-length-spearman", **about)
        _length_gap(found, rows, about)
    for against, tables in people.items():
        rows = pd.concat(tables).rename(columns={"mean": "value"})
        about = {"about": against, "rater": PEOPLE, "against": against}
        _with_length(found, rows[~rows.index.duplicated()], "rated-length-spearman", **about)


def _with_length(found: Findings, scores: pd.DataFrame, metric: str, **about: Any) -> Estimate:
    def statistics(distinct: Floats, w: Floats) -> dict[str, Floats]:
        return correlations(distinct[:, 0], distinct[:, 1], w)

    scores = scores.dropna(subset=["value", "words"])
    pairs = scores[["value", "words"]].to_numpy(dtype=float)
    weights = scores["weight"].to_numpy() if "weight" in scores else None
    rho = resample(pairs, scores["group"].tolist(), statistics, found.seed, sides=[*pairs.T], weights=weights)[
        "spearman"
    ]
    found.add("length", metric, rho, _FLAT, n=len(pairs), **about)
    return rho


def _length_gap(found: Findings, rows: pd.DataFrame, about: dict[str, str]) -> None:
    def statistics(distinct: Floats, w: Floats) -> dict[str, Floats]:
        judge, people = (correlations(side, distinct[:, 2], w)["spearman"] for side in distinct.T[:2])
        return {"judge": judge, "people": people, "gap": judge - people}

    values = rows[["value", "mean", "words"]].to_numpy(dtype=float)
    rho = resample(values, rows["group"].tolist(), statistics, found.seed, weights=rows["weight"].to_numpy())
    sides = {"judge_value": rho["judge"].value, "people_value": rho["people"].value}
    found.add("length", "length-gap", rho["gap"], _FLAT, n=len(rows), **about, **sides)


def preferences(found: Findings, ratings: pd.DataFrame, metric: str) -> None:
    """A `rank` (1 is best) gives best and worst rates. A `pick` (best, second or other) gives top-1 and top-2 rates."""
    ratings = ratings.dropna(subset="value")
    if metric == "rank":
        if words := [value for value in ratings["value"] if isinstance(value, str)]:
            raise InputError(f"A 'rank' is a number, with 1 for the best, and one is '{words[0]}'. Correct it.")
        table = ratings.pivot(index=["group", "id", "rater"], columns="system", values="value").dropna().astype(float)
        ranks = table.to_numpy()
        rates = {"best-rate": credit(-ranks), "worst-rate": credit(ranks)} if len(ranks) else {}
    else:
        table = ratings.pivot(index=["group", "id", "rater"], columns="system", values="value")
        rates = {
            name: table.isin(picks).astype(float).where(table.notna()).to_numpy()
            for name, picks in {"top-1-rate": ["best"], "top-2-rate": ["best", "second"]}.items()
        }
        undecided = table.isin(["not-best"]).any(axis="columns").to_numpy()  # no second best was chosen yet
        rates["top-2-rate"] = np.where(undecided[:, None], np.nan, rates["top-2-rate"])
    pages = table.index.to_frame(index=False).merge(ratings.drop_duplicates(["group", "id", "rater"]), how="left")
    for name, shares in rates.items():
        columns = pd.DataFrame(shares, columns=[(name, system) for system in table.columns])
        n = int(columns.notna().any(axis="columns").sum())
        for (_, system), estimate in means(columns, pages["group"], found.seed, weights_of(pages)).items():
            found.add("preferences", name, estimate, "it was never shown", system=system, about=metric, n=n)
