"""`framejury rate`: the page in a real browser, the file that it keeps, and what its server refuses."""

import json
import shutil
import signal
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest
from PIL import Image

import framejury
from framejury.data.ratings import read_ratings
from framejury.data.tables import read_table
from framejury.judges.protocols.likert import CRITERIA
from framejury.rating.study import prepare
from framejury.schemas.errors import InputError
from support.browser import NARROW, browser, server, visit  # noqa: F401
from support.commands import COMMAND, read_rows, write_prompt, write_rows
from support.rating_server import get, served

DEMO = Path(framejury.__file__).parent / "demo"
SYSTEMS = ["secret-one", "secret-two", "secret-three"]
MARKUP = "</script><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}"


def summaries(ids=2, systems=SYSTEMS, **fields):
    """Each text starts with the grade that it deserves: 5 for the first system, then 4 and 3."""
    rows = [
        {"id": f"-v{n}", "system": system, "candidate": f"{5 - s} stars for {n}. {MARKUP}", "transcript": "Hello."}
        for n in range(ids)
        for s, system in enumerate(systems)
    ]
    return str(write_rows("rows.jsonl", [row | fields for row in rows]))


def found(outcome, metric, by="system"):
    return {row[by]: row["value"] for row in outcome.to_dict()["results"] if row["metric"] == metric}


@pytest.fixture
def start():
    """The installed command, in a process of its own. Gives the process and its link."""
    started = []

    def start(*words):
        started.append(subprocess.Popen([COMMAND, "rate", *map(str, words)], stdout=subprocess.PIPE, text=True))
        return started[-1], started[-1].stdout.readline().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


def post(client, answers, page=0, rater="Ann", **options):
    return client.post("/T/api/answers", json={"rater": rater, "page": page, "answers": answers}, **options)


def enter(chromium, link, name, **context):
    seen = visit(chromium, link, **context)
    seen.page.get_by_label("Your name").fill(name)
    seen.page.keyboard.press("Enter")
    seen.page.wait_for_selector("#q0")
    return seen


def status(page, words):
    page.wait_for_selector(f"#status:text-is('{words}')")


def test_likert_by_keyboard_survives_a_kill_and_reaches_reliability(browser, start, judge, server):
    shutil.copy(DEMO / "juice.mp4", "secret.mp4")
    server.judge = lambda seen: dict.fromkeys(CRITERIA, int(seen.tagged("summary")[0]))
    judge("likert", summaries(video="secret.mp4"), out="run", frames=2)
    Path("rules.txt").write_text("Wear <b>headphones</b>.")
    words = "run", "-o", "r.csv", "--guidelines", "rules.txt"

    def keys(page):
        grades = [text[0] for text in page.locator("article > .text").all_inner_texts()]
        return "".join(grade * 5 for grade in grades) + "".join(str(6 - int(grade)) for grade in grades)

    process, link = start(*words)
    assert link.startswith("http://127.0.0.1:")
    page = (first := enter(browser, link, "Ann")).page
    page.wait_for_function("() => document.querySelector('video').videoWidth && document.images[1].naturalWidth")
    assert all(said in page.inner_text("main") for said in (MARKUP, "Wear <b>headphones</b>.", "Hello.", "Coherence:"))
    assert "secret" not in page.content()
    page.keyboard.type("1")  # a slip, which is then put right
    page.keyboard.press("ArrowUp")
    page.keyboard.type((typed := keys(page))[:7])
    status(page, "11 to answer")
    assert first.errors == []
    assert all(address.startswith(link) for address in first.requests)
    process.kill()
    process.wait()
    page.keyboard.type(typed[7])
    status(page, "Not saved")
    assert len(read_ratings("r.csv")) == 7

    process, again = start(*words)
    status(page, "10 to answer")  # the open tab has sent the answer that waited
    page = (second := enter(browser, again, "Ann")).page
    status(page, "10 to answer")
    page.keyboard.type(typed[8:])
    page.wait_for_selector("text=Page 2 of 2, 1 finished")
    page.keyboard.type(keys(page))
    page.wait_for_selector("text=All done.")
    assert second.errors == []
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0

    assert Counter(read_ratings("r.csv")["rater"]) == {"Ann": 36}
    outcome = framejury.reliability("run", human="r.csv")
    assert found(outcome, "pearson", by="about") == pytest.approx(dict.fromkeys(CRITERIA, 1))
    assert found(outcome, "best-rate") == {"secret-one": 1, "secret-two": 0, "secret-three": 0}
    assert found(outcome, "worst-rate")["secret-three"] == 1


def test_picks_on_a_phone_give_top_rates(browser, start):
    rows = [
        {"id": n, "system": system, "captions": [f"text {s}", "w" * 200], "video": str(DEMO / "juice.mp4")}
        for n in range(2)
        for s, system in enumerate(SYSTEMS)
    ]
    _, link = start(write_rows("rows.jsonl", rows), "-o", "r.jsonl")
    page = (seen := enter(browser, link, "Bo", viewport=NARROW)).page
    assert page.locator(".frames img").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
    letters = dict(zip(page.locator("li:first-child").all_inner_texts(), "ABC", strict=True))
    page.locator("#q0").get_by_text(letters["text 1"], exact=True).click()
    assert page.locator("#q1").get_by_text(letters["text 1"], exact=True).is_disabled()
    page.locator("#q1").get_by_text(letters["text 2"], exact=True).click()
    page.get_by_role("button", name="Next").click()
    page.wait_for_selector("text=Page 2 of 2")
    page.keyboard.type("0")
    page.wait_for_selector("#finished")
    page.keyboard.press("Backspace")
    page.keyboard.press("Backspace")
    page.wait_for_selector("text=Page 1 of 2, 2 finished")
    assert page.locator("[aria-checked=true]").all_inner_texts() == [letters["text 1"], letters["text 2"]]
    assert seen.errors == []
    outcome = framejury.reliability("r.jsonl")
    assert found(outcome, "top-1-rate") == {"secret-one": 0, "secret-two": 0.5, "secret-three": 0}
    assert found(outcome, "top-2-rate") == {"secret-one": 0, "secret-two": 0.5, "secret-three": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "replies", "figure"),
    [
        ("type: bool", [True, False], "accuracy"),
        ("type: choice, options: [Fine, =bad]", ["Fine", "=bad"], "accuracy"),
        ("type: choice, options: [n/a, Fine]", ["n/a", "Fine"], "balanced-accuracy"),
        ("type: choice, options_from: claims", ["A", "B"], "accuracy"),
        ("type: scale, min: -1, max: 1", [-1, 0], "pearson"),
        ("type: scale, min: 1, max: 3, dimensions: [x, y]", [{"x": 1, "y": 1}, {"x": 2, "y": 2}], "pearson"),
    ],
)
def test_a_closed_prompt_is_put_to_people_as_to_the_judge(judge, server, answer, replies, figure):
    body = "Well?\n{{ candidate | tagged('text') }}\n{{ claims | lettered }}"
    server.judge = lambda seen: replies[seen.tagged("text")[0] == "4"]
    prompt = write_prompt(answer, body, "candidate: text, claims: texts")
    judge(prompt, summaries(systems=SYSTEMS[:2], claims=["p", "q"]), out="run")
    for at in range(4):  # resumed for each page, from the run and from its data in turn
        with served(*(("run", "r.csv") if at % 2 else ("rows.jsonl", "r.csv", prompt.name))) as client:
            page = get(client)
            ask, text, _ = page["source"]["blocks"]
            assert (page["page"], ask, text["label"], "secret" in str(page)) == (at, {"text": "Well?"}, "text", False)
            post(client, dict.fromkeys(range(len(page["questions"])), int(text["text"][0] == "4")), at)
    assert set(found(framejury.reliability("run", human="r.csv"), figure, by="about").values()) == {1}


@pytest.mark.slow
def test_the_order_is_even_and_fixed_by_seed_and_rater():
    def orders(rater, seed):
        study = prepare([rows], "likert", None, seed)
        return {page.items[0].id: tuple(item.system for item in study.order(page, rater)) for page in study.pages}

    rows = summaries(600)
    counts = Counter(orders("Ann", 0).values())
    assert len(counts) == 6
    assert all(70 < count < 130 for count in counts.values())  # 100 each, with a standard deviation of 9
    assert orders("Ann", 0) == orders("Ann", 0)
    assert orders("Bo", 0) != orders("Ann", 0) != orders("Ann", 1)


def test_a_sample_can_grow_but_another_study_is_refused():
    rows = summaries(30)
    with served(rows, sample=3) as client:
        assert [post(client, {0: 4}, page).json["total"] for page in range(3)] == [3, 3, 3]
    assert {row["id"] for row in read_rows("r.jsonl")} != {"-v0", "-v1", "-v2"}
    before = Path("r.jsonl").read_bytes()
    with served(rows, sample=10) as client:
        assert [get(client, page=page)["answers"] for page in range(4)] == [{"0": 4}] * 3 + [{}]
    for fields, settings in (
        ({}, {"form": "pick"}),
        ({}, {"sample": 2}),
        ({}, {"sample": 3, "seed": 1}),
        ({"candidate": "Rewritten."}, {}),
        ({"systems": SYSTEMS[:2]}, {}),
    ):
        with pytest.raises(InputError, match="another study"), served(summaries(30, **fields), **settings):
            pass
    assert Path("r.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda row: [row | {"note": "mine"}], "is not overwritten"),
        (lambda row: [row | {"value": 9}], "'9' is not one of 1, 2, 3, 4, 5"),
        (lambda row: [row, row], "a second one"),
    ],
)
def test_an_edited_file_is_refused_and_not_overwritten(edit, said):
    with served(summaries()) as client:
        post(client, {0: 0})
    write_rows("r.jsonl", edit(*read_rows("r.jsonl")))
    with pytest.raises(InputError, match=said), served("rows.jsonl"):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("form", ["likert", "pick", "q.v1.jinja"])
def test_ratings_of_other_texts_are_refused(judge, server, form):
    def doubts(*runs, **settings):
        try:
            framejury.reliability(*runs, human="r.jsonl", **settings)
        except InputError as error:
            return str(error)
        return ""

    server.judge = lambda seen: True
    prompt, rows = write_prompt("type: bool"), read_rows(summaries(systems=["a", "b"], references=["stars"]))
    judge(prompt, rows, "a", out="old")
    judge(prompt, [row | {"candidate": f"New. {row['candidate']}"} for row in rows], "a", out="new")
    framejury.score(rows, metrics=["rouge-l"], out="rouge")
    with served("old", form=form) as client:
        assert post(client, {0: 0, 1: 1} if form == "pick" else {0: 0}).status_code == 200
    assert doubts("old") == doubts("old", "rouge") == doubts("rouge", columns={"skip": "shown"}) == ""
    assert "other texts than those of this run" in doubts("new")
    assert "other texts than those of new." in doubts("old", "new", "rouge")


def test_a_study_resumes_after_a_spreadsheet_dropped_an_id_s_zeros():
    with served(summaries(ids=1, id="007")) as client:
        post(client, {0: 3})
    write_rows("r.jsonl", [row | {"id": 7} for row in read_rows("r.jsonl")])
    with served("rows.jsonl") as client:
        post(client, {1: 3})
    assert [(row["id"], row["value"]) for row in read_rows("r.jsonl")] == [("007", 4)] * 2


def test_a_csv_runs_no_formula_and_resumes_after_a_spreadsheet_saved_it():
    with served(summaries(systems=["+x"], group='a,"b"\nc'), "r.csv") as client:
        post(client, {0: 2}, rater="=Zoë()")
    text = Path("r.csv").read_text()
    assert all(cell in text for cell in ("\n'-v", ",'+x,", ",'=Zoë(),"))
    Path("r.csv").write_text(text, "utf-8-sig")
    with served("rows.jsonl", "r.csv") as client:
        assert get(client, "=Zoë()")["answers"] == {"0": 2}
    assert read_ratings("r.csv").loc[0, ["system", "rater", "group"]].tolist() == ["+x", "=Zoë()", 'a,"b"\nc']


def test_raters_at_once_lose_nothing_and_a_second_server_is_refused():
    with served(summaries()) as client:

        def rate(rater):
            return [post(client.application.test_client(), {at: 1}, rater=rater).status_code for at in range(10)]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(rate, "abcd")) == [[200] * 10] * 4
        with pytest.raises(InputError, match="Another 'framejury rate'"), served("rows.jsonl"):
            pass
    assert Counter(row["rater"] for row in read_rows("r.jsonl")) == dict.fromkeys("abcd", 10)


@pytest.mark.slow
def test_a_server_stopped_by_kill_names_who_has_not_finished():
    with served(summaries()) as client:
        post(client, {0: 0})
    words = [COMMAND, "rate", "rows.jsonl", "-o", "r.jsonl"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        link = next(line for line in process.stdout if line.startswith("http://127.0.0.1"))
        urlopen(link.strip()).close()  # it is serving
        process.terminate()
        said = process.stdout.read()
    assert process.returncode == 0
    assert "Ratings in r.jsonl: 1. Raters: 1." in said
    assert "finished" in said


def test_a_failed_write_is_told_and_changes_nothing(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with served(summaries()) as client:
        post(client, {0: 0})
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full)
            assert post(client, {0: 4, 1: 4}).status_code == 503
        assert [row["value"] for row in read_rows("r.jsonl")] == [1]
        assert get(client)["answers"] == {"0": 0}


def test_the_server_refuses_strangers_and_wrong_answers():
    with served(summaries(), form="pick") as client:
        for address in ("/", "/t/", "/api/page?rater=x", "/é/", "/TT/rate.js"):
            assert client.get(address).status_code == 403
        for address in ("/T/rows.jsonl", "/T/../rows.jsonl", "/T/media/rows.jsonl", "/T/api/page?rater=x&page=-1"):
            assert client.get(address).status_code == 404
        good = {0: 0, 1: 1}
        for headers in (
            {"Origin": "http://other.invalid"},
            {"Origin": "http://localhost:9"},
            {"Origin": "null"},
            {"Host": "rebound.invalid"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert post(client, good, headers=headers).status_code == 403
        assert client.get("/T/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).text
        for answers in ({1: 0}, {0: 1, 1: 1}, {0: 3, 1: 0}, {0: 4, 1: 0}, {0: -1, 1: 0}, [0, 1]):
            assert post(client, answers).status_code == 400
        for wrong in ({"page": 2}, {"rater": " "}, {"rater": "x" * 61}, {"rater": "\x1b[2J"}):
            assert post(client, good, **wrong).status_code == 400
        assert not Path("r.jsonl").exists()
        assert post(client, good, headers={"Origin": "http://localhost"}).status_code == 200


def test_each_system_s_own_media_is_shown_without_its_name():
    for system, clip in zip(SYSTEMS, ("juice", "tree"), strict=False):
        shutil.copy(DEMO / f"{clip}.mp4", f"{system}.mp4")
    rows = [{"id": "secret-id", "system": s, "candidate": "x", "video": f"{s}.mp4"} for s in SYSTEMS[:2]]
    with served(write_rows("rows.jsonl", rows)) as client:
        page = get(client)
        videos = [client.get(f"/T/{card['source']['video']['address']}") for card in page["cards"]]
        assert {video.data for video in videos} == {Path(row["video"]).read_bytes() for row in rows}
        Path("secret-one.mp4").unlink()
        frames = [client.get(f"/T/{card['source']['frames'][0]}") for card in page["cards"]]
        assert sorted(frame.status_code for frame in frames) == [200, 404]
        assert "secret" not in str([page, *((one.headers, one.data) for one in videos + frames)])


def test_a_run_shows_only_the_media_that_was_judged(judge, server):
    Path("media").mkdir()
    Image.new("RGB", (32, 32), "red").save("media/f.png")
    server.judge = lambda seen: 3
    judge("alignment", summaries(1, frames=["media/f.png"]), out="run")
    with served(shutil.make_archive("run", "zip", "run")) as client:
        assert client.get(f"/T/{get(client)['source']['frames'][0]}").mimetype == "image/jpeg"
    Path("media").rename("moved")
    with pytest.raises(InputError, match=r"f\.png is missing.*--media-root"), served("run"):
        pass
    with served("run", media_root="moved") as client:
        assert get(client)["total"] == 3
    Path("private.txt").write_text("mine")
    rows = read_rows("run/items.jsonl")
    write_rows("run/items.jsonl", json.loads(json.dumps(rows).replace("media/f.png", "private.txt")))
    with pytest.raises(InputError, match="has changed since the run"), served("run"):
        pass


def test_bad_usage_names_the_fix(cli):
    rows = summaries(systems=["only"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, said in (
            (["-o", "r.txt"], ".jsonl or .csv"),
            (["-o", rows], "Choose another -o"),
            (["--form", "pick"], "needs two systems"),
            (["--form", "decompose"], "which is not a rating"),
            (["--form", write_prompt("type: bool", name="rank.v1")], "Use another name"),
            (["--port", taken.getsockname()[1]], "Change --host or --port"),
        ):
            result = cli("rate", rows, "-o", "r.jsonl", *words)
            assert (result.exit_code, said in result.output) == (2, True), result.output


@pytest.mark.parametrize("other", ["wei li", "WEI LI", "WeiLi", "\uff37ei Li"])
def test_a_name_that_is_nearly_anothers_never_gets_their_answers(other):
    with served(summaries()) as client:
        post(client, {0: 0}, rater="Wei Li")
    before = Path("r.jsonl").read_bytes()
    with served("rows.jsonl") as client:
        refused = post(client, {0: 1}, rater=other)
        assert refused.status_code == 409 and "'Wei Li' is already a rater" in refused.text
        assert client.get("/T/api/page", query_string={"rater": other}).status_code == 409
        assert get(client, " Wei  Li ")["rater"] == "Wei Li"
    assert Path("r.jsonl").read_bytes() == before


@pytest.mark.parametrize("out", ["r.jsonl", "r.csv"])
def test_rows_that_are_added_or_edited_during_a_study_stay(out):
    path = Path(out)
    with served(summaries(), out) as client:
        post(client, {0: 0})
        *header, row = path.read_text().splitlines(True)
        edited = row.replace(",Ann,1,", ",Ann,4,").replace('"value": 1', '"value": 4')
        odd = row.replace("Ann", "Cy").replace("-v", "unknown")
        path.write_text("".join([*header, edited, row.replace("Ann", "Bo"), odd]))
        as_opened = path.read_text()
        assert post(client, {0: 1}, rater="Di").status_code == 200
        path.write_text(as_opened)  # an editor that never saw Di's answer
        assert post(client, {0: 2}, rater="Ed").status_code == 200
        rows = [one.values for one in read_table(path).rows]
        assert [(one["rater"], int(one["value"])) for one in rows] == [
            ("Ann", 4), ("Bo", 1), ("Cy", 1), ("Di", 2), ("Ed", 3)
        ]  # fmt: skip
        path.write_text(broken := path.read_text() + '"half a row\n')
        assert post(client, {0: 2}, rater="Flo").status_code == 503 and path.read_text() == broken


@pytest.mark.parametrize("out", ["r.jsonl", "r.csv"])
def test_an_edited_group_stays_and_later_answers_get_it(out):
    with served(summaries(ids=1, group="first"), out) as client:
        post(client, {0: 0})
    Path(out).write_text(Path(out).read_text().replace("first", "second"))
    with served("rows.jsonl", out) as client:
        post(client, {0: 1}, rater="Bo")
        post(client, {0: 2})
    assert [row.values["group"] for row in read_table(Path(out)).rows] == ["second", "second"]
