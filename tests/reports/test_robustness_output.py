"""`robustness` at equal length, and as a table and a paragraph for a paper."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import framejury
from support.commands import write_prompt
from support.tables import graded, pdflatex  # noqa: F401

ODD = r"a_b & 50% \input{x} | *c*"


def wordy(means, word=" dog", ids=80):
    random = np.random.RandomState(0)
    return pd.DataFrame(
        {"id": str(n), "system": system, "words": words, "candidate": f"{system}{n}" + word * words}
        for n in range(ids)
        for system, mean in means.items()
        for words in [mean + random.randint(-8, 9)]
    )


@pytest.mark.parametrize("word", [" dog", "狗"])
def test_a_judge_of_length_alone_holds_but_not_at_equal_length(judge, server, word):
    server.judge = lambda seen: seen.text.count(word) // (5 if seen.model == "a" else 4)
    rows = wordy({"short": 12, "long": 18, "huge": 40}, word)
    judge(write_prompt("type: scale, min: 0, max: 12"), rows.drop(columns="words"), "ab", out="run")
    found = framejury.robustness("run", baseline="short").to_dict()
    long, huge = (next(one for one in found["results"] if one["system"] == name) for name in ("long", "huge"))
    words = rows.pivot(index="id", columns="system", values="words")
    scores = (words // 5 + words // 4) / 2
    _, intercept = np.polyfit(words["long"] - words["short"], scores["long"] - scores["short"], 1)
    assert (long["verdict"], long["length_controlled"]) == ("holds", pytest.approx(intercept, abs=1e-7))
    assert long["length_controlled_low"] < 0 < long["length_controlled_high"] < long["value"] / 4
    assert (huge["length_controlled"], huge["length_reason"]) == (None, "the lengths hardly overlap")
    assert "0 of 1 keep their direction" in found["notes"][0]
    assert "can undervalue a text that is longer because it covers more" in found["notes"][1]


def test_a_pairwise_judge_that_picks_the_longer_text_finds_nothing_at_equal_length(judge, server):
    def longer(seen):
        first, second = (text.count("dog") for text in re.findall(r"(?:short|long)\d+((?: dog)+)", seen.text))
        return "tie" if first == second else "first" if first > second else "second"

    server.judge = longer
    rows = wordy({"short": 12, "long": 18}).drop(columns="words").assign(references="A cat.")
    judge("pairwise", rows, "ab", out="run")
    [result] = framejury.robustness("run").to_dict()["results"]
    assert abs(result["value"]) > 0.5
    assert (result["length_controlled"], result["length_controlled_low"]) == (0, None)


def test_a_paper_gets_a_table_and_a_paragraph_in_which_names_stay_text(graded, server, cli, pdflatex):
    graded({ODD: "5" * 12, "mid": "3" * 12, "low": "2" * 12}, "one")
    grades = {"5": 4, "3": 2, "2": 2}
    server.judge = lambda seen: grades[seen.text.split()[-1]]
    framejury.rejudge("one", models=["hosted_vllm/b"], api_base=server.url, out="two")
    for out in ("r.md", "r.tex"):
        assert cli("robustness", "one", "two", "-o", out).exit_code == 0
    assert re.search(r"\| mid vs. low \| 0.500 \| 1.000 \| depends \| 2 \| 0.500 \|", Path("r.md").read_text())
    assert r"\| \*c\* vs. low | **2.500** |" in Path("r.md").read_text()
    printed = pdflatex("r.tex")
    assert r"& 50% \input{x} | *c* vs. mid 2.000" in printed
    assert "holds in 2, depends on the condition in 1" in printed
    assert "mid beats low, but that is not significant under two" in printed
    assert re.search(r"The run two was judged by hosted.?_vllm/b, using \w+\.v1\.", Path("r.md").read_text())

    Path("r.tex").write_text("mine")
    assert "--overwrite" in cli("robustness", "one", "two", "-o", "r.tex").output
    assert Path("r.tex").read_text() == "mine"
    assert cli("robustness", "one", "two", "-o", "r.tex", "--overwrite").exit_code == 0
    assert "must end in .tex or .md" in cli("robustness", "one", "two", "-o", "r.pdf").output


def test_a_difference_that_no_condition_finds_is_still_printed(cli):
    rows = [(n, system, rater, int(system == "b" and n < 2)) for n in range(8) for system in "ab" for rater in "xy"]
    pd.DataFrame(rows, columns=["id", "system", "rater", "value"]).to_csv("ratings.csv", index=False)
    # Two of eight ids differ, and two of their four swaps are as extreme.
    assert "b minus a is 0.25 on average (Holm p = 0.5)." in cli("robustness", "ratings.csv").output


def test_many_pairs_are_counted_and_ratings_have_no_lengths():
    ratings = pd.DataFrame(
        {"id": n, "system": f"s{system}", "rater": rater, "metric": "m", "value": n % 3 + (system == 0) + shift}
        for n in range(20)
        for system in range(13)
        for shift, rater in enumerate("ab")
    )
    results = framejury.robustness(ratings, out="r.md").to_dict()["results"]
    assert {(one["length_controlled"], one["length_reason"]) for one in results} == {(None, "the texts are not stored")}
    assert "| m | 78 | 12 | 0 | 66 |\n" in Path("r.md").read_text()
