import base64
import json
import re
import zlib
from pathlib import Path

import pytest

import framejury
from support.browser import visit

MARKUP = '</script><img src="x.png"> <!-- $data {{ x }} &amp; \u2028 字'
CRITERIA = ["faithfulness", "relevance", "informativeness", "conciseness", "coherence"]


def unpacked(path, name="data"):
    packed = re.search(rf'id="{name}">(.*?)</script>', Path(path).read_text("utf-8"))[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))


@pytest.fixture
def show(browser):
    """Opens the report on some runs. No test may leave a console error or a request behind."""
    visits = []

    def show(runs, place="overview", window=None, **settings):
        path = framejury.report(runs, f"report-{len(visits)}.html", **settings)
        visits.append(visit(browser, f"{path.resolve().as_uri()}#{place}", *filter(None, [window])))
        page = visits[-1].page
        page.wait_for_selector(".detail h1" if place.startswith("rows") else ".page", state="attached")
        return page

    yield show
    for seen in visits:
        seen.page.context.close()
        assert (seen.errors, seen.requests) == ([], [])


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def go(page, place, selector):
    page.evaluate("place => { location.hash = place }", place)
    page.wait_for_selector(selector, state="attached")
