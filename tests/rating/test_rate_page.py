"""The rating page in a real browser: the player, clicks and keys, unfinished pages, and keeping answers."""

import logging
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import av
import pytest
from werkzeug.serving import make_server

import framejury
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import serve
from framejury.rating.study import prepare
from support.browser import browser, server, visit  # noqa: F401
from support.commands import read_rows, write_prompt, write_rows
from support.videos import make_video

VIDEO = str(Path(framejury.__file__).parent / "demo" / "juice.mp4")
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
LONG = "A person pours juice into a glass, and then puts the bottle down. " * 40


def rows(ids=3, systems="xyz", **fields):
    """Each text is its system's name."""
    return [
        {"id": f"v{n}", "system": s, "candidate": s, "transcript": "Hi."} | fields for n in range(ids) for s in systems
    ]


class Site:
    """The real server in a thread, and the browser's pages on it."""

    def __init__(self, chromium, monkeypatch, stack):
        self._chromium, self._stack = chromium, stack
        monkeypatch.setattr("framejury.rating.server.make_server", self._kept_server)

    def _kept_server(self, *words, **options):
        self._server = make_server(*words, **options)
        self._server.serve_forever = partial(self._server.serve_forever, poll_interval=0.02)  # so that it stops at once
        return self._server

    def start(self, data, form=None, **sharing):
        """`data` is rows, or a run's folder."""
        if isinstance(data, str):
            study = prepare([data], form, None, 0)
        else:
            study = prepare([str(write_rows("rows.jsonl", data))], form, None, 0, frames=2, **sharing)
        self._claim, listening = self._stack.enter_context(ExitStack()), threading.Event()
        ratings_file = self._claim.enter_context(RatingsFile(Path("r.jsonl"), study))

        def ready(link):
            self.link = link
            listening.set()

        self._thread = threading.Thread(target=serve, args=(study, ratings_file, "", "127.0.0.1", 0, ready))
        self._thread.start()
        assert listening.wait(20)
        self._stack.callback(self.stop)
        return self

    def stop(self):
        self._server.shutdown()
        self._thread.join()
        self._claim.close()

    def enter(self, name="Ann", viewport=LAPTOP):
        page = visit(self._chromium, self.link, viewport).page
        self._stack.callback(page.context.close)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        page.wait_for_selector("#q0")
        return page


@pytest.fixture
def site(browser, monkeypatch):
    monkeypatch.setattr(logging.getLogger("framejury"), "propagate", True)  # the command turns it off
    with ExitStack() as stack:
        yield Site(browser, monkeypatch, stack)


def status(page, words):
    page.wait_for_selector(f"#status:text-is('{words}')")


def on_page(page, number):
    page.wait_for_selector(f"#count:has-text('Page {number} of')")


def option(page, question, at):
    return page.locator(f"#q{question} button").nth(at)


def values(rater="Ann"):
    return [row["value"] for row in read_rows("r.jsonl") if row["rater"] == rater]


def saved_picks(page):
    """The letters of the best and the second best in the file."""
    letters = dict(zip(page.locator("article > .text").all_inner_texts(), "ABC", strict=True))
    places = {row["value"]: letters[row["system"]] for row in read_rows("r.jsonl")}
    return places.get("best"), places.get("second")


@pytest.mark.parametrize("span", [{"start": 2}, {"start": 2, "end": 2.5}], ids=["last", "inner"])
def test_a_segment_plays_again_from_its_start(site, span):
    page = site.start(rows(1, "x", video=VIDEO, **span)).enter()
    page.wait_for_function("() => document.querySelector('video').readyState > 2")
    video = page.locator("video")
    video.evaluate("video => { video.muted = true; video.playbackRate = 8; }")
    for _ in range(2):
        video.evaluate("video => { window.stopped = new Promise(done => video.onpause = done); }")
        page.keyboard.press("Space")
        page.evaluate("stopped")
    assert video.evaluate("video => video.played.start(0)") == pytest.approx(2, abs=0.1)


def test_frames_stand_in_for_a_video_that_cannot_be_played(site):
    page = site.start(rows(1, "x", video=make_video("v.avi", codec="mpeg4"))).enter()
    page.wait_for_selector("text=cannot play the video. Go by its frames.")
    assert (page.locator("video").count(), page.locator(".shared > .frames:first-child img").count()) == (0, 2)


def second_click(page):
    """The second half of a double click, once the first half has had its effect."""
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_or_a_held_key_acts_once(site):
    page = site.start(rows(4, video=VIDEO), "pick").enter()
    page.locator(".frames button").first.dblclick()
    assert page.locator("#zoom").is_visible()
    page.keyboard.press("Escape")
    page.click("#next")
    on_page(page, 2)
    second_click(page)
    option(page, 0, 0).hover()
    second_click(page)  # as when a new page puts an option under the pointer
    assert page.locator("[aria-checked=true]").count() == 0
    option(page, 0, 0).dblclick()
    option(page, 1, 1).dblclick()
    option(page, 0, 0).dblclick()
    status(page, "Saved")
    assert (page.inner_text("#count"), saved_picks(page)) == ("Page 2 of 4, 1 finished", ("A", "B"))
    page.click("#next")
    on_page(page, 3)
    page.keyboard.down("Backspace")
    on_page(page, 2)
    page.keyboard.down("Backspace")  # a repeat, as the key has not come up
    page.keyboard.up("Backspace")
    page.keyboard.type("c")
    status(page, "Saved")
    assert saved_picks(page) == ("C", "B")


def test_each_change_of_best_is_saved_even_with_no_second_best(site):
    page = site.start(rows(), "pick").enter()
    assert page.locator("#q1 button:enabled").count() == 0
    for best in (2, 0):
        option(page, 0, best).click()
        status(page, "Now pick the second best")
    assert (saved_picks(page), sorted(values())) == (("A", None), ["best", "not-best", "not-best"])
    page.context.close()
    page = site.enter()
    status(page, "Now pick the second best")
    assert page.inner_text("#count") == "Page 1 of 3, 0 finished"
    option(page, 1, 1).click()
    for best, expected in ((2, ("C", "B")), (1, ("B", "C")), (3, (None, None)), (0, ("A", None))):
        option(page, 0, best).click()
        status(page, "Saved")
        assert saved_picks(page) == expected
    assert "Check the second best, which is now None" in page.inner_text("#hint")


def test_an_unfinished_page_is_told_to_the_rater_and_the_researcher(site, caplog):
    page = site.start(rows(3, "x")).enter()
    page.keyboard.type("12")
    page.click("#next")
    on_page(page, 2)
    assert page.inner_text("#skipped") == "You left unfinished:\nPage 1"
    assert all(said in caplog.text for said in ("Ann left a page unfinished: page 1 (id 'v", "2 of 5 ratings saved"))
    page.keyboard.type("33333\n")
    on_page(page, 3)
    page.click("#next")
    page.wait_for_selector("text=2 pages are unfinished.")
    assert page.locator("#finished .pages button").all_inner_texts() == ["Page 1", "Page 3"]
    page.get_by_role("button", name="Page 1").click()
    status(page, "3 to answer")
    page.keyboard.type("345")
    on_page(page, 2)
    caplog.clear()
    site.stop()
    (said,) = caplog.messages
    assert said.startswith("Ann has finished 2 of 3 pages")
    assert ("Left unfinished: page 3 (" in said, "0 of 5" in said, "page 1" in said) == (True, True, False)


def test_a_shared_page_goes_to_another_rater_when_its_tab_closes(site):
    ann = site.start(rows(3, "x"), per_item=1).enter()
    ann.keyboard.type("11111\n")
    on_page(ann, 2)
    bo = site.enter("Bo")
    assert "Page 1 of 1" in bo.inner_text("#count")
    ann.goto("about:blank")
    assert any(bo.request.get(f"{site.link}api/page?rater=Bo").json()["total"] == 2 for _ in range(500))
    bo.keyboard.type("22222\n")
    on_page(bo, 2)
    bo.keyboard.type("22222\n")
    bo.wait_for_selector("text=All done")
    assert (len(values()), len(values("Bo"))) == (5, 10)


def test_closing_a_begun_page_is_told_to_the_researcher(site, caplog):
    page = site.start(rows(), "pick").enter()
    page.keyboard.type("a")
    page.goto("about:blank")
    for _ in range(200):
        if "unfinished" not in caplog.text:
            page.wait_for_timeout(50)
    assert "Ann left a page unfinished: page 1" in caplog.text


IN_SIGHT = """node => {
    const box = node.getBoundingClientRect();
    return [box.top + 6, box.bottom - 6].every(y => node.contains(document.elementFromPoint(box.left + 20, y)));
}"""


@pytest.mark.parametrize("kind", ["summaries", "captions", "own videos", "prompt"])
def test_the_media_stays_in_sight_beside_long_texts(site, kind):
    data, form = rows(1, "xy", video=VIDEO, candidate=LONG * 2, transcript=LONG), None
    if kind == "captions":
        data = [{"id": "v", "system": system, "video": VIDEO, "captions": [LONG, LONG]} for system in "xy"]
    elif kind == "own videos":
        data[0]["video"] = VIDEO.replace("juice", "tree")
    elif kind == "prompt":
        body = "Well?\n{{ candidate | tagged('text') }}"
        form = str(write_prompt("type: bool", body, "candidate: text, frames: images"))
    page = site.start(data, form).enter()
    page.wait_for_function("() => document.images[0].naturalWidth")
    media = page.locator("video, .frames button").first
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        page.evaluate("scrollTo(0, 0)")
        page.keyboard.press("ArrowUp")  # scrolls to the first question, under the long text
        if kind == "prompt":  # its question is always in sight
            page.evaluate("scrollTo(0, 300)")
        assert page.evaluate("scrollY") > 200
        assert (media.evaluate(IN_SIGHT), page.locator("#q0").evaluate(IN_SIGHT)) == (True, True), size
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def test_shortcuts_work_on_other_keyboard_layouts(site):
    page = site.start(rows(), "pick").enter()
    keyboard = page.context.new_cdp_session(page)
    for keys, expected in (
        ([("ф", "KeyA"), ("и", "KeyB")], ("A", "B")),  # Russian
        ([("à", "Digit0")], (None, None)),  # French, whose digits need Shift
        ([("ψ", "KeyC"), ("a", "KeyQ")], ("C", "A")),  # Greek; and a Latin letter counts wherever it is
    ):
        for key, code in keys:
            keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
        on_page(page, 2)
        page.keyboard.press("Backspace")
        on_page(page, 1)
        assert saved_picks(page) == expected


def test_two_raters_two_tabs_and_a_reload_lose_nothing(site):
    site.start(rows(1, "x"))
    ann, other_tab, bo = site.enter(), site.enter("Ann"), site.enter("Bo")
    for key in "12":
        ann.keyboard.type(key)
        bo.keyboard.type("5")
    status(ann, "3 to answer")
    option(other_tab, 2, 2).click()
    status(other_tab, "2 to answer")  # it has learned of the first tab's answers
    ann.evaluate("dispatchEvent(new Event('focus'))")
    status(ann, "2 to answer")
    status(bo, "3 to answer")
    bo.reload()
    status(bo, "3 to answer")
    assert (values("Ann"), values("Bo")) == ([1, 2, 3], [5, 5])


def test_an_answer_that_arrives_late_does_not_undo_a_newer_one(site):
    page, late = site.start(rows(1, "x")).enter(), []
    page.route("**/api/answers", lambda route: (late.append(route.request.post_data_json), route.abort()), times=1)
    option(page, 0, 0).click()
    status(page, "Not saved")
    option(page, 0, 4).click()
    status(page, "4 to answer")
    assert page.request.post(f"{site.link}api/answers", data=late[0]).ok
    assert (late[0]["answers"], values()) == ({"0": 0}, [5])


def test_quick_clicks_the_end_screen_and_the_jump_reach_every_page(site):
    page = site.start(rows(5), "pick").enter()
    for number in range(1, 6):
        on_page(page, number)
        page.keyboard.type("0")
    page.wait_for_selector("text=All done.")
    page.click("#back")
    on_page(page, 5)
    page.click("#back", click_count=3)
    on_page(page, 2)
    page.click("#next", click_count=2)
    on_page(page, 4)
    page.get_by_label("Go to page").press_sequentially("01\n")
    on_page(page, 1)
    page.click("#next")
    on_page(page, 2)
    page.click("#back")
    on_page(page, 1)
    assert (page.inner_text("#count"), values()) == ("Page 1 of 5, 5 finished", ["other"] * 15)


def test_a_key_moves_on_an_arrow_changes_nothing_and_0_is_none(site):
    answer = "type: choice, options_from: captions, none_option: Neither"
    form = str(write_prompt(answer, "Which?\n{{ captions | tagged('options') }}", "captions: texts"))
    page = site.start([{"id": n, "captions": [f"Up {n}.", "Down."]} for n in range(4)], form).enter()
    for number, key in enumerate("a0b", 2):
        page.keyboard.press(key)
        on_page(page, number)
    page.keyboard.press("Backspace")
    on_page(page, 3)
    for key in ("ArrowRight", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    status(page, "Saved")
    assert values() == ["A", "C", "B"]
    page.keyboard.press("Enter")  # chooses the option that the arrows went to
    on_page(page, 4)
    assert values() == ["A", "C", "A"]


def test_enter_turns_the_page_after_a_click_on_anything(site):
    page = site.start(rows(5, "xy", video=VIDEO), "pick").enter()

    def play_button():
        video = page.locator("video")
        video.click(position={"x": 24, "y": video.bounding_box()["height"] - 48})
        page.wait_for_function("() => document.querySelector('video').played.length")

    def frame():
        page.locator(".frames button").first.click()
        page.keyboard.press("Escape")

    clicks = play_button, lambda: page.click("video", position={"x": 9, "y": 9}), frame, lambda: page.click("summary")
    for number, click in enumerate(clicks, 2):
        page.wait_for_function("() => document.querySelector('video').readyState > 2")
        option(page, 0, 2).click()
        click()
        page.keyboard.press("Enter")
        on_page(page, number)


def late_video(name, codec):
    """Its timestamps start at 5 s."""
    with av.open(make_video(f"early-{name}", codec=codec)) as source, av.open(name, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in (packet for packet in source.demux() if packet.size):
            late = int(5 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + late, packet.dts + late, stream
            target.mux(packet)
    return name


BRIGHTNESS = """node => {
    const canvas = document.createElement('canvas').getContext('2d');
    canvas.drawImage(node, 0, 0);
    return canvas.getImageData(32, 20, 1, 1).data[1];
}"""


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.webm", "libvpx")])
def test_a_video_that_starts_late_plays_the_span_of_its_frames(site, name, codec):
    page = site.start(rows(1, "x", video=late_video(name, codec), start=6, end=8)).enter()
    page.wait_for_function("() => document.querySelector('video').readyState > 2 && document.images[1].naturalWidth")
    shown = [node.evaluate(BRIGHTNESS) for node in page.locator("video, .frames img").all()]
    assert shown == pytest.approx([140, 150, 170], abs=5)  # 6, 6.5 and 7.5 s into the picture


def test_both_texts_and_the_buttons_of_pairwise_fit_a_small_laptop(site, judge, server):
    server.judge = lambda seen: "tie"
    texts = [row | {"candidate": f"{row['system']} {row['id']}. {LONG[:260]}"} for row in rows(2, "xy")]
    judge("pairwise", [row | {"video": VIDEO, "transcript": None} for row in texts], out="run", frames=2)
    page = site.start("run").enter(viewport={"width": 1366, "height": 650})
    assert [node.evaluate(IN_SIGHT) for node in page.locator(".block, #q0").all()] == [True] * 3
    page.set_viewport_size({"width": 390, "height": 650})
    assert "Weigh these" in page.inner_text("main")
    assert page.locator("#q0").evaluate(IN_SIGHT)
    page.keyboard.press("1")
    on_page(page, 2)
    assert "Weigh these" not in page.inner_text("main")
    page.click(".prompt summary")
    assert "Weigh these" in page.inner_text("main")


def test_answers_given_while_the_server_is_down_are_sent_when_it_returns(site):
    page = site.start(rows(5), "pick").enter()
    page.wait_for_function("() => performance.getEntries().some(one => one.name.endsWith('page=2'))")
    site.stop()
    for number, keys in enumerate(("ab", "bc", "ca"), 1):
        on_page(page, number)
        page.keyboard.type(keys)
    page.wait_for_selector("text=Page 4 cannot be opened until the server is back.")
    page.get_by_label("Go to page").press_sequentially("1\n")
    on_page(page, 1)
    assert page.locator("[aria-checked=true]").all_inner_texts() == ["A", "B"]
    option(page, 0, 2).click()
    status(page, "Not saved")
    assert ("kept in this browser" in page.inner_text("#problem"), Path("r.jsonl").exists()) == (True, False)
    page.get_by_label("Go to page").press_sequentially("5\n")
    page.wait_for_selector("text=Page 5 cannot be opened")
    site.start(rows(5), "pick")
    status(page, "Saved")
    page.wait_for_selector("#problem", state="hidden")
    assert page.locator("#hint").is_hidden()
    assert page.inner_text("#count") == "Page 1 of 5, 3 finished"
    saved = [page.request.get(f"{site.link}api/page?rater=Ann&page={at}").json()["answers"] for at in range(3)]
    assert saved == [{"0": 2, "1": 1}, {"0": 1, "1": 2}, {"0": 2, "1": 0}]


@pytest.mark.parametrize("text", ["x", "Another text."], ids=["same study", "changed study"])
def test_a_waiting_answer_outlasts_the_tab_and_lands_only_on_its_own_page(site, text):
    page = site.start(rows(1, "x")).enter()
    later = page.context.new_page()
    site.stop()
    page.keyboard.type("42")
    status(page, "Not saved")
    page.close()
    site.start(rows(1, "x", candidate=text))
    later.goto(site.link)
    later.get_by_label("Your name").press_sequentially("Ann\n")
    if text == "x":
        status(later, "3 to answer")
        assert values() == [4, 2]
    else:
        status(later, "5 to answer")
        assert not Path("r.jsonl").exists()


def test_pages_that_are_dealt_one_at_a_time_are_all_reached(site):
    ann = site.start(rows(3), "pick", per_item=1).enter()
    bo = site.enter("Bo")
    ann.keyboard.type("ab")
    on_page(ann, 2)
    ann.keyboard.type("ab")
    bo.keyboard.type("ab")
    for page in (ann, bo):
        page.wait_for_selector("text=All done.")
    ann.keyboard.press("Backspace")
    on_page(ann, 2)
    assert (len(values("Ann")), len(values("Bo"))) == (6, 3)


def test_a_best_with_no_second_best_counts_only_for_the_top_1_rate():
    picks = {"v1": ("best", "second", "other"), "v2": ("not-best", "not-best", "best")}
    saved = [
        {"id": name, "system": system, "metric": "pick", "rater": "Ann", "value": value}
        for name, own in picks.items()
        for system, value in zip("xyz", own, strict=True)
    ]
    results = framejury.reliability(write_rows("r.jsonl", saved)).to_dict()["results"]
    rates = [{r["system"]: r["value"] for r in results if r["metric"] == name} for name in ("top-1-rate", "top-2-rate")]
    assert rates == [{"x": 0.5, "y": 0, "z": 0.5}, {"x": 1, "y": 1, "z": 0}]
