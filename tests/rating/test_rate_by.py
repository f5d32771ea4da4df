"""`rate --by`: an even draw from strata, and figures that still stand for the whole."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import framejury
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.study import prepare
from framejury.schemas.errors import InputError
from framejury.stats import correlation
from support.commands import read_rows, write_rows
from support.manual_stand_ins import answer
from support.ratings import one

SIZES = {"common": 90, "rare": 10}


def rows_file():
    kinds = [kind for kind, size in SIZES.items() for _ in range(size)]
    rows = [{"id": n, "candidate": f"text {n}", "reference": "text", "kind": kind} for n, kind in enumerate(kinds)]
    return str(write_rows("rows.jsonl", rows))


def rate(study, out, pages=None):
    """Ann gives 5 to each common row and 1 to each rare one, so her mean over all rows is 4.6."""
    with RatingsFile(Path(out), study) as ratings_file:
        for page in study.pages[:pages]:
            grade = 5 if int(page.items[0].id) < SIZES["common"] else 1
            ratings_file.save("Ann", page, {(page.items[0].system, "coherence"): grade})
    return one(framejury.reliability(out), "mean")["value"]


@pytest.mark.parametrize("out", ["r.csv", "r.jsonl"])
def test_the_draw_is_even_and_the_mean_is_the_wholes_when_partly_rated_or_extended(out):
    small, large = (prepare([rows_file()], None, sample, 0, by="kind") for sample in (12, 40))
    assert Counter(page.drawn["stratum"] for page in small.pages) == {"kind=common": 6, "kind=rare": 6}
    assert Counter(page.drawn["stratum"] for page in large.pages) == {"kind=common": 30, "kind=rare": 10}
    assert [rate(small, out, 7), rate(small, out), rate(large, out, 9), rate(large, out)] == pytest.approx([4.6] * 4)
    with pytest.raises(InputError, match="drawn with --by kind"):
        rate(prepare([rows_file()], None, None, 0), out)


def test_a_draw_that_cannot_be_made_is_refused():
    with pytest.raises(InputError, match="--by knid: the rows have no such column"):
        prepare([rows_file()], None, 5, 0, by="knid")
    with pytest.raises(InputError, match="has 2 values, and each needs a rating"):
        prepare([rows_file()], None, 1, 0, by="kind")


def test_a_runs_questions_are_drawn_by_system_and_weighted(judge, server):
    texts = {"long": " ".join(f"Cat {n} sleeps." for n in range(9)), "short": "A dog barks."}
    rows = [{"id": n, "system": s, "candidate": texts[s], "reference": "Pets."} for n in range(4) for s in texts]
    server.judge = lambda seen: True
    judge("support", write_rows("rows.jsonl", rows), out="run")
    study = prepare(["run"], None, 6, 0, by="system")
    assert Counter(page.items[0].system for page in study.pages) == {"long": 3, "short": 3}
    with RatingsFile(Path("r.csv"), study) as ratings_file:
        for page in study.pages:
            system = page.items[0].system
            ratings_file.save("Ann", page, {(system, study.form.name): system == "long"})
    assert one(framejury.reliability("run", human="r.csv"), "accuracy", rater="panel")["value"] == pytest.approx(0.9)
    with pytest.raises(InputError, match="only if its command has --breakdown kind"):
        prepare(["run"], None, 6, 0, by="kind")


def test_a_run_is_drawn_by_its_breakdown_column_and_ranks_are_weighted():
    rows = [row | {"system": system} for row in read_rows(rows_file()) for system in "ab"]
    framejury.score(write_rows("two.jsonl", rows), metrics=["rouge-l"], breakdown="kind", out="run")
    study = prepare(["run"], None, 8, 0, by="kind")
    with RatingsFile(Path("r.csv"), study) as ratings_file:
        for page in study.pages:
            rare = page.drawn["stratum"] == "kind=rare"
            ratings_file.save("Ann", page, {("a", "rank"): 1 + rare, ("b", "rank"): 2 - rare})
    assert one(framejury.reliability("r.csv"), "best-rate", system="a")["value"] == pytest.approx(0.9)


def test_questions_are_drawn_by_their_category_tag(judge, server):
    server.judge = answer
    kinds = ["colour"] * 4 + ["count"]
    row = {
        "candidate": "A dog.",
        "questions": [f"Q{n}?" for n in range(5)],
        "answers": list("ABABA"),
        "categories": kinds,
    }
    judge("quiz", [row | {"id": n, "choices": [["x", "y"]] * 5} for n in range(3)], out="run")
    drawn = Counter(tuple(page.drawn.values()) for page in prepare(["run"], None, 4, 0, by="category").pages)
    assert drawn == {("category=colour", 0.8): 2, ("category=count", 0.2): 2}


def long(values, names, rare=None):
    """Ratings with an item to each row of `values`. The `rare` items stand for a tenth of the whole."""
    table = pd.DataFrame(values, columns=list(names)).rename_axis("id").reset_index()
    if rare is not None:
        table = table.assign(stratum=np.where(rare, "rare", "common"), stratum_share=np.where(rare, 0.1, 0.9))
    return table.melt([column for column in table if column not in list(names)], var_name="rater").dropna()


def test_labels_are_weighted_as_scikit_learn_weights_them():
    random, rare = np.random.default_rng(0), np.arange(70) >= 40
    truth = random.integers(2, size=70)
    a, b, bo = (truth ^ (random.random(70) < np.where(rare, 0.6, p)) for p in (0.1, 0.2, 0.1))
    w = np.where(rare, 0.1 / 30, 0.9 / 40)
    found = framejury.reliability(long(np.c_[a, b], "ab"), human=long(truth, ["Ann"], rare), margin=0.1)
    ours, theirs = (metrics.balanced_accuracy_score(truth, said, sample_weight=w) for said in (a, b))
    assert one(found, "accuracy", rater="a")["value"] == pytest.approx(np.average(truth == a, weights=w))
    assert one(found, "balanced-accuracy", rater="a")["value"] == pytest.approx(ours)
    assert one(found, "balanced-accuracy-difference")["value"] == pytest.approx(theirs - ours)
    assert [c["value"] for c in found.to_dict()["cheapest"][0]["candidates"]] == pytest.approx([ours, theirs])
    people = framejury.reliability(long(np.c_[truth, bo], ["Ann", "Bo"], rare))
    assert one(people, "cohen-kappa")["value"] == pytest.approx(metrics.cohen_kappa_score(truth, bo, sample_weight=w))


def test_numbers_are_weighted_as_if_each_common_item_were_there_nine_times():
    random, rare = np.random.default_rng(1), np.arange(80) >= 40
    values = (random.normal(size=(80, 1)) + random.normal(size=(80, 4)) * np.where(rare, 3, 0.5)[:, None]).round(2)
    whole = values.repeat(np.where(rare, 1, 9), axis=0)
    found = framejury.reliability(long(values[:, :2], "ab"), human=long(values[:, 2:], "PQ", rare))
    for name, peer in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        a, b = (peer(side, whole[:, 2:].mean(axis=1).round(9))[0] for side in whole.T[:2])
        assert one(found, name, rater="a")["value"] == pytest.approx(a)
        assert name == "spearman" or one(found, f"{name}-difference")["value"] == pytest.approx(b - a)
    assert one(found, "people-pearson")["value"] == pytest.approx(stats.pearsonr(whole[:, 2], whole[:, 3])[0])
    weighted, plain = (framejury.reliability(table) for table in (long(values, "abPQ", rare), long(whole, "abPQ")))
    for name in ("krippendorff-alpha", "icc-2-1"):  # their corrections for a small sample differ
        assert one(weighted, name)["value"] == pytest.approx(one(plain, name)["value"], abs=0.005)


def test_people_are_set_against_each_other_with_the_weights_of_the_items_that_they_share():
    rare = np.arange(60) < 10
    ann = np.arange(60) % 2
    bo = np.where(np.arange(60) < 20, ann ^ rare, np.nan)  # he rated the first sample, and differs on the rare items
    human = long(np.c_[ann, bo], ["Ann", "Bo"], rare)
    assert one(framejury.reliability(human), "percent-agreement")["value"] == pytest.approx(0.9)
    found = framejury.reliability(long(ann, "j"), human=human)
    assert one(found, "people-agreement")["value"] == pytest.approx(0.9)
    assert one(found, "rest-agreement", rater="j")["value"] == pytest.approx((0.9 + 1) / 2)


def test_estimates_are_unbiased_and_intervals_cover_where_the_plain_mean_is_far_off():
    random, rare = np.random.default_rng(2), np.arange(1000) >= 900
    truth = (random.random(1000) < np.where(rare, 0.1, 0.8)).astype(int)
    said = truth ^ (random.random(1000) < np.where(rare, 0.6, 0.15))
    goals, judged, found, plain = (
        {"accuracy": (said == truth).mean(), "corrected-mean": truth.mean()},
        long(said, "j"),
        [],
        [],
    )
    for _ in range(20):
        drawn = np.append(random.choice(900, 40, replace=False), 900 + random.choice(100, 40, replace=False))
        outcome = framejury.reliability(judged, human=long(truth, ["Ann"], rare).iloc[drawn])
        found += [one(outcome, name) for name in goals]
        plain.append((said == truth)[drawn].mean())
    assert np.mean(plain) < goals["accuracy"] - 0.15
    for name, own in pd.DataFrame(found).groupby("metric"):
        assert own["value"].mean() == pytest.approx(goals[name], abs=3 * own["value"].sem())
        assert ((own["ci_low"] < goals[name]) & (goals[name] < own["ci_high"])).mean() >= 0.85


def test_the_alternative_annotator_test_counts_uneven_weights_as_fewer_items():
    """The judge always ties, but for two heavy items. They are 0.1 of the weight, and leave that uncertain."""
    people, judge = np.zeros((100, 2)), (np.arange(100) < 2).astype(float)
    each = np.where(judge > 0, 5, 90 / 98)
    assert correlation.alt_test(judge, people, each[None], True, 0.2, [True] * 2)[0] == 1  # as if they were counts
    assert correlation.alt_test(judge, people, each[None], True, 0.2, [True] * 2, each)[0] == 0


def test_a_stratum_with_no_rating_is_told_and_joined_studies_are_refused():
    ratings = long(np.arange(6) % 3, ["Ann"], np.arange(6) > 3)
    assert "leave out 10.0% of the whole" in " ".join(framejury.reliability(ratings[:4]).to_dict()["warnings"])
    with pytest.raises(InputError, match="drawn in different ways"):
        framejury.reliability(pd.concat([ratings, long(np.arange(6), ["Bo"])]))


def test_a_pilot_is_weighted_for_power_and_refused_for_robustness():
    gaps, rare = np.random.default_rng(4).normal(size=400) * np.repeat([1, 5], 200), np.arange(400) >= 200
    pilot = pd.concat([long(values, ["Ann"], rare).assign(system=s) for s, values in (("a", 0 * gaps), ("b", gaps))])
    w = np.where(rare, 0.2, 1.8)
    (size,) = framejury.power(pilot).to_dict()["results"]
    assert size["sd"] == pytest.approx((w * (gaps - np.average(gaps, weights=w))).std(ddof=1), rel=0.01)
    with pytest.raises(InputError, match="drawn with --by"):
        framejury.robustness(pilot)


def test_three_raters_of_five_give_the_one_way_icc_and_the_majority():
    random = np.random.default_rng(3)
    three = (random.normal(size=(50, 1)) + random.normal(size=(50, 3))).round(2)
    values = np.array([random.permutation(row) for row in np.c_[three, np.full((50, 2), np.nan)]])
    found, f = framejury.reliability(long(values, "ABCDE")), stats.f_oneway(*three).statistic
    assert (one(found, "icc-1-1")["value"], one(found, "icc-1-1")["n"]) == (pytest.approx((f - 1) / (f + 2)), 50)
    assert one(found, "icc-2-1")["value"] is None
    full = framejury.reliability(long(three, "ABC"))
    assert one(found, "krippendorff-alpha")["value"] == pytest.approx(one(full, "krippendorff-alpha")["value"])
    labels = np.where(np.isnan(values), np.nan, values > 0)
    found = framejury.reliability(long(three[:, 0] > 0, "j"), human=long(labels, "ABCDE"))
    assert one(found, "accuracy")["value"] == pytest.approx((((three > 0).sum(axis=1) > 1) == (three[:, 0] > 0)).mean())
