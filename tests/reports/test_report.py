"""The HTML report: its data, and the page in real Chromium. Expected values are worked out by hand."""

import base64
import io
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import framejury
from framejury import InputError
from framejury.files import file_sha256
from support.browser import NARROW, browser, server, visit  # noqa: F401
from support.commands import candidates, read_rows, write_prompt, write_rows
from support.judges import COLOURS, NONSENSE, fact_judge, frames, match_by_colour  # noqa: F401
from support.loopback import Raw
from support.pages import (
    CRITERIA,
    MARKUP,
    go,
    show,  # noqa: F401
    texts,
    unpacked,
)

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
VIEWS = ["overview", "reliability", "rows", "prompts"]


def test_rows_filter_and_open_down_to_every_raw_reply(server, judge, show):
    def answer(seen):
        text = seen.tagged("text")
        if "garbled" in text:
            return Raw(f"Hmm {seen.turns}.")
        return seen.model == "a" if "contested" in text else True

    server.judge = answer
    rows = [
        {"id": name, "system": system, "candidate": f"{name if system == 'new' else 'plain'} words of {name[0]}"}
        for name in ("contested", "garbled", "plain")
        for system in ("old", "new")
    ]
    page = show(judge(write_prompt("type: bool"), rows, "abc", out="run"), "rows")

    def listed():
        return list(zip(texts(page, ".entry b"), texts(page, ".entry .system"), strict=True))

    assert len(listed()) == 6
    page.get_by_label("System", exact=True).select_option(label="old")
    assert listed() == [("contested", "old"), ("garbled", "old"), ("plain", "old")]
    page.get_by_label("Search").fill("WORDS garb")
    assert listed() == [("garbled", "old")]
    page.get_by_label("Search").fill("")
    page.get_by_label("System", exact=True).select_option(label="All systems")
    page.get_by_label("Order").select_option(label="Lowest q")
    assert (listed()[0], listed()[-1]) == (("contested", "new"), ("garbled", "new"))
    page.get_by_label("Disagreement").check()
    assert listed() == [("contested", "new")]
    page.get_by_label("Disagreement").uncheck()
    page.get_by_label("Failure").check()
    assert listed() == [("garbled", "new")]

    page.locator(".entry").click()
    page.wait_for_selector(".chip .badge:text('unreadable')")
    page.locator("button.votes").click()
    sent = next(seen.text for seen in server.requests if "garbled" in seen.text)
    assert page.locator("pre.prompt").text_content() == sent
    replies = texts(page, "pre.reply")
    assert (
        replies
        == [f"Hmm {seen.turns}." for seen in server.requests if "garbled" in seen.text and seen.model == "a"] * 3
    )
    assert len(replies) == 9


def test_the_overview_has_the_figures_the_tests_and_the_signature(server, judge, show):
    """New wins all 7 ids on which the two differ, so 2 of the 2**7 swaps are as extreme."""
    server.judge = lambda seen: "good" in seen.text
    rows = [{"id": n, "system": "old", "candidate": f"{'good' if n == 0 else 'bad'} {n}"} for n in range(8)]
    rows += [{"id": n, "system": "new", "candidate": f"good {n}"} for n in range(8)]
    run = judge(write_prompt("type: bool"), rows, out="run")
    page = show(run)
    assert [cell.split()[0] for cell in texts(page, "td.figure")] == ["0.125", "1.000"]
    assert texts(page, ".best") == ["1.000"]
    assert page.locator(".forest .point").evaluate_all("dots => dots.map(dot => dot.style.left)") == ["12.5%", "100%"]
    [test] = texts(page, "section:has(h2:text('Differences')) tbody tr")
    assert test.startswith("q new minus old 0.875") and test.endswith("8 0.016 0.016 *")
    assert texts(page, ".meter") == ["6.2%", "93.8%", "93.8%", "6.2%"]
    assert texts(page, ".signature code") == [run.signature]
    go(page, "reliability", ".bars")
    bars = page.locator(".bars span").evaluate_all("bars => bars.map(bar => bar.title)")
    assert bars == ["0: 7 rows (87.5%)", "1: 1 row (12.5%)", "0: 0 rows (0%)", "1: 8 rows (100%)"]
    go(page, "prompts", "pre")
    assert page.locator("pre").text_content() == Path("q.v1.jinja").read_text()
    assert json.loads(Path("run/manifest.json").read_text())["hashes"]["prompts/q.v1.jinja"] in texts(page, "dd")


def test_two_judges_show_the_rows_that_flipped_and_how_they_follow_people(server, judge, show):
    server.judge = lambda seen: seen.model == "a" or "text 2" not in seen.text
    runs = [judge(write_prompt("type: bool"), candidates(4), model, out=model) for model in "ab"]
    human = write_rows("people.jsonl", [{"id": n, "rater": "p", "value": int(n < 2)} for n in range(4)])
    page = show(runs, "reliability/1", human=human)
    assert texts(page, ".flip summary") == ["2 default q 1 → 0"]
    assert "accuracy 0.750" in texts(page, "section:has(h2:text('against people')) .forest")[0]
    assert texts(page, "section:has(h2:text('against people')) .heat") == ["1", "1", "0", "2"]
    page.locator(".flip summary").click()
    page.get_by_role("link", name="A: a").click()
    page.wait_for_selector(".detail h1:text('2')")
    assert texts(page, ".chip") == ["q 1"]


def test_runs_of_different_systems_are_tested_against_each_other(server, judge, show):
    server.judge = lambda seen: "new" in seen.text
    prompt = write_prompt("type: bool")
    rows = {name: [{"id": n, "system": name, "candidate": f"{name} {n}"} for n in range(3)] for name in ("old", "new")}
    page = show([judge(prompt, own, "ab", out=name, by_judge=True) for name, own in rows.items()], baseline="new")
    assert texts(page, "section:has(h2:text('new against old')) tbody tr")[0].startswith("q old minus new −1.000")
    assert texts(page, "section:has(h2:text('Each judge alone')) h3") == ["hosted_vllm/a", "hosted_vllm/b"]


def test_frames_stand_beside_the_chosen_and_the_right_caption(server, judge, frames, show):
    server.judge = match_by_colour
    rows = [{"id": 1, "frames": frames, "captions": ["red or green", "grey", "pink"]}]
    page = show(judge("caption-matching", rows, out="run", shuffle=True), "rows")
    assert texts(page, ".match .badge") == ["✓ right", "✗ wrong", "✗ wrong"]
    assert texts(page, ".match dd") == ["red or green", "red or green", "grey", "None of the captions", "pink"]
    pixels = page.evaluate("""() => Promise.all([...document.images].map(async image => {
        await image.decode();
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(image, 0, 0);
        return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
    }))""")
    assert pixels == [pytest.approx(colour, abs=4) for colour in COLOURS.values()]


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"shuffle": True, "rotations": True, "by_judge": True}])
def test_the_captions_shown_as_chosen_give_the_runs_own_scores(server, judge, frames, settings):
    server.judge = lambda seen: "B" if seen.model == "c" or "twin" in seen.text else match_by_colour(seen)
    sets = [["red", "green", "blue"], ["twin", "twin", "twin"], ["green", "red", "pink"], ["red", "Red", "blue"]]
    rows = [{"id": n, "frames": frames, "captions": sets[n % 4]} for n in range(12)]
    run = judge("caption-matching", rows, "abc", out="run", **settings)
    shown = [
        [one["pick"] for one in row["matches"]] for row in unpacked(framejury.report(run, "r.html"), "block-0")["rows"]
    ]
    scores = [score for score in read_rows("run/scores.jsonl") if score["rater"] is None]
    right, none = ([s["counts"][0] for s in scores if s["metric"] == name] for name in ("frame-accuracy", "none-rate"))
    assert [sum(pick == n for n, pick in enumerate(picks)) for picks in shown] == right
    assert [picks.count(-1) for picks in shown] == none


def test_each_text_protocol_shows_its_own_evidence(server, judge, show):
    server.judge = fact_judge
    row = {"id": 1, "candidate": "seen1 told1.", "references": ["seen1 seen2 heard1 told1 hard."], "transcript": "Hi."}
    runs = [judge(name, [row], out=name) for name in ("mfactsum", "prisma")]
    server.judge = lambda seen: seen.tagged("later")
    steps = {"id": 2, "action": "cutting", "captions": ["start", "progress", "uncertain"], "progress": [1, 0]}
    runs.append(judge("progression", [steps], out="progression"))
    server.judge = lambda seen: dict.fromkeys(CRITERIA, {"a": 1, "b": 5, "c": 2}[seen.model]) | {"coherence": 4}
    runs.append(judge("likert", [row | {"id": 3}], "abc", out="likert"))

    page = show(runs, "rows")
    facts = ".block:has(h2:text('against the candidate')) .fact"
    assert list(zip(texts(page, f"{facts} p:first-child"), texts(page, f"{facts} > .badge"), strict=True)) == [
        ("seen1 visual", "✓ supported"),
        ("seen2 visual", "✗ not supported"),
        ("heard1 textual", "✗ not supported"),
        ("told1 textual", "✓ supported"),
        ("hard textual", "unreadable"),
    ]
    go(page, "rows/1", "h2:text('Precision')")
    assert texts(page, ".block:has(h2:text('Precision')) .fact.good p:first-child") == ["seen1", "told1"]
    assert texts(page, ".block:has(h2:text('Recall')) .fact.bad p:first-child") == ["seen2", "heard1"]
    go(page, "rows/2", ".step")
    assert texts(page, ".step .badge") == ["✓ progress", "✗ uncertain"]
    go(page, "rows/3", ".detail table")
    assert texts(page, ".detail .heat") == list("11114" + "55554" + "22224" + "22224")


def test_words_are_shaded_by_their_grounding(show):
    run = framejury.score([{"id": 1, "candidate": "a red kite", "references": ["a kite"]}], "rouge-l", out="run")
    words = [("a", None, None), ("red", 0, 0.1), ("kite", 2, 0.3)]
    listed = [dict(zip(("word", "frame", "similarity"), word, strict=True)) for word in words]
    write_rows("run/grounding.jsonl", [{"id": "1", "system": "default", "metric": "factvc", "words": listed}])
    page = show(run, "rows")
    shades = page.locator(".word").evaluate_all(
        "words => words.map(w => [w.title, w.style.getPropertyValue('--share')])"
    )
    assert [title for title, _ in shades] == ["", "similarity 0.100, with frame 1", "similarity 0.300, with frame 3"]
    assert shades[1][1] == "0%" and float(shades[2][1].removesuffix("%")) > 50
    for view, selector in (("overview", ".tiles"), ("reliability", ".bars"), ("prompts", "text=used no prompt")):
        go(page, view, selector)


def test_markup_in_ids_systems_captions_and_replies_stays_text(server, judge, show):
    reply = json.dumps({"reason": MARKUP, "answer": True}, ensure_ascii=False)
    server.judge = lambda seen: Raw(reply)
    rows = [{"id": MARKUP, "system": system, "candidate": MARKUP} for system in (MARKUP, "__proto__")]
    page = show(judge(write_prompt("type: bool"), rows, out="run"), "rows")
    assert [page.locator(part).text_content() for part in (".detail h1", "p.text", ".detail .reason")] == [MARKUP] * 3
    page.locator("button.votes").click()
    assert page.locator("pre.reply").text_content() == reply
    for view, selector in (("overview", ".tiles"), ("reliability", ".bars")):
        go(page, view, selector)
        assert {MARKUP, "__proto__"} == set(page.locator(".system").all_text_contents())
        assert page.locator("img").count() == 0


def test_released_runs_with_failures_and_no_media_fit_a_narrow_window(show):
    zipped = shutil.make_archive("mfactsum", "zip", FIXTURES / "mfactsum")
    page = show([FIXTURES / "caption-matching", zipped], "rows/0/0", NARROW)
    assert texts(page, ".absent") == ["The file was not found"] * 2
    page.locator("button.votes").first.click()
    assert texts(page, ".vote")[2].startswith("hosted_vllm/c error") and "No reply came" in texts(page, ".vote")[2]
    for run, name in enumerate(["caption-matching", "mfactsum.zip"]):
        for view in VIEWS:
            go(page, f"{view}/{run}/0", f".tabs [aria-current]:text('{view}')")
            page.wait_for_selector(".detail h1" if view == "rows" else ".page section")
            assert page.title().startswith(name)
            widths = "[...document.querySelectorAll('html, main, .detail')].map(e => e.scrollWidth)"
            assert max(page.evaluate(widths)) <= NARROW["width"]


def test_a_run_where_every_row_failed_or_that_stopped_early_is_still_shown(server, judge, show):
    server.judge = lambda seen: NONSENSE if seen.model == "z" else True
    prompt = write_prompt("type: bool")
    runs = [
        judge(prompt, candidates(2), "z", out="z"),
        judge(prompt, candidates(2), "abc", out="early", early_stop=True),
    ]
    page = show(runs)
    assert "coverage is under" in texts(page, ".alert")[0] and texts(page, "td.figure") == ["–"]
    go(page, "reliability/0", "text=0 scored rows")
    go(page, "reliability/1", ".warnings:has-text('--early-stop')")
    go(page, "rows/1", ".votes .skipped")


def test_a_frame_is_shown_only_while_its_file_is_the_one_judged(server, judge, frames, caplog, monkeypatch):
    server.judge = match_by_colour
    run = judge("caption-matching", [{"id": 1, "frames": frames, "captions": list(COLOURS)}], out="run")

    def images(source):
        return [
            frame["image"] for frame in unpacked(framejury.report(source, "r.html"), "block-0")["rows"][0]["frames"]
        ]

    assert images(run) == [0, 1, 2]
    monkeypatch.setattr("framejury.media.frames.load", lambda frames: pytest.fail("a thumbnail was made twice"))
    assert images(shutil.make_archive("run", "zip", "run")) == [0, 1, 2]
    Image.new("RGB", (32, 32), "white").save("red.png")
    Path("green.png").unlink()
    assert images(run) == ["changed", "missing", 0]
    assert "1 of 3 frames are not shown: their files have changed" in caplog.text


def test_a_jpeg_thumbnail_is_small_and_upright(server, judge):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held on its side
    Image.new("RGB", (1600, 800)).save("phone.jpg", exif=exif)
    server.judge = lambda seen: 4
    path = framejury.report(judge("alignment", [{"id": 1, "candidate": "a", "frames": ["phone.jpg"]}]), "r.html")
    packed = re.search(r'id="image-0">(.*?)<', path.read_text("utf-8"))[1]
    assert Image.open(io.BytesIO(base64.b64decode(packed))).size == (192, 384)


def test_limits_keep_the_worst_rows_frames_and_say_what_is_left_out(server, judge, frames, monkeypatch):
    monkeypatch.setattr("framejury.reports.html.MAX_FRAMES", 1)
    monkeypatch.setattr("framejury.reports.html.MAX_EVIDENCE", 1)
    monkeypatch.setattr("framejury.reports.html.rows.Rows.BLOCK", 2)
    server.judge = lambda seen: int(seen.tagged("description"))
    rows = [{"id": n, "candidate": score, "frames": [frames[n]]} for n, score in enumerate("413")]
    path = framejury.report(judge("alignment", rows, out="run"), "r.html")
    first, last = unpacked(path, "block-0"), unpacked(path, "block-1")
    assert [row["frames"][0]["image"] for row in first["rows"] + last["rows"]] == ["over-limit", 0, "over-limit"]
    assert (len(first["calls"]), len(last["calls"]), last["rows"][0]["questions"][0]["value"]) == (2, 0, 3)
    frames_note, replies_note = unpacked(path)["runs"][0]["left_out"]
    assert frames_note.startswith("2 of 3 frames are not shown") and "no prompts or raw replies" in replies_note


def test_a_long_transcript_is_held_once_and_no_server_or_folder_is_named(server, judge):
    server.judge = fact_judge
    transcript = os.urandom(50_000).hex()
    row = {"id": 1, "candidate": "a", "facts": [f"heard{n}" for n in range(20)], "transcript": transcript}
    path = framejury.report(judge("mfactsum", [row], out="run"), "r.html")
    everything = json.dumps([unpacked(path), unpacked(path, "block-0")])
    assert everything.count(transcript) == 1
    assert server.origin not in everything and str(Path.cwd()) not in everything


def test_bad_input_names_its_cause(cli):
    run = shutil.copytree(FIXTURES / "mfactsum", "run")
    assert json.loads(cli("report", run, "-o", "new/r.html", "--json").stdout) == {"report": str(Path("new/r.html"))}
    for words, cause in [
        (["-o", "r.docx"], "must end in .html"),
        (["--baseline", "episode"], "Did you mean 'episodes'"),
        (["--human", "absent.csv"], "absent.csv"),
        (["-o", "r.tex", "--human", "h.csv"], "--human is for an .html"),
        (["-o", "new/r.html/r.html"], "cannot be written"),
        (["new"], "is not a run"),
    ]:
        result = cli("report", run, *words)
        assert result.exit_code == 2 and cause in result.stderr
    votes = Path(run, "votes.jsonl")
    votes.write_text(votes.read_text().replace("Because.", "Edited."))
    with pytest.raises(InputError, match=r"votes\.jsonl: it has changed since the run"):
        framejury.report(run, "r.html")
    votes.write_text("{}\n")
    manifest = json.loads(Path(run, "manifest.json").read_text())  # format 1 has no checksum
    manifest["hashes"]["votes.jsonl"] = file_sha256(votes)
    Path(run, "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="its questions cannot be read"):
        framejury.report(run, "r.html")
