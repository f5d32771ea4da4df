"""The summary of `reliability`, each judge's cost, and the cheapest judge that is shown to be nearly the best."""

import json
import re

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import framejury
from framejury import InputError
from framejury.stats.paired import shortfall
from support.commands import candidates, read_rows, write_prompt, write_rows

SCALE = "type: scale, min: 1, max: 5"
ROWS = 120
PEOPLE = [1 + n % 5 for n in range(ROWS)]
# Each judge is wrong on other rows, and `c` on all of them.
SAID = {
    "a": [3 if n % 11 == 0 else value for n, value in enumerate(PEOPLE)],
    "b": [3 if n % 11 == 1 else value for n, value in enumerate(PEOPLE)],
    "c": [1 + n // 5 % 5 for n in range(ROWS)],
}


def priced(**prices):
    """The server counts 100 input tokens for each call, so 1,000 calls cost a tenth of the price."""
    return [
        {"name": f"hosted_vllm/{name}"} | ({} if price is None else {"input_price": price, "output_price": 0})
        for name, price in prices.items()
    ]


@pytest.fixture
def panel(server, judge):
    server.judge = lambda seen: SAID[seen.model][int(seen.tagged("text").split()[-1])]
    write_rows("people.jsonl", [{"id": n, "rater": "p", "value": value} for n, value in enumerate(PEOPLE)])
    return lambda out, rows=ROWS, **prices: judge(write_prompt(SCALE), candidates(rows), priced(**prices), out=out)


def found(*runs, **settings):
    return framejury.reliability(*runs, human="people.jsonl", **settings).to_dict()


def test_the_cheapest_good_judge_is_named_and_sub_panels_come_from_the_stored_votes(panel, server, cli):
    panel("first", a=100, b=10, c=1), panel("cached", a=100, b=10, c=1)
    server.judge = lambda seen: pytest.fail("a call was sent")
    document = found("cached", margin=0.2)
    costs = {one["rater"]: one["cost_per_1000_rows"] for one in document["judges"]}
    assert costs == approx({"hosted_vllm/a": 10, "hosted_vllm/b": 1, "hosted_vllm/c": 0.1, "panel": 11.1})
    [cheapest] = document["cheapest"]
    rows = {one["name"].replace("hosted_vllm/", ""): one for one in cheapest["candidates"]}
    assert (cheapest["name"], rows["c"]["verdict"], len(rows)) == ("hosted_vllm/b", "worse", 7)
    assert rows["b + c"]["value"] == approx(stats.pearsonr(np.add(SAID["b"], SAID["c"]), PEOPLE)[0])
    assert rows["b + c"]["cost_per_1000_rows"] == approx(1.1)
    lines = cli("reliability", "cached", "--human", "people.jsonl", "--margin", "0.2").stdout.split("\n\n")[0]
    assert lines.startswith("Summary\n") and lines.count("\n") == 3
    assert "is hosted_vllm/b, at $1.00 for 1,000 rows." in lines


def test_among_runs_an_unknown_cost_is_never_the_cheapest(panel):
    document = found(panel("dear", a=100), panel("unpriced", b=None), margin=0.2)
    assert {one["run"]: one["cost_per_1000_rows"] for one in document["judges"]} == {
        "dear": approx(10),
        "unpriced": None,
    }
    assert document["cheapest"][0]["name"] == "dear"
    assert "at an unknown cost: unpriced." in document["summary"][-1]


def test_few_ratings_show_nothing_although_the_judges_do_not_differ_clearly(panel):
    [cheapest] = found(panel("run", 12, a=100, b=10), margin=0.2)["cheapest"]
    assert cheapest["name"] is None and "too few to tell" in cheapest["reason"]


@pytest.mark.parametrize("by_verdict", [False, True])
def test_a_protocols_sub_panel_has_the_figure_and_cost_of_a_run_of_those_judges(server, judge, by_verdict):
    def said(seen):
        number = int(re.search(r"It is (\d+)", json.dumps(seen.body))[1])
        return (number % 2 == 0) != (number % {"a": 5, "b": 7, "c": 3}[seen.model] == 0)

    server.judge = said
    rows = [{"id": str(n), "candidate": f"It is {n}.", "references": ["It is."]} for n in range(30)]
    for out, prices in (("all", priced(a=100, b=10, c=1)), ("one", priced(b=10))):
        judge("support", rows, prices, out=out)
    asked = {one["id"]: {"step": one["step"], "subject": one["subject"]} for one in read_rows("all/votes.jsonl")}
    people = [{"id": one, "system": "", "rater": "p", "value": 1 - int(one) % 2} for one in asked]
    system = read_rows("all/votes.jsonl")[0]["system"]
    write_rows("people.jsonl", [one | {"system": system} | (asked[one["id"]] if by_verdict else {}) for one in people])
    [cheapest] = found("all", margin=0.1)["cheapest"]
    [ours] = [one for one in cheapest["candidates"] if one["judges"] == ["hosted_vllm/b"]]
    # It is wrong on 0, 14 and 28 of the 15 even rows, and on 7 and 21 of the 15 odd ones.
    assert (cheapest["metric"], ours["value"]) == ("balanced-accuracy", approx(25 / 30))
    assert ours["cost_per_1000_rows"] == approx(1) == found("one")["judges"][0]["cost_per_1000_rows"]
    assert len(cheapest["candidates"]) == 7


def ratings(**raters):
    return [{"id": n, "rater": name, "value": one} for name, own in raters.items() for n, one in enumerate(own)]


def test_a_file_of_judges_names_those_within_the_margin_and_says_why_it_has_no_cheapest():
    document = framejury.reliability(ratings(**SAID), human=ratings(p=PEOPLE), margin=0.2).to_dict()
    assert document["cheapest"][0]["name"] is None
    assert "none has a cost: a, b. " in document["summary"][-1] and "ratings file" in document["summary"][-1]


def test_the_summary_calls_neither_a_contrary_judge_nor_an_often_silent_one_the_best():
    truth = PEOPLE[:40]
    judges = ratings(contrary=[6 - one for one in truth], silent=truth[:20] + [None] * 20, fair=SAID["a"][:40])
    document = framejury.reliability(judges, human=ratings(p=truth)).to_dict()
    assert [one["rater"] for one in document["judges"]] == ["fair", "contrary", "silent"]
    assert document["summary"][0].startswith("fair has pearson") and "best of 2" in document["summary"][0]


def test_the_summary_has_a_lone_judge_once_and_names_the_half(server, judge):
    server.judge = lambda seen: int(seen.tagged("text").split()[-1]) % 2 == 0
    judge(write_prompt("type: bool"), candidates(12), "a", out="run")
    asked = [{key: one[key] for key in ("id", "system", "step", "subject")} for one in read_rows("run/votes.jsonl")]
    write_rows("people.jsonl", [one | {"rater": "p", "value": n % 3 == 0} for n, one in enumerate(asked)])
    document = found("run", part="tune")
    assert [one["rater"] for one in document["judges"]] == ["hosted_vllm/a"]
    assert "tune half" in document["summary"][0] and "best of" not in document["summary"][1]


def test_a_margin_needs_people_and_a_size_that_makes_sense():
    with pytest.raises(InputError, match="--human"):
        framejury.reliability("run", margin=0.05)
    with pytest.raises(InputError, match="above 0 and under 1"):
        found("run", margin=5)


def named(groups, loss, labels, best, trials=300):
    """How often a judge that is worse by `loss` passes at a margin of 0.05, as one of two. A group has 4 like rows."""
    random, group, passed = np.random.default_rng(0), np.repeat(np.arange(groups), 4), 0

    def noise():
        return (random.normal(size=groups)[group] + random.normal(size=len(group))) / np.sqrt(2)

    for _ in range(trials):
        truth = noise()
        if labels:
            truth = truth > 0
            said, rival = (truth != (random.random(groups)[group] > share) for share in (best - loss, best))
        else:
            said, rival = (r * truth + np.sqrt(1 - r**2) * noise() for r in (best - loss, best))
        passed += shortfall(said, rival, truth, group, labels, 0.05 / 2)[1] < 0.05
    return passed / trials


@pytest.mark.parametrize("labels", [False, True])
def test_a_judge_worse_by_the_margin_is_seldom_named_and_an_equal_one_is_when_ratings_are_many(labels):
    for groups in (20, 100, 500):
        for best in (0.8, 1):
            assert named(groups, 0.05, labels, best) <= 0.05
    assert named(2500, 0, labels, 0.8, trials=30) >= 0.9
