"""From a figure to its reasons, in real Chromium: the rows behind it, two systems side by side, a step's questions."""

import json
import re

import pytest

import framejury
from support.browser import NARROW, browser, server  # noqa: F401
from support.commands import write_prompt, write_rows
from support.judges import fact_judge
from support.loopback import Fail, Raw
from support.pages import MARKUP, show, texts  # noqa: F401

EVENTS = ["Runs.", "Jumps.", "Sits."]
RECALLED = {
    "v1 old": ["entailed", "entailed", "neutral"],
    "v1 new": ["entailed", "neutral", "contradicted"],
    "v2 old": ["neutral", "neutral", "perhaps"],
    "v2 new": ["entailed", "entailed", "entailed"],
    "v3 old": ["entailed", "entailed", "entailed"],
    "v3 new": ["neutral", "neutral", "neutral"],
}


def settled(page):
    page.evaluate("() => new Promise(done => setTimeout(done, 20))")  # a link's hashchange is a task of its own
    page.wait_for_selector("main > *:not([aria-busy], :has([aria-busy]))")
    return page


def at(page, place):
    page.evaluate("place => { location.hash = place }", place)
    return settled(page)


def choose(page, label, value):
    page.get_by_label(label, exact=True).select_option(value)
    return settled(page)


def click(page, selector):
    page.locator(selector).first.click()
    return settled(page)


def listed(page):
    return texts(page, ".entry > .line:first-child")


def counts(page):
    return texts(page, ".counts tr")


def asked(page):
    return texts(page, ".question .fact > div > p:first-child")


def fits(page):
    return page.evaluate(
        "[...document.querySelectorAll('html, main, .detail')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def events_judge(seen):
    """Each system tells two events of its own. Those of "new" on v1 are contradicted."""
    text = seen.tagged("description")
    if seen.tagged("events") is None:
        return [f"Tells {text}.", f"Zebra {text}." if text == "v2 old" else f"Adds {text}."]
    events = re.findall(r"^\d+\. (.*)$", seen.tagged("events"), re.MULTILINE)
    own = ["contradicted" if "v1 new" in event else "entailed" for event in events]
    labels = [RECALLED[text][EVENTS.index(event)] for event in events] if text in RECALLED else own
    return Raw(json.dumps({"answer": {n: {"reason": "Because.", "answer": one} for n, one in enumerate(labels, 1)}}))


@pytest.fixture
def events(server, judge):
    server.judge = events_judge
    rows = [
        {"id": name[:2], "system": name[3:], "candidate": name, "events": EVENTS}
        | {"references": [f"A dog, {'outdoors' if name[:2] == 'v3' else MARKUP}"]}
        | {"genre": "sport" if name[:2] == "v3" else "pets"}
        for name in RECALLED
    ]
    return judge("autodq", rows, out="run", breakdown="genre", min_coverage=0)


def test_the_rows_behind_a_figure_are_listed_and_searched(events, show):
    page = at(show(events), "rows?only=new&category=pets&metric=event-recall&order=Highest event-recall")
    assert listed(page) == ["v2 new event-recall 1", "v1 new event-recall 0.333"]
    assert listed(choose(page, "Metric", "contradiction-rate")) == [
        "v1 new contradiction-rate 1",
        "v2 new contradiction-rate 0",
    ]
    for place, rows in [
        ("partly=yes", ["v2 old"]),
        ("search=outdoors", ["v3 old", "v3 new"]),  # in a reference
        ("search=ZEBRA", ["v2 old"]),  # in an event that the judge wrote
        ("search=jumps new&category=sport", ["v3 new"]),  # in a given event
    ]:
        assert texts(at(page, f"rows?{place}"), ".entry .line .line") == rows


def test_two_systems_are_sorted_by_their_difference(events, show):
    """Recall, new minus old: 1/3 - 2/3 on v1, 1 - 0 on v2, and 0 - 1 on v3."""
    page = at(show(events), "compare?a=old&b=new&metric=event-recall")
    assert listed(page) == ["v3 −1", "v1 −0.333", "v2 +1"]
    assert texts(page, ".total") == ["3 ids: B is worse on 2, better on 1 and level on 0."]
    assert texts(page, ".entry:first-child .said") == ["A v3 old 1", "B v3 new 0"]
    click(page, ".entry:has-text('v1')")
    recalled = ".side:has(h3:text('Recall')) .fact > .badge"
    for n, name in enumerate(["v1 old", "v1 new"], 1):
        assert texts(page, f".column:nth-child({n}) {recalled}") == RECALLED[name]
    a, b = (one.bounding_box() for one in page.locator(".column").all())
    assert a["y"] == b["y"] and a["x"] + a["width"] <= b["x"]
    choose(page, "Metric", "contradiction-rate")  # lower is better, so +1 is a loss
    assert (listed(page)[0], texts(page, ".entry .badge.bad"), texts(page, ".detail h1")) == ("v1 +1", ["+1"], ["v1"])
    assert listed(choose(page, "Category", "sport")) == ["v3 0"]
    page.set_viewport_size(NARROW)
    assert fits(page)


def test_events_are_counted_across_rows_and_matched_between_systems(events, show):
    page = at(show(events), "questions")
    assert counts(page) == [
        "entailed neutral contradicted unreadable All",
        "All 19 7 3 1 30",
        "System old 11 3 0 1 15",
        "new 8 4 3 0 15",
        "Side precision 10 0 2 0 12",
        "recall 9 7 1 1 18",
        "Category pets 12 4 3 1 20",
        "sport 7 3 0 0 10",
    ]
    click(page, ".counts tr:has-text('precision') a:text-is('2')")
    assert asked(page) == ["Tells v1 new.", "Adds v1 new."]
    click(page, ".question a")
    assert texts(page, ".detail h1, .detail [aria-current]") == ["v1", "new"]

    at(page, "questions?only=new&against=old")
    assert texts(page, ".rest") == ["Of the 15 questions of new, 8 have a verdict for old too. They differ on 7."]
    at(page, "questions?only=new&against=old&theirs=entailed&category=pets")
    assert (asked(page), texts(page, ".question .badge")) == (["Jumps."] * 2, ["neutral", "entailed"])
    assert asked(at(page, "questions?search=zebra")) == ["Zebra v2 old."]
    assert "Zebra v2 old." in texts(at(page, "questions?step=events"), ".question li")
    page.set_viewport_size(NARROW)
    assert fits(at(page, "questions?only=new&against=old"))


def test_the_open_row_outlasts_a_filter_a_tab_a_run_and_a_dialog(events, show):
    rows = [{"id": "v2", "system": name, "candidate": "a", "references": ["a"]} for name in ("other", "new")]
    page = show([events, framejury.score(rows, "rouge-l", out="overlap")], "rows?id=v2&system=new&metric=autodq")

    def is_open():
        return texts(settled(page), ".detail h1, .detail .heading [aria-current]") == ["v2", "new"]

    choose(page, "System", "old")
    assert is_open() and len(listed(page)) == 3
    for name in ("Overview", "Questions", "Rows"):
        click(page, f".tabs a:text-is('{name}')")
    assert is_open() and len(listed(page)) == 3
    click(page, "#top a:text-is('overlap')")
    assert is_open() and listed(page) == ["v2 other rouge-l 1", "v2 new rouge-l 1"]
    click(page, "#top a:text-is('run')")
    click(page, "button.votes")
    page.go_back()
    assert is_open() and not page.locator("dialog").is_visible() and "run=run" in page.url
    click(page, "button.votes")
    click(page, "dialog header button")
    page.wait_for_function("() => history.state !== 'dialog'")
    page.go_back()  # a closed dialog leaves no step behind
    assert is_open() and "run=overlap" in page.url


def test_a_quiz_is_followed_by_the_category_of_its_questions_and_by_judge(server, judge, show):
    """Judges a and b pick what the text names, and c always picks a dog."""

    def answer(seen):
        wanted = "cat" if "CAT" in seen.text and seen.model != "c" else "dog"
        return next(letter for letter, text in seen.options.items() if text == wanted)

    server.judge = answer
    row = {"id": "v", "questions": ["Who?", "Whom?"], "choices": [["dog", "cat"]] * 2, "answers": ["cat", "dog"]}
    rows = [row | {"system": name, "candidate": name, "categories": ["actor", "object"]} for name in ("CAT", "DOG")]
    page = show(judge("quiz", rows, "abc", out="run", breakdown="categories", by_judge=True))
    for place, values in [
        ("", ["0.5", "0.5"]),
        ("category=actor", ["1", "0"]),
        ("category=object", ["0", "1"]),
        ("category=actor&rater=hosted_vllm/c", ["0", "0"]),
    ]:
        assert [line.split()[-1] for line in listed(at(page, f"rows?metric=quiz-accuracy&{place}"))] == values
    assert listed(at(page, "compare?a=DOG&b=CAT&category=object")) == ["v −1"]
    assert counts(at(page, "questions?category=actor"))[2:4] == ["System CAT 1 0 1", "DOG 0 1 1"]
    assert counts(page)[0] == "right wrong All"
    at(page, "questions?only=CAT&against=DOG&category=actor")
    assert texts(page, ".question dd") == ["cat", "dog · cat", "cat", "dog", "dog · cat", "cat"]


def test_a_graded_answer_is_matched_by_its_question_and_not_by_the_answer(server, judge, show):
    def answer(seen):
        if not (right := seen.tagged("correct-answer")):
            return f"said-{seen.tagged('description')} to {seen.tagged('question')}"
        good = right == "dog" or "said-old" in seen.text
        return {"correct": good, "score": 5 if good else 1}

    server.judge = answer
    row = {"id": "v", "questions": ["Who?", "Where?"], "answers": ["dog", "park"]}
    page = show(judge("vdc", [row | {"system": name, "candidate": name} for name in ("old", "new")], out="run"))
    at(page, "questions?only=new&against=old")
    assert (asked(page), texts(page, ".question .badge")) == (["Where?"] * 2, ["no", "yes"])
    assert texts(page, ".question dd") == ["said-new to Where?", "park", "said-old to Where?", "park"]
    assert texts(choose(page, "Part of the answer", "score"), ".question .badge") == ["1", "5"]


def test_seeds_and_two_runs_are_compared_on_a_scale(server, judge, show):
    server.judge = lambda seen: int(seen.tagged("text"))
    prompt = write_prompt("type: scale, min: 1, max: 5")

    def rows(x, y):
        return [{"id": "x", "candidate": x}, {"id": "y", "candidate": y}]

    given = {"ours@1": rows("5", "1"), "ours@2": rows("2", "1"), "base": rows("3", "4")}
    first = judge(prompt, {name: write_rows(f"{name}.jsonl", own) for name, own in given.items()}, out="first")
    later = judge(prompt, [{"id": id, "system": "next", "candidate": "5"} for id in "yz"], out="later")
    page = show([first, later])
    assert len(listed(at(page, "rows?only=ours"))) == 4
    assert listed(at(page, "compare?a=base&b=ours")) == ["y −3", "x +0.5"]
    assert listed(at(page, "compare?a=base&b=next&run_b=later")) == ["y +1"]
    assert "2 ids that only one has" in texts(page, ".total")[0]
    assert listed(at(page, "compare?run=later")) == ["y −4"]
    assert counts(at(page, "questions?only=ours"))[:2] == ["1 2 3 4 5 All", "Chosen below 2 1 0 0 1 4"]


def test_facts_are_matched_only_where_both_systems_were_asked_about_them(server, judge, show):
    server.judge = fact_judge
    row = {"id": "v", "references": ["seen1 heard1 told1."], "transcript": "Hi."}
    rows = [
        row | {"system": "old", "candidate": "seen1. heard1."},
        row | {"system": "new", "candidate": "wrong. heard1."},
    ]
    names = ["prisma", "mfactsum", "support"]
    page = show([judge(name, rows, out=name) for name in names])
    for name, missed in zip(names, [["seen1"] * 2, ["seen1"] * 2, []], strict=True):
        assert asked(at(page, f"questions?run={name}&step=support&only=new&against=old")) == missed
    assert asked(at(page, "questions?run=support&verdict=no")) == ["wrong."]


def test_a_game_belongs_to_the_rows_of_both_systems(server, judge, show):
    """Only with p first does a vote fail, do the judges split, or does the first text lose."""

    def answer(seen):
        id, system = seen.tagged("first").split()
        if system == "p" and (id == "flipped" or (id, seen.model) == ("split", "c")):
            return "second"
        return (
            Fail(400) if (id, system, seen.model) == ("failed", "p", "c") else ("first" if system == "p" else "second")
        )

    server.judge = answer
    rows = [
        {"id": id, "system": system, "candidate": f"{id} {system}", "references": ["r"]}
        for id in ("fine", "failed", "split", "flipped")
        for system in "pq"
    ]
    page = show(judge("pairwise", rows, "abc", out="run"))
    for name, id in {"failed": "failed", "split": "split", "flips": "flipped"}.items():
        assert texts(at(page, f"rows?{name}=yes"), ".entry .line .line") == [f"{id} p", f"{id} q"]
