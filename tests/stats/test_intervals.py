"""Intervals hold the truth near a ceiling, stay in range, and never have zero width."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import framejury
from framejury.analysis.differences import difference
from framejury.engine.advice import about_figures
from framejury.runs.summary import summarise
from framejury.schemas.score import Metric, RowScore, Score, undeclared
from framejury.stats.intervals import weights

SHARE, LIKERT = Metric("m"), Metric("m", low=1, high=5)


def rows(values, system="a"):
    scores = [Score(1.0, counts=one) if isinstance(one, tuple) else Score(float(one)) for one in values]
    return [RowScore(str(n), system, str(n), None, "m", score) for n, score in enumerate(scores)]


def ends(values, metric=SHARE):
    [result] = summarise(rows(values), [metric], seed=0)
    return result["ci_low"], result["ci_high"]


def gap(a, b, metric=SHARE):
    result = difference(*({row.id: row for row in rows(side)} for side in (a, b)), metric, seed=0)
    return result["ci_low"], result["ci_high"]


def held(n, chance, interval, truth):
    """The exact chance that `interval(k)` holds `truth`, where k of `n` rows are of a rare kind."""
    found = {k: interval(k) for k in range(min(n, 15))}
    return sum(stats.binom.pmf(k, n, chance) for k, (low, high) in found.items() if low <= truth <= high)


def wilson(hits, n):
    return tuple(stats.binomtest(hits, n).proportion_ci(method="wilson"))


@pytest.mark.parametrize(("n", "p"), [(20, 0.95), (30, 0.95), (50, 0.98), (100, 0.99)])
def test_exact_coverage_near_the_ceiling(n, p):
    def share(k):
        return ends([0] * k + [1] * (n - k))

    assert held(n, 1 - p, share, p) >= 0.9
    assert held(n, 1 - p, lambda k: ends([1] * k + [5] * (n - k), LIKERT), 1 + 4 * p) >= 0.9
    assert held(n, 1 - p, lambda k: gap([1] * n, [0] * k + [1] * (n - k)), p - 1) >= 0.9


def test_a_sample_at_an_end_gets_wilsons_interval():
    assert ends([1] * 4) == approx(wilson(4, 4))
    assert ends([0] * 20) == approx(wilson(0, 20))
    assert ends([5] * 20, LIKERT) == approx([1 + 4 * end for end in wilson(20, 20)])
    assert ends([(7, 7)] * 20, Metric("m", pooling="pooled")) == approx(wilson(20, 20))  # groups count, and not rows
    assert ends([(0, 3, 0, 2)] * 20, Metric("m", pooling="harmonic")) == approx(wilson(0, 20))
    rare = wilson(0, 20)[1]
    assert ends([3] * 20, LIKERT) == approx((3 - 2 * rare, 3 + 2 * rare))
    assert gap([2] * 20, [2] * 20, LIKERT) == approx((-4 * rare, 4 * rare))
    assert gap([0] * 20, [1] * 20) == approx((1 - 2 * rare, 1))


@pytest.mark.parametrize("n", [20, 200])
def test_ordinary_intervals_keep_their_width(n, monkeypatch):
    dice = np.random.RandomState(0)
    cases = [
        (np.arange(n) % 5 < 3, SHARE),
        (dice.randint(2, 6, n), LIKERT),
        (dice.normal(0.88, 0.02, n), SHARE),
        (dice.gamma(2, 0.4, n), Metric("m", high=10)),
    ]
    for values, metric in cases:
        other = dice.permutation(values)
        with monkeypatch.context() as patch:  # the bootstrap alone
            for name in ("widened", "widened_difference"):
                patch.setattr(f"framejury.stats.intervals.{name}", lambda estimate, *rest: estimate)
            before = np.diff([ends(values, metric), gap(values, other, metric)])
        after = np.diff([ends(values, metric), gap(values, other, metric)])
        assert (before <= after).all() and (after <= 1.1 * before).all()


def test_equal_scores_with_no_range_get_no_interval_and_a_reason():
    [result] = summarise(rows([7] * 30), [undeclared("m")], seed=0)
    assert (result["value"], result["ci_low"], result["ci_high"]) == (7, None, None)
    assert "same in every resample" in result["reason"]
    assert "No interval for m of 'a'" in next(about_figures([result], [], 0, {}))
    assert gap([7] * 30, [7] * 30, undeclared("m")) == (None, None)


def test_the_warning_names_each_system_with_few_groups():
    results = summarise(rows([1] * 40, "large") + rows([1] * 3, "small"), [SHARE], seed=0)
    [warning] = about_figures(results, [], 0, {})
    assert "3 for 'small'" in warning and "large" not in warning


def test_perfect_agreement_claims_no_certainty(cli):
    judge = pd.DataFrame({"id": range(40), "rater": "judge", "value": [0, 1] * 20})
    people = pd.concat([judge[:20].assign(rater=name) for name in "xy"])
    found = framejury.reliability(judge, human=people).summary.dropna(subset="value")
    assert not (found["ci_low"] == found["ci_high"]).any()
    assert found[found["ci_low"].isna()]["reason"].str.startswith("no interval").all()
    by_name = found.drop_duplicates("metric").set_index("metric")[["ci_low", "ci_high"]]
    assert tuple(by_name.loc["accuracy"]) == approx(wilson(20, 20))
    assert by_name.loc["balanced-accuracy", "ci_low"] == approx(1 - wilson(0, 10)[1] / 2**0.5)
    assert by_name.loc["pearson"].isna().all()
    people.to_csv("people.csv", index=False)
    assert "\nNo interval, as the groups are too few or too alike.\n" in cli("reliability", "people.csv").stdout


def against_people(judge, *people, size=1):
    """`size` is the number of rows in a group."""
    ids = np.arange(len(judge))
    rated = [
        pd.DataFrame({"id": ids, "group": ids // size, "rater": f"r{n}", "value": values})
        for n, values in enumerate([judge, *people])
    ]
    found = framejury.reliability(rated[0], human=pd.concat(rated[1:]))
    return found.summary.query("section == 'human'").set_index("metric"), " ".join(found.to_dict()["notes"])


@pytest.mark.parametrize("copies", [1, 5])
def test_yes_or_no_figures_allow_for_errors_that_20_groups_missed(copies):
    truth = np.repeat([0] * 6 + [1] * 14, copies)
    slip = np.where(np.arange(len(truth)) < copies, 1, truth)
    found, _ = against_people(truth, truth, truth, slip, size=copies)
    rare, r = wilson(0, 20)[1], stats.pearsonr(truth, 2 * truth + slip).statistic
    assert found.loc["pearson", "ci_low"] == approx((1 - rare) * r - rare)
    assert (found.loc[["spearman", "kendall"], "ci_low"] < 1 - 2 * rare).all()
    assert found.loc["rest-gap", "ci_low"] == approx((1 - rare) / 60 - rare)  # one of three people slips once in 20


def test_a_correlation_without_ties_is_not_widened():
    truth = np.arange(20.0)
    found, _ = against_people(truth + np.tile([0.6, -0.6], 10), truth)
    assert found.loc["pearson", "ci_low"] > 0.97


def test_gwets_ac2_allows_for_a_large_disagreement_that_20_groups_missed():
    first = np.tile([1, 2, 3, 4, 5], 4)
    both = pd.DataFrame({"id": [*range(20)] * 2, "rater": np.repeat(["x", "y"], 20), "value": [*first, 2, *first[1:]]})
    ac2, rare = framejury.reliability(both).summary.set_index("metric").loc["gwet-ac2"], wilson(0, 20)[1]
    assert ac2["ci_low"] == approx((1 - rare) * ac2["value"] - rare)


@pytest.mark.parametrize(
    ("rows", "noise", "words"),
    [
        (10, 1, "the sample cannot tell whether that is as well as they follow each other"),
        (1000, 1, ", as well as they follow each other, to within 0.05"),
        (1000, 3, "less well than they follow each other"),
        (1000, 0.1, "better than they follow each other"),
    ],
)
def test_a_judge_is_said_to_equal_people_only_on_evidence(rows, noise, words):
    truth, *errors = np.random.RandomState(0).randn(4, rows)
    _, notes = against_people(2 * truth + noise * errors[0], 2 * truth + errors[1], 2 * truth + errors[2])
    assert words in notes


def test_a_corrected_mean_allows_for_errors_that_few_ratings_missed():
    judge = pd.DataFrame({"id": range(200), "rater": "judge", "value": 1})
    found = framejury.reliability(judge, human=judge[:20].assign(rater="x")).summary.set_index("metric")
    assert tuple(found.loc["corrected-mean", ["ci_low", "ci_high"]]) == approx(wilson(20, 20))


def test_the_signature_names_the_method():
    run = framejury.score([{"id": 1, "candidate": "a", "references": ["a"]}], "rouge-1", seed=3)
    assert "wilson+group-bootstrap-1000,seed=3" in run.to_dict()["signature"]


@pytest.mark.parametrize("groups", [1, 2, 3, 64, 65, 1500, 4097])
def test_the_draws_are_those_of_numpys_frozen_generator(groups):
    draws = np.random.RandomState(7).randint(groups, size=(1000, groups))
    expected = [np.bincount(draw, minlength=groups) for draw in draws]
    assert np.array_equal(np.concatenate(list(weights(groups, 7))), expected)
