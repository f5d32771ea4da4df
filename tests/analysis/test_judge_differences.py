"""Which judge follows people better: the paired tests of `reliability`, and its two halves."""

import hashlib
import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import framejury
from framejury import InputError, Metric
from framejury.stats.paired import balanced_accuracy_difference, correlation_difference, jackknife
from support.commands import candidates, write_prompt, write_rows

PEOPLE = [1, 2, 3, 4, 5, 2, 4, 1, 5, 3, 2, 4]
WEAK = [2, 1, 5, 3, 3, 4, 2, 2, 4, 1, 3, 5]
GOOD = [1, 2, 3, 5, 5, 2, 4, 2, 5, 3, 1, 4]


def ratings(**by_rater):
    return [
        {"id": n, "group": f"g{n // 2}", "rater": rater, "value": value}
        for rater, values in by_rater.items()
        for n, value in enumerate(values)
    ]


def found(outcome, metric):
    return [result for result in outcome.to_dict()["results"] if result["metric"] == metric]


def test_a_correlations_difference_is_b_minus_a_on_shared_rows_with_a_jackknife_over_groups():
    outcome = framejury.reliability(ratings(x=WEAK), ratings(y=[None, *GOOD[1:]]), human=ratings(p=PEOPLE))
    for name, correlate in (("pearson", stats.pearsonr), ("kendall", stats.kendalltau)):

        def gap(without, correlate=correlate):
            good, weak, people = np.array([GOOD, WEAK, PEOPLE])[:, [n for n in range(1, 12) if n // 2 != without]]
            return correlate(good, people)[0] - correlate(weak, people)[0]

        others = np.array([gap(group) for group in range(6)])
        error = np.sqrt(5 / 6 * ((others - others.mean()) ** 2).sum())
        [test] = found(outcome, f"{name}-difference")
        assert (test["rater_a"], test["rater_b"], test["n"], test["groups"], test["unpaired"]) == ("x", "y", 11, 6, 1)
        assert test["value"] == approx(gap(None)) == test["b"] - test["a"]
        assert test["ci_low"] == approx(gap(None) - stats.t.ppf(0.975, 5) * error)
        assert test["p_value"] == approx(max(2 * stats.t.sf(gap(None) / error, 5), 2 / 2**6))


def test_labels_get_balanced_accuracy_and_three_pairs_are_corrected_together():
    people = ["cat", "dog"] * 8
    outcome = framejury.reliability(ratings(x=["cat"] * 16, y=people, z=people), human=ratings(p=people))
    tests = {(t["name_a"], t["name_b"]): t for t in found(outcome, "balanced-accuracy-difference")}
    assert [tests["x", "y"][key] for key in ("a", "b", "value", "p_value", "p_holm")] == [0.5, 1, 0.5, 2 / 256, 6 / 256]
    assert (tests["y", "z"]["value"], tests["y", "z"]["p_value"]) == (0, 1)
    assert not found(outcome, "pearson-difference")
    assert "By balanced-accuracy, y follows people better than x (Holm p < 0.05)." in outcome.to_dict()["notes"]


@pytest.fixture
def runs(server, judge):
    server.judge = lambda seen: {"a": WEAK, "b": GOOD}[seen.model][int(seen.tagged("text").split()[-1])]
    write_rows("people.jsonl", [{"id": n, "rater": "p", "value": value} for n, value in enumerate(PEOPLE)])
    prompt = write_prompt("type: scale, min: 1, max: 5")
    return lambda model, out, rows=None: judge(prompt, rows or candidates(12), model, out=out)


def test_the_command_names_each_run_and_a_run_does_not_differ_from_itself(runs, cli):
    runs("a", "weak"), runs("b", "good")
    results = json.loads(cli("reliability", "weak", "good", "good", "--human", "people.jsonl", "--json").stdout)[
        "results"
    ]
    own = {r["run"]: r["value"] for r in results if r["metric"] == "pearson"}
    assert own["weak"] == approx(stats.pearsonr(WEAK, PEOPLE)[0]) and own["good"] == own["good (2)"]
    tests = {(r["name_a"], r["name_b"]): r for r in results if r["metric"] == "pearson-difference"}
    assert tests["weak", "good"]["value"] == approx(own["good"] - own["weak"])
    assert (tests["good", "good (2)"]["value"], tests["good", "good (2)"]["p_value"]) == (0, 1)
    assert "kendall-difference  weak  good" in cli("reliability", "weak", "good", "--human", "people.jsonl").stdout


def test_runs_whose_rated_texts_differ_are_refused(runs):
    edited = [{"id": "0", "candidate": "another text 0"}, *candidates(12)[1:]]
    with pytest.raises(InputError, match="different texts in 1 rated rows, such as id '0'"):
        framejury.reliability([runs("a", "weak"), runs("b", "good", edited)], human="people.jsonl")


def test_a_judge_is_tested_against_the_metrics_of_a_score_run(runs):
    rows = [row | {"references": [f"text {n % 3}"]} for n, row in enumerate(candidates(12))]
    scored = framejury.score(rows, metrics=["rouge-l"], out="scored")
    outcome = framejury.reliability(scored, runs("b", "good"), human="people.jsonl")
    [test] = found(outcome, "pearson-difference")
    assert (test["run_a"], test["run_b"], test["n"]) == ("scored", "good", 12)
    assert test["a"] == approx(stats.pearsonr([1] * 3 + [0.5] * 9, PEOPLE)[0])


def test_a_metric_where_lower_is_better_is_turned_round_unless_people_rated_that_metric(judge):
    @framejury.protocol(
        candidate={"candidate": "text"}, metrics=[Metric("errors", better="lower", high=5), Metric("quality", high=5)]
    )
    async def counted(panel, item):
        return {"errors": 5 - GOOD[int(item.id)], "quality": WEAK[int(item.id)]}

    run = judge(counted, candidates(12))
    [test] = found(framejury.reliability(run, human=ratings(p=PEOPLE)), "pearson-difference")
    assert (test["a"], test["b"]) == approx([stats.pearsonr(own, PEOPLE)[0] for own in (GOOD, WEAK)])
    errors = [row | {"metric": "errors", "value": 5 - row["value"]} for row in ratings(p=PEOPLE)]
    tests = found(framejury.reliability(run, run, human=errors), "pearson-difference")
    assert tests[0]["a"] == approx(stats.pearsonr(GOOD, PEOPLE)[0])


def test_a_run_with_no_groups_takes_those_of_the_ratings():
    rows = [{"id": n, "candidate": "a " * value + "b", "references": ["a a a a a"]} for n, value in enumerate(WEAK)]
    for name, size in {"bare": None, "pairs": 2, "single": 1}.items():
        grouped = [row | {"group": f"g{row['id'] // size}"} for row in rows] if size else rows
        framejury.score(grouped, metrics=["rouge-1"], out=name)
    for part in (None, "tune", "test"):
        bare, pairs = (framejury.reliability(run, human=ratings(p=PEOPLE), part=part) for run in ("bare", "pairs"))
        assert found(bare, "pearson") == found(pairs, "pearson")
        assert bare.warnings == pairs.warnings
    tune = [n for n in range(12) if hashlib.sha256(f"g{n // 2}".encode()).hexdigest() < "8"]
    judged = [{"id": n, "rater": "x", "value": value} for n, value in enumerate(WEAK)]
    [pearson] = found(framejury.reliability(judged, human=ratings(p=PEOPLE), part="tune"), "pearson")
    assert pearson["value"] == approx(stats.pearsonr(np.take(WEAK, tune), np.take(PEOPLE, tune))[0])
    single, pairs = (framejury.reliability(run, human=ratings(p=PEOPLE)) for run in ("single", "pairs"))
    assert found(single, "pearson") == found(pairs, "pearson")  # the larger groups win


def test_a_groups_half_depends_on_its_name_alone():
    tune = [n for n in range(12) if hashlib.sha256(f"g{n // 2}".encode()).hexdigest() < "8"]
    people = [{"id": n, "rater": "p", "value": value} for n, value in enumerate(PEOPLE)]  # they have no groups
    for part, rows in (("tune", tune), ("test", [n for n in range(12) if n not in tune])):
        assert not framejury.reliability(ratings(x=WEAK), human=people, part=part).to_dict()["unmatched"]["human_only"][
            "count"
        ]
        fewer = [row for row in ratings(x=WEAK) if row["id"] in rows][::-1]
        for source, seed in ((ratings(x=WEAK), 0), (fewer, 7)):
            outcome = framejury.reliability(source, human=people, part=part, seed=seed)
            [pearson] = found(outcome, "pearson")
            assert pearson["value"] == approx(stats.pearsonr(np.take(WEAK, rows), np.take(PEOPLE, rows))[0])
    with pytest.raises(InputError, match="could be in both halves"):
        framejury.reliability(ratings(x=WEAK), people, part="tune")
    with pytest.raises(InputError, match="'train' is not a part"):
        framejury.reliability(people, part="train")


def rejected(groups, noise_b, trials, size=4):
    """How often each test has p < 0.05. Quality and each judge's errors are partly shared within a group."""
    random, names, p_values = np.random.RandomState(groups), [f"g{n // size}" for n in range(groups * size)], []

    def clustered():
        return (random.normal(size=groups).repeat(size) + random.normal(size=groups * size)) / 2**0.5

    for _ in range(trials):
        quality = clustered()
        people, a, b = (quality + noise * clustered() for noise in (0.5, 1.2, noise_b))
        ours, theirs = (jackknife(own, people.round(), names) for own in (a, 20 * b + 50))  # the scales differ
        tests = [correlation_difference(ours[name], theirs[name], groups) for name in ("pearson", "kendall")]
        tests.append(balanced_accuracy_difference(a > -0.5, b > -0.5, people > -0.5, names, 0))
        p_values.append([test.p_value for test in tests])
    return (np.array(p_values) < 0.05).mean(axis=0)


@pytest.mark.parametrize(("groups", "trials", "most"), [(20, 300, 0.08), (100, 100, 0.1)])
def test_two_equal_judges_are_seldom_called_different(groups, trials, most):
    assert (rejected(groups, 1.2, trials) <= most).all()  # 5%, plus over two standard errors of this simulation


def test_a_clearly_better_judge_is_found():
    assert (rejected(100, 0.4, 20) >= 0.9).all()
