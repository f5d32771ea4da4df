"""`framejury rate RUN`: people answer the run's own questions, and their answers are set beside the judges' votes."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import framejury
from framejury.analysis.questions import closed_steps, run_questions
from framejury.analysis.reliability.verdicts import rated_verdicts, rates_questions
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import application
from framejury.rating.study import prepare
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from support.browser import browser, server, visit  # noqa: F401
from support.commands import COMMAND, read_rows
from support.loopback import Fail, Raw
from support.ratings import one

OLD = Path(__file__).parents[1] / "fixtures" / "format-1"
EVIDENCE = "A dog runs.\n\nThen it sleeps."
CLAIMS = {"secret-a": ["A dog runs.", "A cat sings.", "It sleeps."], "secret-b": ["A dog runs.", "=It rains."]}
TRUE = {"A dog runs.", "It sleeps."}
COLOURS = ["red", "green", "blue"]


def claim_rows(evidence=EVIDENCE):
    return [{"id": "v1", "system": name, "claims": own, "references": [evidence]} for name, own in CLAIMS.items()]


def caption_rows():
    for colour in COLOURS:
        Image.new("RGB", (32, 32), colour).save(f"secret-{colour}.png")
    frames = [f"secret-{colour}.png" for colour in COLOURS]
    return [{"id": "v1", "system": "secret-a", "frames": frames, "captions": [f"It is {one}." for one in COLOURS]}]


def checks_claims(seen):
    """Judge a is right about every claim, and judge b says yes to all."""
    if listed := seen.tagged("claims"):
        entries = dict(line.split(". ", 1) for line in listed.split("\n"))
        answers = {n: {"reason": "Because.", "answer": claim in TRUE} for n, claim in entries.items()}
        return Raw(json.dumps({"answer": answers}))
    return seen.model == "b" or seen.tagged("claim") in TRUE


def always_picks(colour):
    return lambda seen: next(letter for letter, text in seen.options.items() if colour in text)


@contextmanager
def served(run, out="r.jsonl", sample=None, seed=0, step=None, form=None):
    study = prepare([str(run)], form, sample, seed, step)
    with RatingsFile(Path(out), study) as ratings_file:
        yield application(study, ratings_file, "", "T", {"localhost"}).test_client()


def rate_all(run, choose=lambda blocks: {0: 0}, **study):
    """Ann answers every page. `choose` gets the page's tagged texts. Gives the pages."""
    with served(run, **study) as client:
        pages = []
        for at in range(client.get("/T/api/page?rater=Ann&page=0").json["total"]):
            pages.append(page := client.get(f"/T/api/page?rater=Ann&page={at}").json)
            posted = {"rater": "Ann", "page": at, "answers": choose(tagged(page))}
            assert client.post("/T/api/answers", json=posted).status_code == 200
    return pages


def tagged(page):
    return {block["label"]: block["text"] for block in page["source"]["blocks"] if "label" in block}


def said(run, human="r.jsonl", field=""):
    """By subject, each rater's value."""
    table = rated_verdicts(StoredRun(run), human, [])
    by_subject = table[table["field"] == field].groupby("subject")
    return {subject: dict(zip(own["rater"], own["value"], strict=True)) for subject, own in by_subject}


@contextmanager
def command_serving(*words):
    with subprocess.Popen([COMMAND, "rate", *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def answer_in_browser(browser, link, name, pages, key_for):
    seen = visit(browser, link)
    page = seen.page
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    for number in range(1, pages + 1):
        page.wait_for_selector(f"text=Page {number} of {pages}")
        assert "secret" not in page.content()
        assert "Because." not in page.content()
        page.keyboard.press(key_for(page))
    page.wait_for_selector("text=All done.")
    assert seen.errors == []
    page.context.close()


def agreement(cli, *words):
    """From the command: each figure against people and its n, by rater and name."""
    results = json.loads(cli("reliability", *words, "--json").stdout)["results"]
    own = (r for r in results if r["section"] in ("human", "people") and r["value"] is not None)
    return {
        ((r["rater"] or "").removeprefix("hosted_vllm/"), r["metric"]): (pytest.approx(r["value"]), r.get("n"))
        for r in own
    }


def test_two_raters_answer_a_support_run_in_a_browser(browser, judge, server, cli):
    server.judge = checks_claims
    judge("support", claim_rows(), "ab", out="run")

    def accepts(claims):
        return lambda page: "y" if page.locator(".block .text").last.inner_text() in claims else "n"

    with command_serving("run", "-o", "r.csv") as link:
        answer_in_browser(browser, link, "Ann", 4, accepts(TRUE))  # the claim that both systems make is asked once
        answer_in_browser(browser, link, "Bob", 4, accepts({"A dog runs."}))
    raters = ["Ann", "Bob", "hosted_vllm/a", "hosted_vllm/b", "panel"]
    expected = {
        "A dog runs.": [True, True, True, True, True],
        "A cat sings.": [False, False, False, True, None],
        "It sleeps.": [True, False, True, True, True],
        "=It rains.": [False, False, False, True, None],
    }
    assert said("run", "r.csv") == {claim: dict(zip(raters, own, strict=True)) for claim, own in expected.items()}
    assert said("run", pd.read_csv("r.csv")) == said("run", "r.csv")

    # The people tie on "It sleeps.", which leaves one true claim and two false ones. The panel ties on the false ones.
    found = agreement(cli, "run", "--human", "r.csv")
    assert [found[judge, "accuracy"] for judge in ("a", "b", "panel")] == [(1, 3), (1 / 3, 3), (1, 1)]
    assert [found[judge, "balanced-accuracy"] for judge in "ab"] == [(1, 3), ((1 + 0) / 2, 3)]
    assert found["", "people-agreement"] == (3 / 4, 4)
    assert [found[judge, "rest-agreement"] for judge in ("a", "b", "panel")] == [
        ((4 / 4 + 3 / 4) / 2, 4),  # the mean of the agreement with Ann and with Bob
        ((2 / 4 + 1 / 4) / 2, 4),
        ((2 / 2 + 1 / 2) / 2, 2),
    ]
    assert one(framejury.reliability("run", human="r.csv"), "accuracy", rater="panel")["no_verdict"] == 2
    # With no run, the people alone: they agree on 3 of 4, and would by chance on 2/4 * 1/4 + 2/4 * 3/4.
    assert one(framejury.reliability("r.csv"), "cohen-kappa")["value"] == pytest.approx((3 / 4 - 1 / 2) / (1 - 1 / 2))


def test_two_raters_answer_a_shuffled_caption_matching_run_in_a_browser(browser, judge, server, cli):
    server.judge = always_picks("red")
    judge("caption-matching", caption_rows(), out="run", shuffle=True)
    assert any(list(seen.options.values())[:3] != caption_rows()[0]["captions"] for seen in server.requests)

    def looks(blind_to=None):
        def key_for(page):
            page.wait_for_function("() => document.querySelector('.frames img').naturalWidth")
            assert page.locator(".frames img").count() == 1
            pixel = page.evaluate("""() => {
                const canvas = document.createElement('canvas').getContext('2d');
                canvas.drawImage(document.querySelector('.frames img'), 0, 0);
                return [...canvas.getImageData(5, 5, 1, 1).data].slice(0, 3);
            }""")
            colour = COLOURS[pixel.index(max(pixel))]
            options = page.locator(".block .text").inner_text().split("\n")
            return "0" if colour == blind_to else next(line[0] for line in options if colour in line).lower()

        return key_for

    with command_serving("run", "-o", "r.jsonl") as link:
        answer_in_browser(browser, link, "Ann", 3, looks())
        answer_in_browser(browser, link, "Bob", 3, looks(blind_to="blue"))
    assert said("run") == {
        f"frame {n}": {"Ann": ann, "Bob": bob, "hosted_vllm/a": "A", "panel": "A"}
        for n, (ann, bob) in enumerate([("A", "A"), ("B", "B"), ("C", "none")], 1)
    }

    # The judge is right on the red frame and wrong on the green one. The people tie on the blue one.
    found = agreement(cli, "run", "--human", "r.jsonl")
    assert found["a", "accuracy"] == found["a", "balanced-accuracy"] == found["panel", "accuracy"] == (1 / 2, 2)
    assert found["a", "rest-agreement"] == (1 / 3, 3)
    assert found["", "people-agreement"] == (2 / 3, 3)


def test_ratings_fit_another_wording_or_packing_and_no_other_text(judge, server):
    server.judge = checks_claims
    judge("support", claim_rows(), out="packed", pack=2)
    pages = rate_all("packed", lambda blocks: {0: 0 if "dog" in blocks["claims"] else 1})
    assert sorted(tagged(page)["claims"][3:] for page in pages) == sorted({*CLAIMS["secret-a"], "=It rains."})
    assert {tagged(page)["text"] for page in pages} == {EVIDENCE}
    expected = said("packed")
    assert expected["It sleeps."] == {"Ann": False, "hosted_vllm/a": True, "panel": True}

    header = "---\ninputs: {evidence: text, claim: text}\nanswer: {type: bool}\n---\n"
    Path("bare.v1.jinja").write_text(header + '{{ claim | tagged("claim") }}\nSource: {{ evidence }}\nIs it so?\n')
    judge("support", claim_rows(), out="reworded", prompts={"support": "bare.v1.jinja"})
    assert said("reworded") == expected

    judge("support", claim_rows("A dog sits."), out="other")
    with pytest.raises(InputError, match=r"step 'support' of the run 'packed'.*other asks none"):
        said("other")
    judge("support", [claim_rows()[0], claim_rows("A dog sits.")[1]], out="partly")
    with pytest.raises(InputError, match=r"partly has other texts or frames for id 'v1', system 'secret-b'"):
        said("partly")
    with pytest.raises(InputError, match=r"run 'packed', and this is 'other'"), served("other"):
        pass

    judge("support", claim_rows()[1:], out="fewer")
    warnings = []
    assert set(rated_verdicts(StoredRun("fewer"), "r.jsonl", warnings)["subject"]) == set(CLAIMS["secret-b"])
    assert "did not ask 2 of the 4 questions" in warnings[0]


def test_ratings_keep_their_questions_when_a_spreadsheet_rewrites_ids_and_subjects(judge, server):
    server.judge = checks_claims
    rows = [row | {"id": "007"} for row in claim_rows()]
    judge("support", rows, out="run")
    rate_all("run", lambda blocks: {0: 0 if "dog" in blocks["claim"] else 1}, out="r.csv")
    ann = pd.read_csv("r.csv", dtype=str)
    bob = ann.assign(rater="Bob")
    for resaved in (
        pd.concat([ann, bob]).assign(subject="#NAME?"),
        pd.concat([ann, bob.assign(id="7", subject="#NAME?")]),
        pd.concat([ann, bob]).assign(id="7").rename(columns=str.title),
        pd.concat([ann, bob]).drop(columns="subject"),
    ):
        resaved.to_csv("resaved.csv", index=False)
        found = framejury.reliability("run", human="resaved.csv")
        figures = one(found, "accuracy", rater="panel"), one(found, "people-agreement")
        assert [(own["value"], own["n"]) for own in figures] == [
            (3 / 4, 4),
            (1, 4),
        ]  # only "It sleeps." is rated wrongly


def test_a_failed_vote_has_no_value(judge, server):
    server.judge = checks_claims
    judge("support", claim_rows(), out="run")
    rate_all("run")
    server.judge = lambda seen: Fail(400) if "cat" in seen.text else True
    judge("support", claim_rows(), "c", out="failed", min_coverage=0)
    assert said("failed")["A cat sings."] == {"Ann": True, "hosted_vllm/c": None, "panel": None}
    assert len(rate_all("failed", out="second.jsonl")) == 4  # also the question that got no reply


def test_rotations_are_one_question_and_fit_an_unshuffled_run(judge, server):
    server.judge = always_picks("green")
    judge("caption-matching", caption_rows(), out="rotated", rotations=True, shuffle=True)
    pages = rate_all(
        "rotated", lambda blocks: {0: ["blue" in one for one in blocks["options"].split("\n")].index(True)}
    )
    assert len(pages) == 3
    judge("caption-matching", caption_rows(), out="plain")
    expected = {f"frame {n}": {"Ann": "C", "hosted_vllm/a": "B", "panel": "B"} for n in (1, 2, 3)}
    assert said("rotated") == said("plain") == expected
    assert set(rated_verdicts(StoredRun("plain"), "r.jsonl", [])["option"]) == {"It is blue.", "It is green."}

    rows = caption_rows()
    Image.new("RGB", (32, 32), "white").save("secret-red.png")
    judge("caption-matching", rows, out="repainted")
    with pytest.raises(InputError, match=r"other texts or frames.*'frame 1'"):
        said("repainted")


def test_a_pair_is_shown_in_one_order_and_without_its_systems(judge, server):
    texts = {"secret-a": "Short.", "secret-b": "A longer one.", "secret-c": "The longest of them all."}
    rows = [{"id": 1, "system": name, "candidate": text, "references": ["x", "y"]} for name, text in texts.items()]
    server.judge = lambda seen: "first" if len(seen.tagged("first")) > len(seen.tagged("second")) else "second"
    judge("pairwise", rows, out="run")
    pages = rate_all("run", lambda blocks: {0: int(len(blocks["first"]) < len(blocks["second"]))})
    assert len(pages) == len({frozenset(map(tagged(page).get, ("first", "second"))) for page in pages}) == 3
    assert "secret" not in json.dumps(pages)
    assert [own["Ann"] == own["panel"] for own in said("run").values()] == [True, True, True]

    rows[0]["candidate"], rows[1]["candidate"] = "Another.", "Yet another."
    judge("pairwise", rows, out="other")
    with pytest.raises(InputError, match="same texts"):
        said("other")


def test_fields_in_a_pack_keep_their_lists_together(judge, server):
    def answers(seen):
        grades = {str(n): {"reason": f"R{n}", "answer": {"correct": n == 1, "score": n}} for n in (1, 2)}
        written = {"1": {"answer": "a dog"}, "2": {"answer": "indoors"}}
        return Raw(json.dumps({"answer": grades if seen.tagged("given-answers") else written}))

    server.judge = answers
    row = {"id": 1, "candidate": "A dog.", "questions": ["Who?", "Where?"], "answers": ["the dog", "a park"]}
    judge("vdc", [row], out="run", pack=5)
    pages = rate_all("run", lambda blocks: {0: 1, 1: 5})
    assert {tuple(tagged(page).values()) for page in pages} == {
        ("1. Who?", "1. the dog", "1. a dog"),
        ("1. Where?", "1. a park", "1. indoors"),
    }
    assert said("run", field="score")["Where?"] == {"Ann": 5, "hosted_vllm/a": 2, "panel": 2}
    table = rated_verdicts(StoredRun("run"), "r.jsonl", [])
    assert set(zip(table["field"], table["level"], strict=True)) == {("correct", "nominal"), ("score", "ordinal")}
    assert set(table.query("kind == 'judge' and subject == 'Where?'")["reason"]) == {"R2"}


def test_a_user_s_protocol_may_ask_twice_under_one_subject(judge, server):
    header = "---\ninputs: {text: text}\nanswer: {type: choice, options: [calm, n/a]}\n---\n"
    Path("mood.v1.jinja").write_text(header + "What is the mood of this?\n{{ text }}\n")

    async def moods(panel, item):
        verdicts = [await panel.ask("mood.v1.jinja", text=text) for text in item.candidate.split()]
        return {"calm": framejury.share(verdicts, of="calm")}

    server.judge = lambda seen: "calm" if "lake" in seen.text else "n/a"
    judge(moods, [{"id": 1, "candidate": "lake storm"}], out="run")
    rate_all(shutil.make_archive("sent", "zip", base_dir="run"), lambda blocks: {0: 1}, out="r.csv")
    assert {subject: (own["Ann"], own["panel"]) for subject, own in said("run", "r.csv").items()} == {
        "": ("n/a", "calm"),
        "(2)": ("n/a", "n/a"),
    }


@pytest.mark.parametrize(
    ("template", "lists", "texts"),
    [
        ("{{ text }} {{ parts }}", [["x"], ["x"]], ["A. Smith speaks.", "B. Smith speaks."]),
        ("{{ text }}: {{ parts[0] }}, or {{ parts[1] }}?", [["the longest", "a"], ["the longest", "b"]], ["x", "x"]),
        ("{% if text == 'x' %}Is it good?{% else %}Is it bad?{% endif %} {{ parts }}", [["a"], ["a"]], ["x", "y"]),
    ],
)
def test_questions_that_differ_a_little_stay_apart(judge, server, template, lists, texts):
    Path("near.v1.jinja").write_text(
        f"---\ninputs: {{text: text, parts: texts}}\nanswer: {{type: bool}}\n---\n{template}"
    )

    async def near(panel, item):
        asked = zip(texts, lists, strict=True)
        return {"yes": framejury.share([await panel.ask("near.v1.jinja", text=one, parts=own) for one, own in asked])}

    judge(near, [{"id": 1, "candidate": "x"}], out="run")
    assert len(rate_all("run")) == 2


def test_a_larger_sample_continues_a_study_of_the_file_s_own_step(cli, monkeypatch):
    run = OLD / "mfactsum"
    monkeypatch.setattr("framejury.rating.server.serve", lambda *given: given[-1]("LINK"))
    assert "Step: support." in cli("rate", run, "-o", "new.jsonl").output
    rate_all(run, step="transcript-check", sample=2)
    assert rates_questions("r.jsonl")
    assert {row["run"] for row in read_rows("r.jsonl")} == {"mfactsum"}
    with served(run, step="transcript-check", sample=3) as client:
        page = client.get("/T/api/page?rater=Ann").json
    assert (page["done"], page["page"], page["total"]) == (2, 2, 3)
    output = cli("rate", run, "-o", "r.jsonl").output
    assert "Step: transcript-check." in output
    assert f"framejury reliability {run} --human r.jsonl" in output

    for words, message in {
        ("--step", "support", "-o", "r.jsonl"): "rates the step 'transcript-check' of the run 'mfactsum', and",
        ("--step", "decompose", "-o", "x.csv"): "no votes on a step 'decompose' with a closed answer",
        ("--step", "support", "--form", "likert", "-o", "x.csv"): "Leave out --form",
    }.items():
        result = cli("rate", run, *words)
        assert result.exit_code == 2
        assert message in " ".join(result.output.split())
    with pytest.raises(InputError, match=r"step 'transcript-check' of the run 'mfactsum'.*closed answer: support"):
        said(OLD / "support.zip")


def test_a_file_of_whole_rows_goes_on_with_its_form(cli, monkeypatch):
    monkeypatch.setattr("framejury.rating.server.serve", lambda *given: given[-1]("LINK"))
    rate_all(OLD / "support.zip", form="likert", sample=1, out="r.csv")
    assert not rates_questions("r.csv")
    result = cli("rate", OLD / "support.zip", "-o", "r.csv")
    assert result.exit_code == 0
    assert "Form: likert." in result.output
    assert "Ratings in r.csv: 1." in result.output


@pytest.mark.parametrize("name", ["alignment", "function", "likert", "mfactsum", "panel", "prisma", "progression"])
def test_the_inputs_of_each_stored_question_are_found_again(name):
    run = StoredRun(OLD / "runs" / name)
    assert closed_steps(run)
    for step, prompt in closed_steps(run).items():
        texts = {name.removesuffix("s") for name, kind in prompt.inputs.items() if kind != "images"}
        for content in filter(None, (question.content for question in run_questions(run, step))):
            assert set(dict(content.inputs)) <= texts
