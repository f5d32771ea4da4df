"""Comparisons, reports and rating go by what a protocol declares. Expected values are worked out by hand."""

from pathlib import Path

import pytest
from pytest import approx

import framejury
from framejury import Metric
from support.browser import browser, server  # noqa: F401
from support.commands import write_prompt
from support.judges import frames  # noqa: F401
from support.pages import show, texts  # noqa: F401
from support.rating_server import get, served
from support.ratings import TRUE_ROWS, one
from support.tables import written

TOLD = """---
description: Which of these claims does the text back?
inputs: {text: text, claims: texts}
answer: {type: bool, each: claims}
---
{{ text | tagged("text") }}

{{ claims | numbered }}
"""


@pytest.fixture
def stories(judge, server):
    """A run on a field with a name of its own. Judge a backs every event, and any other all but the second."""
    prompt = Path("told.v1.jinja").resolve()
    prompt.write_text(TOLD)

    @framejury.protocol(candidate={"story": "text"}, truth={"events": "texts"}, metrics=[Metric("recall", label="R")])
    async def events(panel, item):
        return {"recall": framejury.share(await panel.ask_each(str(prompt), text=item.story, claims=item.events))}

    def run(story, out, models="a", **settings):
        server.judge = lambda seen: {"1": True, "2": seen.model == "a", "3": True}
        rows = [{"id": 1, "story": story, "events": ["Rain falls.", "A dog barks.", "Rain falls."]}]
        return judge(events, rows, models, out=out, **settings)

    return run


@framejury.protocol(
    candidate={"marks": "text"},
    metrics=[Metric("precision"), Metric("recall"), Metric("f1", harmonic_of=("precision", "recall"))],
    description="marks given by hand",
)
async def marked(panel, item):
    precision, recall = (None if mark == "-" else float(mark) for mark in item.marks.split())
    return {"precision": framejury.Score(None, "undefined") if precision is None else precision, "recall": recall}


MARKS = {"x": ["1 0.5", "0.5 0.5", "- 0.2"], "y": ["1 1", "1 0.5", "0.4 0.3"]}


def marks():
    rows = [{"id": n, "system": system, "marks": one} for system, own in MARKS.items() for n, one in enumerate(own)]
    return framejury.run(marked, rows, out="marks")


def test_a_harmonic_difference_is_that_of_the_printed_figures():
    found = framejury.compare(marks())
    # x: precision 0.75 on two rows, and recall 0.4 on three. y: 0.8 and 0.6.
    x, y = 2 * 0.75 * 0.4 / 1.15, 2 * 0.8 * 0.6 / 1.4
    assert [one(found, "f1")[name] for name in ("a", "b", "value", "n")] == approx([x, y, y - x, 3])
    assert [one(found, "best-rate", about="f1", system="y")[name] for name in ("value", "n")] == [1, 2]


def test_the_methods_of_a_protocol_that_asks_nothing_name_no_judge(cli):
    text = written(cli, marks().path)
    assert "using marks given by hand. No model was asked." in text
    assert "f1: it is the harmonic mean of the two figures precision and recall." in text
    assert not any(word in text.partition("The signature")[0] for word in ("judge", "sampled", "prompt", "pooled"))


def test_the_methods_of_a_function_say_only_what_it_asked(cli, judge, server):
    prompt = write_prompt("type: scale, min: 1, max: 5")

    async def graded(panel, item):
        return {"grade": (await panel.ask(prompt, candidate=item.candidate)).value}

    server.judge = lambda seen: 3
    judge(graded, [{"id": 1, "candidate": "x"}], "ab", out="run")
    text = written(cli, "run")
    assert "Each judge gave 1 vote on each question; a scale takes the median. The prompt is q.v1." in text
    assert "written by" not in text and "original authors" not in text


def test_the_methods_of_a_pipeline_have_writers_and_no_judges(cli, server):
    server.judge = lambda seen: "A short summary."
    rows = [{"id": 1, "transcript": "Hello there."}]
    framejury.generate("direct-summary", rows, models="hosted_vllm/a", api_base=server.url, out="run")
    text = written(cli, "run").partition("The signature")[0]
    assert "We generated the texts of 1 system" in text and r"The texts were written by hosted\_vllm/a" in text
    assert not any(word in text for word in ("evaluated", "judge", "vote", "facts"))


def test_the_table_takes_a_label_and_the_methods_say_how_entries_were_packed(cli, stories):
    text = written(cli, stories("It rains.", "run").path)
    assert "| System | R ↑ |" in text and "Each call asked about all the entries of a list." in text


def test_systems_and_judges_are_told_apart_by_the_declared_candidate(stories):
    first = stories("It rains.", "first")
    assert framejury.compare(first, stories("It pours.", "other")).to_dict()["compared"] == "systems"
    judges = framejury.compare(first, stories("It rains.", "again", "b"))
    assert judges.to_dict()["compared"] == "judges" and one(judges, "recall")["value"] == approx(-1 / 3)


def test_each_entry_of_a_call_is_a_question_of_its_own(stories):
    agreement = one(framejury.reliability(stories("It rains.", "run", "ab")), "percent-agreement")
    assert [agreement["value"], agreement["n"]] == approx([2 / 3, 3])


def test_the_page_shows_the_candidate_and_then_each_steps_entries(stories, show):
    page = show(stories("It rains.", "run", "b"), "rows")
    assert [title.lower() for title in texts(page, ".detail h2")] == ["story", "told.v1", "events"]
    assert texts(page, ".entry p") == ["It rains."]
    assert texts(page, ".detail .block > .hint") == ["Which of these claims does the text back?"]
    assert texts(page, ".fact > .badge") == ["yes", "no", "yes"]
    page.locator("button.votes").nth(1).click()
    assert texts(page, "dialog h3 small") == ["entry 2: A dog barks."]


def test_people_rate_the_declared_candidate_against_the_truth(stories):
    with served(stories("It rains.", "run").path, form="likert") as client:
        page = str(get(client))
    assert "'text': 'It rains.'" in page and "'label': 'reference', 'text': 'A dog barks.'" in page


def test_the_overview_leaves_out_coverage_that_is_full(judge, server, show):
    server.judge = lambda seen: True
    page = show(judge("support", [row | {"system": name} for row in TRUE_ROWS for name in "xy"], out="run"))
    assert page.locator(".page").inner_text().count("fact-coverage") == 1
    assert "fact-coverage is 1 throughout." in texts(page, ".hint")


def test_probe_expects_a_rise_where_lower_is_better():
    @framejury.protocol(
        candidate={"candidate": "text"},
        truth={"references": "texts"},
        metrics=[Metric("wrong", better="lower"), Metric("blind", better="lower"), Metric("worst", better="lower")],
    )
    async def errors(panel, item):
        told = framejury.sentences(item.candidate)
        return {"wrong": sum(one not in item.references[0] for one in told) / len(told), "blind": 0.5, "worst": 1}

    found = framejury.probe(errors, TRUE_ROWS, out="probe")

    def result(perturbation, about):
        return [one(found, perturbation, about=about)[name] for name in ("expected", "value", "n")]

    assert result("negation", "wrong") == ["rises", 1, 3] and one(found, "negation", about="wrong")["shift"] == 0.5
    assert result("padding", "wrong") == ["does not fall", 1, 3]
    assert result("negation", "blind") == ["rises", 0, 3]
    assert result("negation", "worst") == ["rises", None, 0]
    assert "often misses: other-video (blind)" in found.to_dict()["notes"][1]
