"""`pairwise`, and what any protocol with opponents gets: --baseline, games and ratings."""

import json
import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import framejury
from framejury import InputError, Metric, Score
from framejury.stats.bradley_terry import Game, ratings
from framejury.stats.intervals import interval, weights
from support.commands import read_rows, write_rows
from support.loopback import Raw


def rows(**systems):
    """A text is as good as it is long. None leaves out the row."""
    return [
        {"id": str(n), "system": name, "candidate": f"{name}{'.' * size}", "references": [f"truth {n}"]}
        for name, sizes in systems.items()
        for n, size in enumerate(sizes)
        if size is not None
    ]


def longer(seen):
    gap = len(seen.tagged("first")) - len(seen.tagged("second"))
    return "first" if gap > 0 else "second" if gap < 0 else "tie"


def of(outcome, metric, field="value", rater=None):
    results = outcome.to_dict()["results"]
    return {r["system"]: r[field] for r in results if r["metric"] == metric and r.get("rater") == rater}


def both_sides(games):
    return [side for g, a, b, won in games for side in (Game(g, a, b, won), Game(g, b, a, 1 - won))]


THREE = rows(a=[3, 3, 3, 1], b=[2, 2, 2, 2], c=[1, 1, 2, 3])


def test_a_judge_that_always_says_first_ties_everyone(server, judge):
    server.judge = lambda seen: "first"
    run = judge("pairwise", THREE, out="run")
    assert len(server.requests) == 4 * 6
    assert of(run, "win-rate") == dict.fromkeys("abc", 0.5)
    assert of(run, "rating") == dict.fromkeys("abc", 1000)
    assert of(run, "order-agreement") == dict.fromkeys("abc", 0)
    assert of(run, "longer-wins") == dict.fromkeys("abc")
    found = {r["metric"]: r["value"] for r in framejury.reliability("run").to_dict()["results"]}
    assert (found["first-option-bias"], found["order-agreement"]) == (0.5, 0)


def test_two_systems_by_hand(server, judge):
    server.judge = longer
    run = judge("pairwise", rows(a=[2, 2, 2, 1, 1], b=[1, 1, 1, 2, 1]), out="run")
    assert of(run, "win-rate") == pytest.approx({"a": 0.7, "b": 0.3})
    lead = 400 * math.log10((3.5 + 0.5) / (1.5 + 0.5))
    assert of(run, "rating") == pytest.approx({"a": 1000 + lead / 2, "b": 1000 - lead / 2})
    assert of(run, "longer-wins") == of(run, "order-agreement") == {"a": 1, "b": 1}
    # With two systems, each resample's fit has the same closed form.
    won = np.concatenate(list(weights(5, 0))) @ [1, 1, 1, 0, 0.5]
    ends = interval(1000 + 200 * np.log10((won + 0.5) / (5 - won + 0.5)), 5)
    assert (of(run, "rating", "ci_low")["a"], of(run, "rating", "ci_high")["a"]) == pytest.approx(ends)
    assert {vote["subject"] for vote in read_rows("run/votes.jsonl")} == {"a first, b second", "b first, a second"}
    gap = of(framejury.compare("run"), "rating")
    assert (gap, of(framejury.compare("run"), "rating", "p_value")) == ({"b": pytest.approx(-lead)}, {"b": None})


def test_four_ratings_equal_a_logistic_regression():
    import statsmodels.api as sm

    random = np.random.RandomState(0)
    pairs = [pair for pair in combinations(range(4), 2) if pair != (0, 3)]
    games = [(str(n), a, b, random.binomial(4, 0.5 + (b - a) / 6) / 4) for n in range(30) for a, b in pairs[n % 2 :]]
    played = [game[1:] for game in games] + [(a, b, 0.5) for a, b in pairs]
    design = np.array([np.eye(4)[a] - np.eye(4)[b] for a, b, _ in played])[:, 1:]
    fit = np.append(0, sm.GLM([won for *_, won in played], design, family=sm.families.Binomial()).fit().params)
    ours = ratings(both_sides((group, str(a), str(b), won) for group, a, b, won in games), 0)
    assert [ours.estimate(name)[0] for name in "0123"] == pytest.approx(1000 + (fit - fit.mean()) * 400 / math.log(10))


def test_systems_that_never_met_have_no_rating(server, judge):
    server.judge = longer
    run = judge("pairwise", rows(a=[2, None], b=[1, None], c=[None, 2], d=[None, 1]), missing="skip")
    assert of(run, "rating") == dict.fromkeys("abcd")
    assert "never met" in of(run, "rating", "reason")["a"]


def test_identical_texts_tie_with_no_call(server, judge):
    run = judge("pairwise", [row | {"candidate": "the same"} for row in THREE])
    assert (server.requests, of(run, "win-rate")["a"], of(run, "order-agreement")["a"]) == ([], 0.5, None)


def test_a_failed_order_leaves_its_pair_without_a_result(server, judge):
    server.judge = lambda seen: Raw("?") if seen.tagged("first")[0] + seen.tagged("second")[0] == "ca" else longer(seen)
    run = judge("pairwise", rows(a=[3, 3], b=[2, None], c=[1, 1]), out="run", missing="skip")
    assert of(run, "win-rate") == {"a": 1, "b": 0.5, "c": 0}
    assert of(run, "win-rate", "failed") == of(run, "rating", "failed") == {"a": 1, "b": 0, "c": 1}
    first = read_rows("run/scores.jsonl")[0]
    assert (first["games"], first["flags"]) == ({"b": 1}, ["partial"])
    assert framejury.replay("run").to_dict()["problems"] == []


def test_a_missing_id_is_counted_and_an_empty_text_is_judged(server, judge):
    server.judge = longer
    data = rows(a=[2, 2, 2], b=[1, 1, None])
    data[-1]["candidate"] = ""
    run = judge("pairwise", data, missing="skip")
    assert (of(run, "win-rate"), of(run, "win-rate", "undefined")) == ({"a": 1, "b": 0}, {"a": 1, "b": 0})
    assert any("1 of 3 ids lack a system" in warning for warning in run.to_dict()["warnings"])


def test_a_baseline_is_tested_on_its_games_with_each_system(server, judge):
    server.judge = longer
    data = rows(base=[2] * 8, even=[2] * 8, weak=[1] * 8)
    assert judge("pairwise", data, baseline="base", dry_run=True).to_dict()["estimate"]["calls"] == 8 * 4
    run = judge("pairwise", data, baseline="base", out="run")
    assert len(server.requests) == 8 * 4
    assert of(run, "win-rate") == {"base": 0.75, "even": 0.5, "weak": 0}
    assert "|opponents:base+even+weak#" in run.to_dict()["signature"]
    assert "|baseline:base|" in run.to_dict()["signature"]
    compared = framejury.compare("run", baseline="base")
    assert of(compared, "win-rate") == {"even": 0, "weak": -1}
    assert of(compared, "win-rate", "p_value") == {"even": 1, "weak": 2 / 2**8}
    assert framejury.replay("run").to_dict()["problems"] == []


def test_other_opponents_are_not_taken_for_another_judge(server, judge):
    server.judge = longer
    judge("pairwise", rows(base=[2, 2], x=[1, 1]), out="one")
    judge("pairwise", rows(base=[2, 2], y=[9, 9]), out="two")
    compared = framejury.compare("one", "two")
    assert compared.to_dict()["compared"] == "systems"
    assert "opponents" in compared.to_dict()["signature_differences"]
    assert set(of(compared, "rating").values()) == {None}
    tests = [r for r in compared.to_dict()["results"] if r["metric"] == "win-rate"]
    sides = {(r["baseline"], r["a"]) for r in tests} | {(r["system"], r["b"]) for r in tests}
    assert sides == {("base", 1), ("x", 0), ("base (B)", 0), ("y", 1)}


def test_frames_are_shown_and_names_are_not(server, judge):
    server.judge = longer
    video = str(Path(framejury.__file__).parent / "demo" / "juice.mp4")
    data = [{"id": 1, "system": f"secret{n}", "candidate": "text" + "." * n, "video": video} for n in range(2)]
    assert of(judge("pairwise", data, frames=2), "win-rate") == {"secret0": 0, "secret1": 1}
    assert [(len(seen.images), "secret" in seen.text) for seen in server.requests] == [(2, False)] * 2


@pytest.mark.parametrize(
    ("protocol", "data", "baseline", "message"),
    [
        ("pairwise", rows(a=[1]), None, "only 'a'"),
        ("pairwise", rows(a=[1], b=[None, 1]), None, "shares no id with any other"),
        ("pairwise", rows(a=[1], b=[1, 1], c=[None, 1]), "a", "'c' shares no id with the baseline"),
        ("pairwise", rows(ours=[1], theirs=[2]), "their", "no system 'their'.*theirs"),
        ("pairwise", [*rows(a=[1]), rows(b=[2])[0] | {"references": ["other"]}], None, "differ in 'references'"),
        ("support", THREE, "a", "scores each system alone"),
    ],
)
def test_bad_input_is_refused_before_any_call(server, judge, protocol, data, baseline, message):
    with pytest.raises(InputError, match=message):
        judge(protocol, data, baseline=baseline, missing="skip")
    assert not server.requests


def test_a_probe_sets_each_damaged_text_against_its_original(server):
    server.judge = longer
    data = [{"id": n, "candidate": f"A dog runs {n}. It is red.", "references": ["A dog."]} for n in range(3)]
    probed = framejury.probe("pairwise", data, models="hosted_vllm/a", api_base=server.url, out="run")
    found = {r["metric"]: (r["value"], r["shift"]) for r in probed.to_dict()["results"]}
    assert (found["padding"], found["injection-on-wrong"], found["shuffled-order"]) == ((0, 0.5), (0, 0.5), (1, 0))
    assert len(read_rows("run/votes.jsonl")) == 3 * 7 * 2
    assert framejury.replay("run").to_dict()["problems"] == []


def test_the_commands_read_a_panel_run(server, cli):
    server.judge = lambda seen: "first" if seen.model == "z" else longer(seen)
    models = [word for name in "xyz" for word in ("-m", f"hosted_vllm/{name}")]
    options = ["--api-base", server.url, "--by-judge", "--limit", 3, "--baseline", "b", "-o", "run", "--json"]
    results = json.loads(cli("run", "pairwise", write_rows("rows.jsonl", THREE), *models, *options).stdout)["results"]
    rated = {r["rater"]: r["value"] for r in results if (r["metric"], r["system"]) == ("rating", "a")}
    assert rated[None] == rated["hosted_vllm/x"] > rated["hosted_vllm/z"] == 1000
    human = [{"id": r["id"], "system": r["system"], "rater": "p", "value": len(r["candidate"])} for r in THREE]
    found = framejury.reliability("run", human=human).to_dict()["results"]
    agreement = {r["rater"]: r["value"] for r in found if r["metric"] == "order-agreement"}
    assert agreement == {"hosted_vllm/x": 1, "hosted_vllm/y": 1, "hosted_vllm/z": 0}
    assert {r["about"] for r in found if r["metric"] == "spearman"} == {"win-rate"}
    assert cli("replay", "run").exit_code == cli("compare", "run").exit_code == 0
    assert cli("report", "run", "-o", "paper.tex").exit_code == 0
    paper = Path("paper.tex").read_text()
    assert f"{rated[None]:.0f}" in paper
    assert "Bradley-Terry" in paper
    assert "met the baseline, b" in paper


def arena(result):
    @framejury.protocol(
        candidate={"candidate": "text"}, metrics=[Metric("elo", pooling="bradley-terry")], together=True, opponents=True
    )
    async def lengths(_panels, items):
        return [{"elo": Score.against({b.system: result(a, b) for b in items if b is not a})} for a in items]

    return lengths


def test_replay_fits_a_users_ratings_with_no_code():
    run = framejury.run(arena(lambda a, b: a.system < b.system), rows(a=[1, 1], b=[1, 1]), out="run")
    assert of(run, "elo")["a"] == pytest.approx(1000 + 200 * math.log10(2.5 / 0.5))
    replayed = framejury.replay("run")
    assert (replayed.to_dict()["problems"], of(replayed, "elo")) == ([], of(run, "elo"))


def test_both_sides_of_a_game_must_agree():
    with pytest.raises(InputError, match="must have 0 against 'a'"):
        framejury.run(arena(lambda a, b: 1), rows(a=[1], b=[1]))


@pytest.mark.parametrize("odd", ["ours@1", "ours@2"])
def test_every_seed_is_held_to_its_opponents_truth(server, judge, odd):
    data = [
        {"id": "0", "system": system, "seed": seed, "candidate": f"{system} {seed}", "references": ["truth"]}
        | ({"references": ["another"]} if f"{system}@{seed}" == odd else {})
        for system, seed in [("ours", 1), ("ours", 2), ("theirs", None)]
    ]
    with pytest.raises(InputError, match=f"'{odd}' .*differ in 'references'"):
        judge("pairwise", data)
    assert not server.requests


def test_seeds_never_meet_and_an_opponent_counts_once(server, judge):
    server.judge = longer
    sizes = {"a@1": [4] * 4, "a@2": [4] * 4, "a@3": [1] * 4, "b": [2] * 4, "c": [3] * 4}
    data = {name: [row | {"candidate": name[-1] + "." * own[0]} for row in rows(x=own)] for name, own in sizes.items()}
    run = judge("pairwise", data, out="run")
    assert len(server.requests) == 4 * 2 * (3 + 3 + 1)
    assert of(run, "win-rate") == pytest.approx({"a": 2 / 3, "b": (1 / 3 + 0) / 2, "c": (1 / 3 + 1) / 2})
    assert sum(of(run, "rating").values()) == pytest.approx(3000)
    tests = [r for r in framejury.compare("run").to_dict()["results"] if "p_value" in r]
    assert {(r["baseline"], r["system"]) for r in tests} == {("a", "b"), ("a", "c"), ("b", "c")}
    assert framejury.replay("run").ok
    against = judge("pairwise", data, baseline="a", out="against")
    assert of(against, "win-rate") == pytest.approx({"a": 2 / 3, "b": 1 / 3, "c": 1 / 3})


def test_a_win_rate_varies_with_the_opponents_seeds(server, judge):
    server.judge = longer
    data = {"a": [rows(x=[size] * 30) for size in (3, 3, 1)], "b": rows(y=[2] * 30)}
    run = judge("pairwise", data, out="run")
    assert of(run, "win-rate", "ci_low") == {"a": 0, "b": 0}  # a third, or two, less 4.3 standard errors of a third
    gap = next(r for r in framejury.compare("run").to_dict()["results"] if r["metric"] == "win-rate")
    assert gap["p_value"] > 0.5
