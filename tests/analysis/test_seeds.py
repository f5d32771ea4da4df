"""Several seeds of one system: one figure, whose interval and tests count the variation between them."""

import csv
import json
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from scipy import stats

import framejury
from framejury.analysis.differences import difference, scored
from framejury.runs.seeds import merged
from framejury.runs.summary import summarise
from framejury.schemas.errors import InputError
from framejury.schemas.score import Metric, RowScore, Score
from support.loopback import Raw

METRIC = Metric("m", low=None, high=None)
WORDS = ["a", "dog", "runs", "on", "the", "wet", "sand", "today"]


def rows(words, ids=30, **more):
    """Candidates that are the first words of the reference, some a word longer."""
    texts = {f"v{n}": " ".join(WORDS[: words + n % 2]) for n in range(ids)}
    return [{"id": one, "candidate": text, "references": [" ".join(WORDS)], **more} for one, text in texts.items()]


def results(data, metric="rouge-1", **settings):
    return {one["system"]: one for one in framejury.score(data, metric, **settings).to_dict()["results"]}


def simulated(random, counts, seed_sd, gap=0.0, groups=40):
    videos, scores, seeds = random.normal(size=groups), [], {}
    for system, count, shift in zip("AB", counts, (0, gap), strict=True):
        names = tuple(f"{system}@{n}" for n in range(count)) if count > 1 else (system,)
        seeds |= {system: names} if count > 1 else {}
        own = videos + shift + random.normal(0, 0.5, groups)
        for name in names:
            values = own + random.normal(0, seed_sd) + random.normal(0, 0.5, groups)
            scores += [RowScore(str(n), name, str(n), None, "m", Score(float(v))) for n, v in enumerate(values)]
    return scores, seeds


def gap_of(scores, seeds):
    table = scored(merged(scores, seeds))["m"]
    return difference(table["A"], table["B"], METRIC, 0)


@pytest.mark.parametrize("counts", [(3, 3), (3, 1)])
@pytest.mark.parametrize("seed_sd", [0.1, 1.0])
def test_equal_systems_are_seldom_called_different(counts, seed_sd):
    random = np.random.RandomState(0)
    gaps = [gap_of(*simulated(random, counts, seed_sd)) for _ in range(200)]
    assert fmean(gap["p_value"] < 0.05 for gap in gaps) <= 0.065  # 5%, and the simulation's own standard error
    assert fmean(gap["ci_low"] <= 0 <= gap["ci_high"] for gap in gaps) >= 0.935


@pytest.mark.parametrize("counts", [(3, 3), (3, 1)])
def test_a_real_gap_is_found(counts):
    random = np.random.RandomState(0)
    assert fmean(gap_of(*simulated(random, counts, 0.1, gap=1))["p_value"] < 0.05 for _ in range(40)) >= 0.8


def test_where_only_seeds_vary_the_test_is_welchs_and_the_interval_students():
    values = {"A": [1.0, 2.0, 4.0], "B": [5.0, 5.5, 7.0]}
    seeds = {system: tuple(f"{system}@{value}" for value in own) for system, own in values.items()}
    scores = [
        RowScore(str(n), f"{system}@{value}", str(n), None, "m", Score(value))
        for system, own in values.items()
        for value in own
        for n in range(30)
    ]
    gap, welch = gap_of(scores, seeds), stats.ttest_ind(values["B"], values["A"], equal_var=False)
    assert (gap["p_value"], gap["ci_low"], gap["ci_high"]) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )
    first = summarise(scores, [METRIC], 0, seeds)[0]
    assert (first["ci_low"], first["ci_high"]) == pytest.approx(stats.ttest_1samp(values["A"], 0).confidence_interval())


@pytest.mark.parametrize("metric", ["rouge-1", "bleu-2"])
def test_each_way_to_give_seeds_gives_the_mean_of_their_figures(metric):
    apart = [one["value"] for one in results({str(n): rows(n) for n in (2, 3, 6)}, metric).values()]
    by_column = [row for n in (2, 3, 6) for row in rows(n, system="ours", seed=n)]
    for data in ({f"ours@{n}": rows(n) for n in (2, 3, 6)}, {"ours": [rows(2), rows(3), rows(6)]}, by_column):
        [(system, result)] = results(data, metric).items()
        assert (system, result["seeds"], result["scored"], result["total"]) == ("ours", 3, 30, 30)
        assert (result["value"], result["sd"]) == pytest.approx((fmean(apart), stdev(apart)))


@pytest.mark.parametrize(
    "names", [("model@v1", "model@v2"), ("a@1000", "b@1000"), ("ckpt@100", "ckpt@200"), ("m@20240620", "m@20241022")]
)
def test_a_name_that_only_holds_an_at_sign_is_a_system(names):
    assert tuple(results({name: rows(3) for name in names})) == names


def test_a_system_column_is_never_split_and_a_seed_for_each_row_is_only_a_column():
    assert list(results(rows(2, system="ckpt@1") + rows(3, system="ckpt@2"))) == ["ckpt@1", "ckpt@2"]
    assert "seeds" not in results([row | {"seed": n} for n, row in enumerate(rows(2))])["default"]


@pytest.mark.parametrize("truths", [1, 29])
def test_rows_with_no_id_and_a_seed_each_are_not_seeds(truths):
    data = [{"candidate": "a dog", "references": [f"a dog {n % truths}"], "seed": n} for n in range(30)]
    result = results(data)["default"]
    assert (result.get("seeds"), result["total"]) == (None, 30)


def test_rows_with_no_id_are_paired_across_seeds_by_their_truth():
    data = [{"candidate": "a dog", "references": [f"a dog {n}"], "seed": seed} for n in range(30) for seed in (1, 2)]
    result = results(data)["default"]
    assert (result["seeds"], result["total"]) == (2, 30)


def test_samples_with_a_seed_each_are_not_filled_up_with_empty_texts():
    with pytest.raises(InputError, match="v0") as error:
        results([row | {"seed": n} for n, row in enumerate(rows(2) + rows(3))], missing="empty")
    assert "seeds of" not in str(error.value)


@pytest.mark.parametrize("missing", [None, "skip"])
def test_seeds_with_different_ids_are_refused(missing):
    with pytest.raises(InputError, match="seeds of 'ours' have different ids: 'ours@2' lacks 1 of 30, such as 'v29'"):
        results({"ours": [rows(2), rows(3, ids=29)]}, missing=missing)


def test_a_system_cannot_have_rows_both_with_a_seed_and_without():
    with pytest.raises(InputError, match="Give all of its rows a seed"):
        results({"ours@1": rows(2), "ours@2": rows(3), "ours": rows(4)})


def test_seeds_are_one_system_in_compare_replay_and_rejudge(tmp_path):
    def kinds(own):
        return [row | {"kind": "xy"[n < 9]} for n, row in enumerate(own)]

    data = {"ours": [kinds(rows(n)) for n in (4, 5, 7)], "base": kinds(rows(3))}
    run = framejury.score(data, "rouge-1", breakdown="kind", out=tmp_path / "run")
    tests = [one for one in framejury.compare(run).to_dict()["results"] if "p_value" in one]
    assert [(one["baseline"], one["system"], one["category"]) for one in tests] == [
        ("ours", "base", category) for category in (None, "x", "y")
    ]
    assert all(one["p_value"] > 0.05 for one in tests)  # every row is better, but the seeds are far apart
    assert framejury.replay(run).ok
    again = framejury.rejudge(run, {"mine": [rows(2), rows(3)]}, out=tmp_path / "again").to_dict()["results"]
    assert {one["system"]: one.get("seeds") for one in again} == {"ours": 3, "base": None, "mine": 2}


def test_each_seed_takes_its_turn_in_the_best_rate():
    run = framejury.score({"ours": [rows(2), rows(5), rows(6)], "base": rows(4)}, "rouge-1")
    best = {one["system"]: one for one in framejury.compare(run).to_dict()["results"] if one["metric"] == "best-rate"}
    assert (best["ours"]["value"], best["ours"]["ci_low"]) == pytest.approx((2 / 3, 0))


def test_two_judges_of_the_same_seeds_are_compared_seed_by_seed():
    def side(shift):
        values = {"a@1": 0, "a@2": 5, "a@3": 9}
        scores = [
            RowScore(str(n), s, str(n), None, "m", Score(v + shift)) for s, v in values.items() for n in range(30)
        ]
        return scored(merged(scores, {"a": tuple(values)}))["m"]["a"]

    assert difference(side(0), side(1), METRIC, 0, same_texts=True)["p_value"] < 0.001
    assert difference(side(0), side(1), METRIC, 0)["p_value"] > 0.5


def test_a_papers_table_has_one_row_for_a_list_of_files(tmp_path):
    for n in (2, 5, 6, 7):
        (tmp_path / f"{n}.json").write_text(json.dumps(rows(n)))
    (tmp_path / "paper.toml").write_text(
        '[datasets.D]\ndata = { Ours = ["5.json", "6.json", "7.json"], Base = "2.json" }\nmetrics = ["rouge-1"]\n'
        '[table]\nbaseline = "Ours"\n'
    )
    framejury.paper(tmp_path / "paper.toml", out=tmp_path / "out")
    table = (tmp_path / "out/results.md").read_text("utf-8")
    figures = [100 * fmean(2 * n / (n + 8) for n in (words, words + 1)) for words in (5, 6, 7)]
    assert f"{fmean(figures):.1f} ±{stdev(figures):.1f}" in table.replace("*", "")
    assert "Ours@" not in table
    assert framejury.replay(tmp_path / "out/runs.zip").ok


def test_the_methods_count_a_row_that_failed_in_one_seed(server, judge):
    server.judge = lambda seen: Raw("?") if "odd" in (seen.tagged("first"), seen.tagged("second")) else "tie"
    first = rows(2)
    first[0]["candidate"] = "odd"
    framejury.report(judge("pairwise", {"ours": [first, rows(3)], "base": rows(6)}), out="table.md")
    assert "Of 90 rows, 1 failed" in Path("table.md").read_text("utf-8")  # its opponent still has a game


def test_one_file_is_not_two_seeds():
    Path("one.json").write_text(json.dumps(rows(2)))
    with pytest.raises(InputError, match=r"one\.json is given for 2 seeds of 'ours'"):
        results({"ours": ["one.json", "./one.json"]})


def test_a_further_seed_does_not_become_a_rival():
    run = framejury.score({"ours": [rows(2), rows(3)]}, "rouge-1")
    with pytest.raises(InputError, match="already has a system 'ours'"):
        framejury.rejudge(run, {"ours@3": rows(4)})


def test_check_knows_that_seeds_are_no_opponents():
    assert not framejury.check({"ours": [rows(2), rows(3)]}, "pairwise").ok


def test_the_exported_number_of_seeds_is_a_whole_number():
    framejury.score({"a": [rows(2), rows(3), rows(4)], "b": rows(3)}, "rouge-1", out="run")
    framejury.export("run", "summary.csv", table="summary")
    assert [row["seeds"] for row in csv.DictReader(Path("summary.csv").read_text("utf-8").splitlines())] == ["3", ""]
