"""Real headless Chromium for the tests of pages. A test file imports `browser`, `server` and `visit` from here."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from support.loopback import Server

# Chromium heeds only the last such flag, so this one repeats Playwright's own. The first two are our addition: they
# would load the address bar's pop-ups for every profile, which doubles the cost of opening a page.
FEATURES_OFF = (
    "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding",
    "PreconnectToSearch", "SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning",
)  # fmt: skip
FLAGS = [
    f"--disable-features={','.join(FEATURES_OFF)}",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser():
    """Not kept for the session: while Playwright is open, its event loop runs in this thread."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH (Debian: apt-get install chromium)")
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed (the dev extra)")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def server():
    """Started and stopped from another thread, as Playwright's event loop is running in this one."""
    with ThreadPoolExecutor(1) as elsewhere:
        server = elsewhere.submit(Server).result()
        yield server
        elsewhere.submit(server.close).result()


@dataclass
class Visit:
    """An open page, its console errors and uncaught exceptions, and every address it asked for after its own."""

    page: object
    errors: list = field(default_factory=list)
    requests: list = field(default_factory=list)


def visit(browser, url, viewport=WIDE, **context):
    """Opens `url` in a fresh profile. `data:` and `blob:` addresses are not requests."""
    seen = Visit(browser.new_context(viewport=viewport, **context).new_page())
    seen.page.set_default_timeout(20_000)
    seen.page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
    seen.page.on("pageerror", lambda error: seen.errors.append(str(error)))
    own = ("data:", "blob:")
    first = url.partition("#")[0]
    seen.page.on("request", lambda to: to.url.startswith(own) or to.url == first or seen.requests.append(to.url))
    seen.page.goto(url)
    return seen
