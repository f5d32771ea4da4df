"""`reliability` on people's answers to a run's own questions, and its table for a paper."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx

import framejury
from framejury import InputError
from framejury.analysis.reliability.findings import part_of
from framejury.analysis.reliability.verdicts import _differs
from framejury.runs.stored import StoredRun
from support.commands import candidates, read_rows, write_prompt, write_rows
from support.loopback import Raw
from support.ratings import one, ratings

# The people tie on question 5, and judge c fails on question 0.
PEOPLE = {"ann": "yyynny", "bob": "yyynnn"}
JUDGES = {"a": "yyynny", "b": "ynnnyy", "c": "-ynnnn"}


@pytest.fixture
def run(server, judge):
    def reply(seen):
        return {"y": True, "n": False}.get(JUDGES[seen.model][int(seen.tagged("text").split()[-1])], Raw("Hmm."))

    server.judge = reply
    made = judge(write_prompt("type: bool"), candidates(6), "abc", out="run")
    place = {key: next(StoredRun("run").records("votes.jsonl"))[key] for key in ("system", "step", "subject")}
    answers = {rater: [{"y": "yes", "n": "no"}[letter] for letter in own] for rater, own in PEOPLE.items()}
    write_rows("people.jsonl", [row | place for row in ratings(**answers)])
    return made


def test_each_judge_and_the_panel_are_set_against_people_beside_peoples_own_agreement(run):
    found = framejury.reliability(run, human="people.jsonl", out="table.md")
    raters = [*(f"hosted_vllm/{name}" for name in "abc"), "panel"]
    accuracies = [one(found, "accuracy", rater=rater) for rater in raters]
    assert [(r["value"], r["n"]) for r in accuracies] == [(1, 5), (approx(2 / 5), 5), (3 / 4, 4), (approx(4 / 5), 5)]
    assert one(found, "people-agreement")["value"] == approx(5 / 6)
    assert one(found, "rest-agreement", rater="panel")["value"] == approx((5 / 6 + 4 / 6) / 2)
    counts = [(c["rater"], c["questions"], c["failed"], c["people_tied"]) for c in found.to_dict()["verdicts"]]
    assert counts == list(zip(raters, [6] * 4, [0, 0, 1, 0], [1] * 4, strict=True))
    test = one(found, "balanced-accuracy-difference", name_a=raters[0], name_b=raters[1])
    assert (test["value"], test["n"], test["p_value"]) == (approx((1 / 3 + 1 / 2) / 2 - 1), 5, 2 / 8)
    lines = Path("table.md").read_text("utf-8").splitlines()
    assert lines[0] == "| Rater | Accuracy | Balanced accuracy | Agreement with others | n | No verdict |"
    assert [line.split(" | ")[-2:] for line in lines[4:7]] == [["5", "1 |"], ["6", "0 |"], ["6", "– |"]]
    assert "“No verdict” counts the other rated questions" in lines[-1]
    assert lines[5].startswith("| panel | 0.800 [") and lines[6].startswith("| People | – | – | 0.833 [")


def test_answers_saved_as_floats_are_read_and_names_that_differ_in_case_get_a_warning(run):
    rows = read_rows("people.jsonl")
    again = {"yes": "1.0", "no": "0.0", "ann": "ann", "bob": "Ann"}
    write_rows("again.jsonl", [row | {key: again[row[key]] for key in ("value", "rater")} for row in rows])
    found = framejury.reliability(run, human="again.jsonl")
    assert one(found, "people-agreement")["value"] == approx(5 / 6)
    assert any("'Ann' (line " in warning and "may be one rater" in warning for warning in found.warnings)


def test_questions_take_their_groups_from_the_ratings_if_the_run_has_none(run):
    write_rows("one-video.jsonl", [row | {"group": "video"} for row in read_rows("people.jsonl")])
    found = framejury.reliability(run, human="one-video.jsonl", part=part_of("video"))
    assert [count["questions"] for count in found.to_dict()["verdicts"]] == [6] * 4
    assert one(found, "accuracy", rater="panel")["ci_low"] is None


def test_the_questions_on_which_judges_and_people_differ_are_listed(run, cli):
    listed = framejury.reliability("run", human="people.jsonl").to_dict()["disagreements"]
    assert [question["id"] for question in listed] == ["2", "1", "4"]  # the panel's own comes first
    assert (listed[0]["people"], listed[0]["panel"]) == ({"ann": True, "bob": True}, False)
    assert [judge["value"] for judge in listed[0]["judges"]] == [True, False, False]
    assert json.loads(cli("reliability", "run", "--human", "people.jsonl", "--json").stdout)["disagreements"] == listed
    printed = cli("reliability", "run", "--human", "people.jsonl").stdout
    assert "a judge and people differ: 3" in printed and "People: ann: yes, bob: yes\n  Panel: no" in printed


def test_two_runs_are_tested_on_one_half_of_the_rated_questions(run, judge):
    first, second = (judge("q.v1.jinja", candidates(6), name, out=name) for name in "ab")
    part = part_of("0")
    found = framejury.reliability(first, second, human="people.jsonl", part=part)
    test = one(found, "pearson-difference")
    assert (test["name_a"], test["name_b"]) == ("a", "b")
    assert test["n"] == sum(part_of(str(n)) == part for n in range(6)) < 6


@pytest.fixture
def tables():
    people = ["cat", "dog"] * 10
    judged = ratings(**{"50%_b|x & \\y": ["cat"] * 20, "good": people})
    return lambda out: framejury.reliability(judged, human=ratings(p=people, q=people), out=out)


def test_the_table_marks_the_best_and_those_significantly_under_it(tables):
    tables("agreement.md")
    _, _, weak, good, people, _, caption = Path("agreement.md").read_text("utf-8").splitlines()
    assert weak.startswith(r"| 50%\_b\|x \& \\y | 0.500 [") and "| 0.500† [" in weak and weak.endswith("| 20 |")
    assert good.count("**1.000**") == 3 and "†" not in good and people.startswith("| People | – | – | 1.000 [")
    assert "permutation test over groups" in caption and "Holm" in caption
    with pytest.raises(InputError, match=r"must end in \.tex or \.md"):
        tables("agreement.csv")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(tables):
    tables("agreement.tex")
    assert r"50\%\_b\textbar{}x \&" in Path("agreement.tex").read_text("utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "agreement.tex"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_options_and_scales_are_compared_at_their_own_level(server, judge):
    for answer, said, people, figure, differing in (
        ("type: choice, options: [cat, dog]", ["cat", "dog", "dog"], ["cat", "dog", "cat"], ("accuracy", 2 / 3), ["2"]),
        ("type: scale, min: 0, max: 4", [0, 1, 1], [0, 0, 1], ("pearson", 0.5), ["1"]),
    ):
        server.judge = lambda seen, said=said: said[int(seen.tagged("text").split()[-1])]
        run = judge(write_prompt(answer, name=f"{figure[0]}.v1"), candidates(3), out=figure[0])
        place = {key: next(StoredRun(run).records("votes.jsonl"))[key] for key in ("system", "step", "subject")}
        found = framejury.reliability(run, human=[row | place for row in ratings(ann=people)])
        assert one(found, figure[0], rater="panel")["value"] == approx(figure[1])
        assert [question["id"] for question in found.to_dict()["disagreements"]] == differing
        assert not any(result["section"] == "differences" for result in found.to_dict()["results"])


@pytest.mark.parametrize(("answer", "labels"), [("bool", [True, False]), ("choice, options: [p, q]", ["p", "q"])])
def test_a_panel_s_ties_on_whole_rows_are_counted_beside_its_figure(server, judge, cli, answer, labels):
    """The two judges split on rows 2, 3 and 4, and people did not rate row 4."""
    said = {"a": [0, 1, 0, 0, 0], "b": [0, 1, 1, 1, 1]}
    server.judge = lambda seen: labels[said[seen.model][int(seen.tagged("text")[-1])]]
    run = judge(write_prompt(f"type: {answer}"), candidates(5), "ab", out="run", min_coverage=0)
    write_rows("people.jsonl", ratings(ann=labels * 2))
    found = one(framejury.reliability(run, human="people.jsonl", out="t.md"), "accuracy", rater="panel")
    assert (found["value"], found["n"], found["no_verdict"]) == (1, 2, 2)
    assert re.search(r"\| panel \|.* \| 2 \| 2 \|\n", Path("t.md").read_text("utf-8"))
    assert "| panel | 1.000" in Path("t.md").read_text("utf-8")  # the highest figure, and yet not bold
    printed = cli("reliability", "run", "--human", "people.jsonl").stdout
    if answer == "bool":  # it has correlations too, so the judges stand side by side
        assert re.search(r"metric +panel .*\n(.+\n)*?q +accuracy +1\.000 .* 2 / 4 / 4 +2 / 0 / 0\n", printed)
    else:
        assert re.search(r"rater +accuracy .* no verdict\nq +panel +1\.000 .* 2 +2\n", printed)
    assert "(leaving out 2 on which it has no verdict)" in " ".join(printed.split())


def test_a_question_that_one_judge_got_alone_is_no_verdict_of_the_panel(server, judge):
    first, second = (
        write_prompt("type: bool", name + "\n{{ candidate }}", name=f"{name}.v1") for name in ("one", "two")
    )

    async def chained(panel, item):
        verdict = await panel.ask(first, candidate=item.candidate)
        if verdict.value:
            verdict = await panel.ask(second, candidate=item.candidate)
        return {"both": framejury.share([verdict])}

    server.judge = lambda seen: seen.model == "a" or "text 0" in seen.text
    run = judge(chained, candidates(2), "abc", out="run", by_judge=True)
    people = [row | {"system": "default", "step": "two.v1", "subject": ""} for row in ratings(ann=["yes", "no"])]
    found = framejury.reliability(run, human=people)
    accuracies = [one(found, "accuracy", rater=rater) for rater in ("hosted_vllm/a", "panel")]
    assert [(result["value"], result["n"]) for result in accuracies] == [(0.5, 2), (1, 1)]


def test_a_weighted_score_differs_from_people_only_if_it_is_nearer_another_point():
    differ = [_differs({"value": value, "level": "ordinal"}, [4, 4]) for value in (3.97, 4.2, 3.5, 3.1, 5)]
    assert differ == [False, False, True, True, True]
