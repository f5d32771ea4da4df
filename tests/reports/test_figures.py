"""`report --curve` and `report --example`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import framejury
from framejury.reports import plots
from framejury.schemas.errors import InputError
from support.loopback import Raw
from support.tables import graded, written  # noqa: F401


def texts(svg):
    return [node.text.replace("\xa0", " ") for node in ElementTree.fromstring(svg).findall(".//{*}text") if node.text]


@pytest.mark.parametrize(
    "expected",
    [
        {"step-500": 500, "ckpt_10000": 10000, "2k": 2000, "gpt-4": None, "gpt-5": None},
        {"qwen2.5-7b-step200": 200, "qwen2.5-3b-step1.5k": 1500, "qwen2.5-7b-step1_000": 1000, "qwen2.5-7b": None},
        {"a-100": 100, "a-20": 20, "b-100": 100, "b-20": 20, "base": None, "gpt-4o": None},
        {"qwen2.5-0.5B": 5e8, "qwen2.5-7B": 7e9},
        {"lr1e-4": 0.0001, "lr3e-5": 0.00003},
    ],
)
def test_the_number_in_a_name(expected):
    points = plots._points({name: name for name in expected})
    assert {name: points[name].x if name in points else None for name in expected} == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("r8-100 r8-200 r16-100", "'r8-100' could be plotted at 8 or 100"),
        ("epoch1-step5 epoch2-step10", "could be plotted at 1 or 5"),
        ("1k 2k 2000", "'2k' and '2000' are at the same number"),
        ("a-100 a-200 gpt-4 gpt-5", "no common range"),
        ("ours base-1", "needs two systems"),
    ],
)
def test_an_unclear_number_is_refused(names, message):
    with pytest.raises(InputError, match=message):
        plots._points({name: name for name in names.split()})


def test_a_curve_goes_in_numeric_order(cli, graded):
    run = graded({"step-1000": [5, 5], "step-200": [1, 1], "mid": [2, 2], r"$\base$": [3, 3]})
    svg = written(cli, run, "--curve", "--name", "mid=step-400", out="c.svg")
    marks = ElementTree.fromstring(svg).findall(".//{*}g[@clip-path]/{*}use[@x]")[-3:]
    for axis in "xy":
        first, second, third = (float(node.get(axis)) for node in marks)
        assert (second - first) / (third - first) == pytest.approx(1 / 4)
    assert {"Step", r"$\base$"} <= set(texts(svg))
    assert b"/FontFile2" in framejury.report(run, "c.pdf", curve=True).read_bytes()
    assert "ends in .pdf or .svg" in cli("report", run, "--curve").output


def test_an_example_marks_each_claim_by_its_verdict(cli, judge, server):
    server.judge = lambda seen: {"A dog runs.": True, r"It has $5 \o$.": False}.get(seen.tagged("claim"), Raw("Hm."))
    video = Path(framejury.__file__).parent / "demo" / "tree.mp4"
    row = {"id": 7, "system": "s", "candidate": r"A dog runs. It has $5 \o$. Пёс спит.", "video": str(video)}
    judge("grounding", [row], out="run")
    svg = written(cli, "run", "--example", 7, out="e.svg")
    assert {"A dog runs. ✓", r"It has $5 \o$. ✗", "Пёс спит. ?", "not supported ✗"} <= set(texts(svg))
    assert svg.count("<image") == 4
    assert "no row has the id '8'" in cli("report", "run", "--example", 8, "-o", "f.pdf").output


def test_an_example_lists_reworded_claims_and_not_the_references_facts(cli, judge, server):
    facts = {"A red dog runs.": ["The dog is red."], "A cat sits.": ["There is a cat."]}
    server.judge = lambda seen: facts.get(seen.tagged("sentence"), False)
    judge("prisma", [{"id": 1, "candidate": "A red dog runs.", "reference": "A cat sits."}], out="run")
    shown = texts(written(cli, "run", "--example", 1, out="e.svg"))
    assert {"A red dog runs.", "The dog is red. ✗"} <= set(shown)
    assert not any("There is a cat" in text for text in shown)


def test_an_example_from_a_score_run_has_only_texts():
    framejury.score([{"id": 1, "system": "s", "candidate": "a dog", "reference": "a cat"}], metrics="bleu-1", out="run")
    assert texts(framejury.report("run", "e.svg", example=1).read_text()) == ["Reference", "a cat", "s", "a dog"]
