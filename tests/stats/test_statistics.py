"""Our statistics against textbooks and independent libraries, and their behaviour in simulation."""

import json

import krippendorff
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests

import framejury
from framejury.stats import agreement, correlation, paired
from framejury.stats.correlation import gaps
from framejury.stats.intervals import estimate, group_sums
from framejury.stats.pooling import mean_of_ratios
from framejury.stats.resample import resample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
seeds = st.integers(0, 10_000)


def weighted(seed, raters=3, missing=0.0):
    """Ratings with whole weights, and the same ratings with each row repeated that often."""
    dice = np.random.default_rng(seed)
    ratings = np.clip(dice.integers(1, 6, (40, 1)) + dice.integers(-1, 2, (40, raters)), 1, 5).astype(float)
    ratings[dice.random(ratings.shape) < missing] = np.nan
    w = dice.integers(0, 4, 40)
    return ratings, w[None].astype(float), np.repeat(ratings, w, axis=0)


@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval", "ratio"])
@settings(max_examples=20)
@given(seeds)
def test_alpha_equals_the_krippendorff_package(level, seed):
    ratings, w, repeated = weighted(seed, 4, missing=0.3)
    expected = krippendorff.alpha(repeated.T, level_of_measurement=level)
    assert agreement.krippendorff_alpha(ratings, w, level) == approx([expected])


@settings(max_examples=20)
@given(seeds)
def test_the_kappas_equal_statsmodels(seed):
    ratings, w, repeated = weighted(seed)
    assert agreement.fleiss_kappa(ratings, w) == approx(
        [inter_rater.fleiss_kappa(inter_rater.aggregate_raters(repeated)[0])]
    )
    table = np.histogram2d(repeated[:, 0], repeated[:, 1], np.arange(0.5, 6))[0]
    for power, weights in enumerate([None, "linear", "quadratic"]):
        expected = inter_rater.cohens_kappa(table, wt=weights).kappa
        assert agreement.cohen_kappa(ratings[:, 0], ratings[:, 1], w, power) == approx([expected])


@pytest.mark.slow
def test_the_iccs_equal_pingouin():
    import pingouin

    ratings, w, repeated = weighted(0, missing=0.1)
    long = pd.DataFrame(repeated).dropna().reset_index().melt("index")
    expected = pingouin.intraclass_corr(long, "index", "variable", "value")["ICC"]
    assert np.concatenate(list(agreement.intraclass(ratings, w).values())) == approx(expected.to_numpy())


def test_an_icc_is_undefined_where_its_variance_is_estimated_below_zero():
    ratings = np.array([[1.0, 5], [5, 1], [1, 5], [5, 2]])  # ICC(2,k) would be (3 - 227) / (3 - 224 / 4) = 4.2
    found = resample(ratings, list("abcd"), agreement.intraclass, 0)
    assert found["icc-2-k"].value is None and found["icc-3-k"].value == approx(1 - 227 / 3)
    stack = np.random.default_rng(0).multinomial(4, [0.25] * 4, 200).astype(float)
    assert all(np.nanmax(figures) <= 1 + 1e-9 for figures in agreement.intraclass(ratings, stack).values())


@settings(max_examples=30)
@given(seeds, st.booleans(), st.booleans())
def test_the_correlations_equal_scipy(seed, fine_x, fine_y):
    ratings, w, _ = weighted(seed, 2)
    ratings += np.random.default_rng(seed).random((40, 2)) * [fine_x, fine_y]
    x, y = np.repeat(ratings, w[0].astype(int), axis=0).T
    expected = [
        stats.pearsonr(x, y),
        stats.spearmanr(x, y),
        stats.kendalltau(x, y),
        stats.kendalltau(x, y, variant="c"),
    ]
    ours = correlation.correlations(*ratings.T, w) | {"c": correlation.kendall_c(ratings[:, 0], ratings[:, 1:], w)}
    assert np.concatenate(list(ours.values())) == approx([result.statistic for result in expected])
    systems = np.arange(40.0) % 5
    x, y = pd.DataFrame(ratings).groupby(systems).mean().to_numpy().T
    expected = [stats.pearsonr(x, y), stats.spearmanr(x, y), stats.kendalltau(x, y)]
    ours = correlation.between_systems(*ratings.T, systems, np.ones((1, 40)))
    assert np.concatenate(list(ours.values())) == approx([result.statistic for result in expected])


@settings(max_examples=20)
@given(seeds, st.sampled_from([1e-30, 1.0, 1e9]))
def test_tau_c_takes_each_rating_as_an_observation_at_any_size(seed, size):
    ratings, w, repeated = weighted(seed, 4, missing=0.3)
    x, y = np.repeat(repeated[:, 0], 3), repeated[:, 1:].ravel()
    expected = stats.kendalltau(x, y, variant="c", nan_policy="omit").statistic
    assert correlation.kendall_c(ratings[:, 0] * size, ratings[:, 1:], w) == approx([expected])


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e9])
def test_the_size_of_the_scores_changes_no_test_or_rank(size):
    a, b = np.random.default_rng(1).normal([[3], [3.5]], 1, (2, 9))
    exact = stats.permutation_test((b - a,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert paired.permutation_test(with_counts(a * size), with_counts(b * size), mean_of_ratios, 0) == exact.pvalue
    assert paired.t_test(gaps(a * size, b * size)) == approx(stats.ttest_rel(a, b).pvalue)
    assert paired.credit(np.column_stack([a, b]) * size)[:, 1].tolist() == (b > a).tolist()
    ours = correlation.between_systems(a * size, b, np.arange(9.0), np.ones((1, 9)))
    assert ours["kendall"] == approx([stats.kendalltau(a, b).statistic])


@pytest.mark.parametrize("size", [2.0**-100, 1.0, 2.0**30])
def test_equal_means_summed_in_another_order_stay_tied(size):
    one, other = (0.1 + 0.2 + 0.3) * size, (0.3 + 0.2 + 0.1) * size
    assert one != other
    assert paired.credit(np.array([[one, other, 0]])).tolist() == [[0.5, 0.5, 0]]
    assert paired.credit(np.array([[0.1 + 0.2 - 0.3, 0, -1]]) * size).tolist() == [[0.5, 0.5, 0]]
    a, b = np.full(8, one), np.full(8, other)
    assert paired.permutation_test(with_counts(a), with_counts(b), mean_of_ratios, 0) == paired.t_test(gaps(a, b)) == 1
    ours = correlation.correlations(np.array([0, other, one]), np.arange(3.0), np.ones((1, 3)))
    assert ours["kendall"] == approx([stats.kendalltau([0, 1, 1], range(3)).statistic])


def crowd(raters, items, each):
    dice = np.random.default_rng(0)
    truth = dice.integers(1, 6, items)
    rows = [(n, f"r{r}") for n in range(items) for r in dice.choice(raters, each, replace=False)]
    table = pd.DataFrame(rows, columns=["id", "rater"])
    return table.assign(value=np.clip(truth[table["id"]] + dice.integers(-1, 2, len(table)), 1, 5))


def test_a_crowd_gets_the_figures_of_its_whole_table():
    ratings = crowd(30, 80, 4)
    wide = ratings.pivot(index="id", columns="rater", values="value")
    judge = ratings.drop_duplicates("id").assign(rater="judge")
    alone, beside = framejury.reliability(ratings), framejury.reliability(judge, human=ratings)
    ours = {(r["metric"], r["rater"]): r["value"] for run in (beside, alone) for r in run.to_dict()["results"]}
    assert ours["krippendorff-alpha", None] == approx(krippendorff.alpha(wide.T, level_of_measurement="ordinal"))
    f = stats.f_oneway(*(own["value"] for _, own in ratings.groupby("id")))[0]
    assert ours["icc-1-1", None] == approx((f - 1) / (f + 3))
    assert ours["icc-2-1", None] is None and ours["cohen-kappa", None] is None
    for rater in wide:
        own = wide[rater].dropna()
        rest = wide.drop(columns=rater).loc[own.index]
        assert ours["mean", rater] == approx(own.mean())
        assert ours["agreement-with-rest", rater] == approx(rest.eq(own, axis=0).sum(axis=1).mean() / 3)
        assert ours["rest-pearson", rater] == approx(own.corr(rest.mean(axis=1)))


def test_kappa_counts_each_pair_by_its_items_and_takes_chance_from_all_of_a_raters_ratings():
    said = {"a": "1100..", "b": "100.10", "c": "...010"}
    rows = [(n, rater, int(value)) for rater, own in said.items() for n, value in enumerate(own) if value != "."]
    found = framejury.reliability(pd.DataFrame(rows, columns=["id", "rater", "value"])).summary
    # They say yes to 1/2, 2/5 and 1/3. Only a and b differ: on 1 of their 3 items, and by chance on half.
    assert found.query("metric == 'cohen-kappa'")["value"].item() == approx((3 * (1 - (1 / 3) / (1 / 2)) + 1 + 2) / 6)


def test_a_person_who_rated_one_item_counts_for_one_item():
    said = {"a": "yyynnn", "b": "yyynnn", "c": "n", "judge": "yyynny"}
    rows = [(n, rater, {"y": "yes", "n": "no"}[value]) for rater, own in said.items() for n, value in enumerate(own)]
    table = pd.DataFrame(rows, columns=["id", "rater", "value"])
    found = framejury.reliability(table[13:], human=table[:13]).to_dict()["results"]
    found = {(one["section"], one["metric"]): one["value"] for one in found}
    # On item 0, a and b each match half of the others, and c none. The judge matches both in c's place.
    assert found["people", "people-agreement"] == approx((5.5 + 5.5 + 0) / 13)
    assert found["human", "rest-agreement"] == approx((4.5 + 4.5 + 1) / 13)
    assert found["human", "rest-gap"] == approx(-1 / 13)


def test_people_who_share_few_items_agree_as_well_as_those_who_share_many():
    """Each rating is the truth plus noise of half its variance, so any two correlate by 2/3, as do a judge's."""
    dice, found = np.random.default_rng(0), []
    for _ in range(40):
        ratings = dice.normal(size=(150, 1)) + dice.normal(scale=0.5**0.5, size=(150, 101))
        people = np.where(dice.random((150, 100)).argsort(axis=1) < 2, ratings[:, 1:], np.nan)
        few = correlation.rated_few(people)
        found.append(correlation.beside_people(ratings[:, 0], people, np.ones((1, 150)), False, few))
    assert np.mean(found, axis=0).ravel() == approx([2 / 3, 2 / 3, 0], abs=0.03)


def test_too_large_a_table_of_ratings_is_refused():
    with pytest.raises(framejury.InputError, match="5,001 items and 5,001 raters; the limit is 25,000,000"):
        framejury.reliability([{"id": n, "rater": n, "value": 1} for n in range(5001)])


def test_the_corrected_mean_and_its_interval_agree_with_ppi_python():
    import ppi_py

    dice = np.random.default_rng(0)
    truth = dice.normal(3, 1, 2000)
    judge = truth + dice.normal(0.5, 0.6, 2000)
    known = truth[:200], judge[:200], judge[200:]
    table = np.column_stack([judge, np.where(np.arange(2000) < 200, truth, np.nan)])
    ours = resample(
        table, list(map(str, range(2000))), lambda t, w: {0: correlation.corrected_mean(*t.T, w, True)}, 0, 200
    )[0]
    assert ours.value == approx(ppi_py.ppi_mean_pointestimate(*known)[0], abs=1e-9)
    assert ours[1:] == approx(np.ravel(ppi_py.ppi_mean_ci(*known, alpha=0.05)), abs=0.01)


def with_counts(values):
    return np.column_stack([values, np.ones(len(values))])


@pytest.mark.parametrize(("size", "tolerance"), [(9, 1e-12), (15, 0.015)])
def test_the_paired_tests_equal_scipy(size, tolerance):
    a, b = np.random.default_rng(1).normal([[0], [0.5]], 1, (2, size))
    exact = stats.permutation_test((b - a,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert paired.permutation_test(with_counts(a), with_counts(b), mean_of_ratios, 0) == approx(
        exact.pvalue, abs=tolerance
    )
    assert paired.t_test(b - a) == approx(stats.ttest_rel(a, b).pvalue)


def test_holm_equals_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.02, 0.021]
    assert paired.holm(p_values) == approx(multipletests(p_values, method="holm")[1])


@pytest.mark.slow
def test_intervals_cover_and_tests_hold_their_level_with_rows_clustered_by_video():
    """Each video has four rows that share an effect. True scores have mean 0 and variance 2; raters add variance 1."""
    dice, trials, videos = np.random.default_rng(0), 400, 60
    groups = [str(n // 4) for n in range(videos * 4)]
    hits = dict.fromkeys(["mean", "alpha", "corrected", "permutation", "t"], 0)

    def clustered():
        return np.repeat(dice.normal(size=videos), 4) + dice.normal(size=videos * 4)

    def alpha_of(table, w):
        return {"alpha": agreement.krippendorff_alpha(table[:, :3], w, "interval")}

    def corrected_of(table, w):
        return {"corrected": correlation.corrected_mean(table[:, 0] + 1, table[:, 3], w, True)}

    for seed in range(trials):
        truth = clustered()
        a, b = (group_sums(with_counts(truth + clustered()), groups) for _ in "ab")
        _, low, high = estimate(a, mean_of_ratios, seed)
        labels = np.where(np.repeat(dice.permutation(videos) < 25, 4), truth, np.nan)
        table = np.column_stack([truth[:, None] + dice.normal(size=(videos * 4, 3)), labels])
        alpha = resample(table, groups, alpha_of, seed)["alpha"]
        corrected = resample(table, groups, corrected_of, seed, informative=25)["corrected"]
        hits["mean"] += low <= 0 <= high
        hits["alpha"] += alpha.ci_low <= 2 / 3 <= alpha.ci_high
        hits["corrected"] += corrected.ci_low <= 0 <= corrected.ci_high
        hits["permutation"] += paired.permutation_test(a, b, mean_of_ratios, seed) < 0.05
        hits["t"] += paired.t_test(mean_of_ratios(b) - mean_of_ratios(a)) < 0.05
    rates = {name: count / trials for name, count in hits.items()}
    assert all(0.92 <= rates[name] <= 0.98 for name in ("mean", "alpha", "corrected")), rates
    assert rates["permutation"] <= 0.07 and rates["t"] <= 0.07, rates


def whole_set(items, level):
    rows = [{"id": n, "rater": r, "value": value} for n, item in enumerate(items) for r, value in enumerate(item)]
    results = framejury.reliability(rows, level=level).to_dict()["results"]
    return {result["metric"]: result["value"] for result in results if result["rater"] is None}


def test_the_textbook_examples(shared_data):
    book = json.loads((shared_data / "ratings/textbook.json").read_text())
    for level, expected in book["krippendorff"]["computed"].items():
        items = zip(*book["krippendorff"]["data"], strict=True)
        assert whole_set(items, level)["krippendorff-alpha"] == approx(expected, abs=1e-6)
    items = [np.repeat(range(5), counts).tolist() for counts in book["fleiss"]["data"]]
    assert whole_set(items, "nominal")["fleiss-kappa"] == approx(book["fleiss"]["computed"], abs=1e-6)
    iccs = [value for name, value in whole_set(book["icc"]["data"], "interval").items() if name.startswith("icc")]
    assert iccs == approx([row["ICC"] for row in book["icc"]["computed"]], abs=1e-6)
    ours, expected = whole_set(book["gwet_raw"]["data"], "ordinal"), book["gwet_raw"]["computed"]
    assert ours["gwet-ac1"] == approx(expected["identity"]["coefficient_value"], abs=1e-6)
    assert ours["gwet-ac2"] == approx(expected["quadratic"]["coefficient_value"], abs=1e-6)
    assert ours["percent-agreement"] == approx(expected["identity"]["pa"], abs=1e-6)
    table = book["gwet_table"]
    ours = whole_set([pair for pair, count in np.ndenumerate(table["data"]) for _ in range(count)], "nominal")
    assert ours["gwet-ac1"] == approx(table["computed"]["coefficient_value"], abs=1e-6)
    assert ours["cohen-kappa"] == approx(table["cohen_kappa_statsmodels"], abs=1e-6)


@pytest.mark.parametrize("name", ["mtbench", "cebab_stars", "summeval"])
def test_the_published_alternative_annotator_results(shared_data, cli, name):
    folder = shared_data / "ratings"
    expected = json.loads((folder / "alt_test_expected.json").read_text())[name]
    files = folder / f"{name}_judges.csv", "--human", folder / f"{name}_human.csv"
    results = json.loads(cli("reliability", *files, "--epsilon", expected["epsilon"], "--json").stdout)["results"]
    ours = {(result["rater"], result["metric"]): result["value"] for result in results}
    for judge, figures in expected["judges"].items():
        assert ours[judge, "alt-test-winning-rate"] == approx(figures["winning_rate"], abs=1e-9)
        assert ours[judge, "alt-test-advantage"] == approx(figures["advantage_probability"], abs=1e-9)


def test_summevals_alpha_and_llmbars_order_agreement(shared_data):
    summary = framejury.reliability(shared_data / "ratings/summeval_human.csv", level="interval").summary
    assert summary.query("metric == 'krippendorff-alpha'").value.item() == approx(0.718697, abs=1e-6)
    summary = framejury.reliability(shared_data / "ratings/llmbar_order.csv").summary
    expected = {"GPT-4": 0.95, "PaLM2": 0.80, "LLaMA2": 0.79, "ChatGPT": 0.71, "Falcon": 0.52}
    assert dict(zip(summary.rater, summary.value, strict=True)) == approx(expected)


def test_flickr8ks_published_tau_c(shared_data, cli):
    folder = shared_data / "flickr8k"
    assert cli("score", folder / "rows.jsonl", "--metric", "bleu-4", "--metric", "cider-d", "-o", "run").exit_code == 0
    results = json.loads(cli("reliability", "run", "--human", folder / "human.csv", "--json").stdout)["results"]
    ours = {r["about"]: (round(r["value"], 3), r["n"]) for r in results if r["metric"] == "kendall-c"}
    assert ours == {"bleu-4": (0.308, 3 * 5664), "cider-d": (0.439, 3 * 5664)}
