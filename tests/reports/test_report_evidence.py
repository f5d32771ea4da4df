"""The report's general layout, in real Chromium: sides, counts, answers beside their grades, and pairs."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import framejury
from framejury.stats.intervals import interval, weights
from support.browser import NARROW, browser, server  # noqa: F401
from support.commands import write_prompt
from support.loopback import Raw
from support.pages import MARKUP, go, show, texts  # noqa: F401


def numbered(seen, tag):
    return re.findall(r"^\d+\. (.*)$", seen.tagged(tag), re.MULTILINE)


def packed(answers):
    return Raw(json.dumps({"answer": {n: {"reason": "Because.", "answer": one} for n, one in enumerate(answers, 1)}}))


def lines(page, within=".detail"):
    """Each question's text and verdicts."""
    verdicts = texts(page, f"{within} .fact > :first-child")
    return list(zip(texts(page, f"{within} .fact > div > p:first-child"), verdicts, strict=True))


def fits(page):
    return page.locator(".detail").evaluate("pane => pane.scrollWidth <= pane.clientWidth")


def test_events_are_listed_and_counted_on_each_side(server, judge, show):
    labels = {
        "Runs.": "entailed",
        "Jumps.": "neutral",
        "Sits.": "contradicted",
        "Barks.": "neutral",
        "Moves.": "entailed",
    }

    def answer(seen):
        if seen.tagged("events") is None:
            return ["Moves.", "Stands."]
        return packed(labels.get(event, "perhaps") for event in numbered(seen, "events"))

    server.judge = answer
    row = {"id": "v", "candidate": "A dog moves.", "references": ["A dog."], "events": list(labels)[:4]}
    run = judge("autodq", [row], out="run")
    page = show(run, "rows")
    recall, precision = (f".side:has(h3:text('{name}'))" for name in ("Recall", "Precision"))
    assert lines(page, recall) == list(labels.items())[:4]
    assert texts(page, f"{recall} .tallies .badge") == ["entailed 1", "neutral 2", "contradicted 1"]
    assert texts(page, f"{precision} .tallies .badge") == ["entailed 1", "neutral 0", "contradicted 0", "unreadable 1"]
    assert texts(page, ".fact li") == ["Moves.", "Stands."]
    looks = page.locator(f"{precision} .tallies .badge").evaluate_all(
        "all => all.map(one => [getComputedStyle(one).color, getComputedStyle(one, '::before').content])"
    )
    assert [len(set(column)) for column in zip(*looks, strict=True)] == [4, 4]
    assert fits(show(run, "rows/0/0", NARROW))


@pytest.mark.parametrize("pack", [None, 10])
def test_a_question_has_its_answer_its_reference_and_its_grade(server, judge, show, pack):
    written = {"Who?": "A dog", "Where?": MARKUP}
    grades = {"dog": (True, 5), "park": (False, 0), "animal": (True, 3)}

    def grade(reference):
        return dict(zip(("correct", "score"), grades[reference], strict=True))

    def answer(seen):
        if not pack:
            return grade(given) if (given := seen.tagged("correct-answer")) else written[seen.tagged("question")]
        if seen.tagged("description"):
            return packed(written[question] for question in numbered(seen, "questions"))
        return packed(map(grade, re.findall(r"\b(dog|park|animal)$", seen.text.replace("A dog", ""), re.MULTILINE)))

    server.judge = answer
    row = {"id": "v", "candidate": "It runs.", "questions": ["Who?", "Where?", "Who?"], "answers": list(grades)}
    page = show(judge("vdc", [row], out="run", pack=pack), "rows")
    assert lines(page) == [
        ("Who?", "correct: yes score: 5"),
        ("Where?", "correct: no score: 0"),
        ("Who?", "correct: yes score: 3"),
    ]
    shown = ["A dog reply", "dog", f"{' '.join(MARKUP.split())} reply", "park", "A dog reply", "animal"]
    assert texts(page, ".fact dd") == shown
    assert texts(page, ".tallies .badge") == ["correct: yes 2", "correct: no 1"]
    assert texts(page, ".block > h2") == ["Candidate", "Qa"]
    page.locator(".fact dd button").first.click()
    assert "It runs." in page.locator("pre.prompt").text_content()


@pytest.mark.parametrize(("rotations", "times"), [(False, 1), (True, 2)])
def test_a_quiz_shows_each_pick_beside_its_choices_and_right_answer(server, judge, show, rotations, times):
    server.judge = lambda seen: next(letter for letter, text in seen.options.items() if text == "a cat")
    row = {"id": "v", "candidate": "A cat.", "questions": ["Who?"], "choices": [["a dog", "a cat"]], "answers": ["A"]}
    page = show(judge("quiz", [row], out="run", rotations=rotations), "rows")
    assert texts(page, ".fact dd") == ["a cat", "a dog · a cat", "A"] * times
    assert texts(page, ".fact > .badge") == ["not right"] * times


def test_a_field_that_is_settled_shows_beside_one_that_tied(server, judge, show):
    server.judge = lambda seen: {"correct": seen.model == "a", "score": 4 if seen.model == "a" else 1}
    row = {"id": "v", "question": "Who?", "candidate": "A cat", "references": ["A dog"]}
    page = show(judge("qa", [row], "ab", out="run"), "rows")
    assert lines(page) == [("Who?", "correct: no majority score: 2.5")]
    assert texts(page, ".block > .text") == ["Who?", "A cat", "A dog"]
    page.locator("button.votes").click()
    assert texts(page, ".vote .badge") == ["correct: yes · score: 4", "correct: no · score: 1"]


def test_lists_that_are_as_long_by_chance_are_not_set_side_by_side(server, judge, show):
    prompt = write_prompt("type: bool", "{{ topic }}", "topic: text").resolve()

    @framejury.protocol(
        candidate={"candidate": "text"},
        truth={"topics": "texts", "tags": "texts", "references": "texts"},
        prompts=[prompt],
        metrics=[framejury.Metric("told")],
    )
    async def told(panel, item):
        return {"told": framejury.share(await panel.ask_each(prompt, topic=item.topics))}

    row = {"candidate": "c", "topics": ["one", "two"], "references": ["r", "s"]}
    page = show(
        judge(told, [row | {"id": "a", "tags": ["x", "y"]}, row | {"id": "b", "tags": ["x"]}], out="run"), "rows"
    )
    assert lines(page) == [("one", "yes"), ("two", "yes")]
    assert texts(page, ".fact dd") == []


def test_a_pair_has_both_texts_and_both_orders(server, judge, show):
    server.judge = lambda seen: "second" if seen.tagged("second") == "Good." else "first"
    body = "{{ first | tagged('first') }}\n{{ second | tagged('second') }}"
    prompt = write_prompt("type: choice, options: [first, second, tie]", body, "first: text, second: text").resolve()

    @framejury.protocol(
        candidate={"candidate": "text"}, prompts=[prompt], metrics=[framejury.Metric("won")], together=True
    )
    async def arena(panels, items):
        async def won(panel, one):
            verdicts = [
                await panel.with_tags(opponent=two.system).ask(prompt, first=one.candidate, second=two.candidate)
                for two in items
                if two.system != one.system
            ]
            return {"won": framejury.share(verdicts, of="first")}

        return [await won(panel, item) for panel, item in zip(panels, items, strict=True)]

    written = {"a": "Good.", "a b": "Poor.", "first": "Weak."}
    rows = [{"id": "v", "system": name, "candidate": text} for name, text in written.items()]
    page = show(judge(arena, rows, out="run"), "rows/0/1")
    assert texts(page, ".side .text") == ["Poor.", "Good.", "Poor.", "Weak."]
    assert lines(page) == [
        ("a b first, a second", "second: a"),
        ("a first, a b second", "first: a"),
        ("a b first, first second", "first: a b"),
        ("first first, a b second", "first: first"),
    ]
    assert texts(page, ".flipped dd") == ["a b", "first"]  # against "first", the text that came first won both times
    page.locator("button.votes").nth(1).click()
    assert "<first>\nGood.\n</first>" in page.locator("pre.prompt").text_content()


def test_sides_follow_the_tag_and_not_the_subject(server, judge, show):
    prompt = write_prompt("type: bool", "{{ claim }}", "claim: text").resolve()

    @framejury.protocol(candidate={"candidate": "text"}, prompts=[prompt], metrics=[framejury.Metric("told")])
    async def told(panel, item):
        verdicts = await panel.with_tags(side="recall").ask_each(prompt, "precision: ", claim=["One.", "Two."])
        verdicts.append(await panel.with_tags(side="precision").ask(prompt, "the last", claim="Three."))
        return {"told": framejury.share(verdicts)}

    page = show(judge(told, [{"id": "v", "candidate": "c"}], out="run"), "rows")
    assert lines(page, ".side:has(h3:text('Recall'))") == [("One.", "yes"), ("Two.", "yes")]
    assert lines(page, ".side:has(h3:text('Precision'))") == [("the last", "yes")]


def how(page, place=None):
    if place:
        go(page, f"rows?id={place}", f".detail h1:text-is('{place}')")
    return texts(page, ".how li")


def test_a_row_says_how_its_score_follows_or_why_it_has_none(server, judge, show):
    says = {"Yes.": (True, True), "No.": (False, False), "Split.": (True, False), "Lost.": (Raw("?"), Raw("?"))}
    server.judge = lambda seen: says[seen.tagged("claim")][seen.model == "b"]
    given = {"mixed": list(says), "lost": ["Lost."], "empty": []}
    rows = [{"id": name, "candidate": "", "claims": own, "references": ["A dog."]} for name, own in given.items()]
    run = judge("support", rows, "ab", out="run", min_coverage=0)
    page = show(run, "rows")
    assert texts(page, ".chip")[0] == "support 0.5"
    assert how(page) == [
        "support 1.5 of 3 verdicts are “yes”; 1 with no majority adds 0.5, by the votes; 1 undecided is left out.",
        "fact-coverage 3 of 4 facts were decided.",
    ]
    assert texts(page, ".fact > .badge")[2] == "no majority"
    assert how(page, "lost")[0] == "support No score: a reply could not be read as an answer."
    assert how(page, "empty")[0] == "support The text is empty, so it gets the worst score, with no call."
    assert framejury.replay(run).ok
    assert fits(show(run, "rows/0/0", NARROW))


def test_an_f_score_names_its_parts_and_a_missing_part_its_cause(server, judge, show):
    def answer(seen):
        if seen.tagged("events") is None:
            return [] if "Nothing." in seen.text else ["Runs."]
        return packed("entailed" if event == "Runs." else "neutral" for event in numbered(seen, "events"))

    server.judge = answer
    truth = {"references": ["A dog."], "events": ["Runs.", "Sits."]}
    rows = [{"id": "v", "candidate": "It runs.", **truth}, {"id": "w", "candidate": "Nothing.", **truth}]
    page = show(judge("autodq", rows, out="run"), "rows")
    assert set(how(page)) == {
        "autodq The harmonic mean of event-precision (1) and event-recall (0.5).",
        "event-precision 1 of 1 verdict is “entailed”.",
        "event-recall 1 of 2 verdicts are “entailed”.",
        "contradiction-rate 0 of 1 verdict is “contradicted”.",
    }
    said = {line.split()[0]: line for line in how(page, "w")}
    assert said["event-precision"].endswith("have a candidate that tells no event, so there is no precision.")
    assert "It needs event-precision." in said["autodq"] and "still counts toward" in said["autodq"]


def test_a_users_score_is_explained_only_while_the_explanation_holds(server, judge, show):
    prompt = write_prompt("type: bool", "{{ claim }}", "claim: text").resolve()

    @framejury.protocol(
        candidate={"candidate": "text"}, prompts=[prompt], metrics=list(map(framejury.Metric, ["a", "b", "c", "d"]))
    )
    async def told(panel, item):
        score = framejury.share(await panel.ask_each(prompt, claim=["One.", "Two."]))
        return {"a": score, "b": score._replace(value=0.25), "c": 1.0, "d": score.explained(MARKUP)}

    assert how(show(judge(told, [{"id": "v", "candidate": "c"}], out="run"), "rows")) == [
        "a 2 of 2 verdicts are “yes”.",
        "b, c The run does not record how this follows from the verdicts.",
        f"d {' '.join(MARKUP.split())}.",
    ]


def test_an_old_folder_has_its_sides_and_its_games(show):
    runs = Path(__file__).parents[1] / "fixtures"
    page = show(runs / "format-1/runs/prisma", "rows")
    assert how(page) and (facts := texts(page, ".fact p:first-child"))
    assert not [fact for fact in facts if fact.startswith(("precision: ", "recall: "))]
    page = show(runs / "format-2/runs/pairwise", "rows")
    assert " against " in how(page)[0] and texts(page, ".game h2 .badge")


def test_pairwise_shows_every_game_and_the_interval_of_a_lead(server, judge, show):
    import statsmodels.api as sm

    warnings.filterwarnings("ignore", "Perfect separation")  # some resamples fit exactly

    def longer(seen):
        return "first" if len(seen.tagged("first")) > len(seen.tagged("second")) else "second"

    server.judge = longer
    sizes = np.array([[1, 1, 3], [0, 2, 3], [3, 2, 1], [2, 3, 1], [1, 3, 2], [1, 2, 3]])  # for each id, of a, b and c
    rows = [
        {"id": str(n), "system": name, "candidate": "x" * size, "references": ["r"]}
        for n, own in enumerate(sizes)
        for name, size in zip("abc", own, strict=True)
    ]
    run = judge("pairwise", rows, out="run")
    page = show(run, "rows")
    assert texts(page, ".chip") == ["win-rate 0.25", "order-agreement 1", "longer-wins 1"]
    assert how(page)[0] == "win-rate The mean of 2 games: 0.5 against b, 0 against c. A win is 1, and a loss is 0."
    assert texts(page, ".game h2") == ["Against b draw: 0.5", "Against c loss: 0"]
    assert texts(page, ".game > .hint") == ["The texts are identical. No judge compared them."]
    how(page, "1")
    assert texts(page, ".game > .hint") == ["One text is empty. No judge compared them."] * 2

    # Each resample of the ids, refitted as a logistic regression with one more drawn game for each pair.
    pairs = [(0, 1), (0, 2), (1, 2)]
    won = np.array([(np.sign(sizes[:, i] - sizes[:, j]) + 1) / 2 for i, j in pairs]).T
    design = np.array([np.eye(3)[i] - np.eye(3)[j] for i, j in pairs])[:, 1:]
    totals, which = np.unique(np.concatenate(list(weights(6, 0))) @ won + 0.5, axis=0, return_inverse=True)
    fits = [sm.GLM(np.c_[own, 7 - own], design, family=sm.families.Binomial()).fit().params[0] for own in totals]
    low, high = interval(np.array(fits)[which.ravel()] * 400 / np.log(10), 6)
    results = framejury.compare(run).to_dict()["results"]
    [lead] = [r for r in results if (r["metric"], r["system"], r.get("baseline")) == ("rating", "b", "a")]
    assert (lead["ci_low"], lead["ci_high"]) == pytest.approx((low, high), abs=1e-4)
    go(page, "overview", ".minus")
    assert f"[{low:.3f}, {high:.3f}]".replace("-", "−") in texts(page, "td")
