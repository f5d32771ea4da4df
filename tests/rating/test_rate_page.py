"""The rating page in a real browser: the player, clicks and keys, unfinished pages, and keeping answers."""

import logging
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from werkzeug.serving import make_server

import framejury
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import serve
from framejury.rating.study import prepare
from support.browser import browser, visit  # noqa: F401
from support.commands import read_rows, write_prompt, write_rows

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

    def start(self, data, form=None):
        study, listening = prepare([str(write_rows("rows.jsonl", data))], form, None, 0, frames=2), threading.Event()
        ratings_file = self._stack.enter_context(RatingsFile(Path("r.jsonl"), study))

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
    page = site.start(rows(1, "x", video=VIDEO)).enter()
    page.locator("video").dispatch_event("error")
    assert "cannot play the video. Go by its frames." in page.inner_text("main")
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


def test_each_change_of_best_is_saved_and_half_a_pick_survives_a_reload(site):
    page = site.start(rows(), "pick").enter()
    assert page.locator("#q1 button:enabled").count() == 0
    page.keyboard.type("a")
    status(page, "Pick the second best to save")
    page.reload()
    status(page, "Pick the second best to save")
    page.keyboard.type("b")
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
    status(page, "Saved")
    caplog.clear()
    site.stop()
    (said,) = caplog.messages
    assert said.startswith("Ann has finished 2 of 3 pages")
    assert ("Left unfinished: page 3 (" in said, "0 of 5" in said, "page 1" in said) == (True, True, False)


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
        page.keyboard.press("ArrowUp")
        for key, code in keys:
            keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
        status(page, "Saved")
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
