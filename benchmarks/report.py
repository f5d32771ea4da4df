"""How long a report on 10,000 rows takes to write, and to become usable in Chromium.

python benchmarks/report.py [--keep DIR] [CASE...]

The runs are real ones, made offline from a cache of seeded replies. --keep saves them for the next time.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from measure import measure

IDS, SYSTEMS = 2500, 4
CASES = {"support": ("support", 1), "likert": ("likert", 1), "likert-panel": ("likert", 3)}  # protocol, judges
STEPS = ("overview", "rows", "search", "reply", "close", "compare", "questions", "differing questions")
WORDS = "a the man woman dog child cook speaker opens lifts pours shows slide table bowl door red small then while"


def make_run(folder: Path, protocol: str, judges: int) -> None:
    from PIL import Image

    import framejury
    from framejury.cache.store import Cache
    from framejury.media import frames as pixels
    from framejury.media.sampling import Media
    from framejury.prompts.registry import find_checked
    from framejury.schemas.call import Call, Frame, Identity, Reply, request

    chance, prompt = random.Random(0), find_checked(protocol)
    models = [Identity(model=f"hosted_vllm/judge-{n}", settings={"temperature": 0}) for n in range(judges)]

    def words(count: int) -> str:
        return " ".join(chance.choices(WORDS.split(), k=count)).capitalize() + "."

    folder.mkdir(parents=True)
    paths = [folder / f"{n}.jpg" for n in range(2000 * (protocol == "likert"))]
    clip = Path(framejury.__file__).with_name("demo") / "bunny.mp4"
    stills = [
        one.resize((768, 432), Image.Resampling.BICUBIC)
        for one in pixels.load([Frame("", n / 4, 768, clip) for n in range(20)])
    ]
    for n, path in enumerate(paths):
        stills[n % 20].save(path, comment=str(n))  # the comment gives each file a hash of its own
    rows = []
    with Cache(folder / "cache") as cache:
        media = Media(cache.memo, 768)
        for n in range(IDS):
            truth, shown = words(300 if paths else 40), paths[n * 8 % 2000 :][:8]
            for system in range(SYSTEMS):
                row = {"id": n, "system": f"system-{system}", "candidate": words(60 if paths else 15)}
                if paths:
                    rows.append(row | {"transcript": truth, "frames": list(map(str, shown))})
                    question = prompt.render(rows[-1] | {"frames": media.images(shown, None, "")})
                else:
                    rows.append(row | {"references": [truth]})
                    question = prompt.render({"evidence": truth, "claim": row["candidate"]})
                for model in models:
                    scores = {name: chance.randint(1, 5) for name in question.answer.dimensions}
                    said = {"answer": scores} if scores else {"reason": words(25), "answer": chance.random() < 0.6}
                    reply = Reply(text=json.dumps(said), date="2026-01-01T00:00:00+00:00", cost_usd=0.001)
                    cache.add(Call.make(request(model, question, 0, 0), reply))
    names = [model.model for model in models]
    framejury.run(protocol, rows, models=names, offline=True, cache=folder / "cache", out=folder / "run")


def in_chromium(page_file: Path) -> list[float]:
    """Seconds to each of `STEPS` in turn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        marks = [time.perf_counter()]

        def until(selector: str) -> None:
            page.evaluate(_PAINTED, selector)
            marks.append(time.perf_counter())

        page.goto(page_file.resolve().as_uri())
        until(".tiles")
        page.get_by_role("link", name="Rows", exact=True).click()
        until(".detail h1")
        page.get_by_label("Search").fill(f"{IDS - 1} system-3")
        until(".entry[aria-current]:first-child:nth-last-child(2)")
        page.locator("button.votes").first.click()
        until("pre.reply")
        page.get_by_role("button", name="Close").click()
        until("dialog:not([open])")
        page.get_by_role("link", name="Compare", exact=True).click()
        until(".pair")
        page.get_by_role("link", name="Questions", exact=True).click()
        until(".question")
        page.get_by_label("Differs from").select_option("system-1")
        until(".rest")
    return [after - before for before, after in pairwise(marks)]


_PAINTED = """async selector => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--make", action="store_true", help="only make the runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (given.keep or Path(scratch)).resolve()
        for case in given.cases:
            folder, page = home / case, home / f"{case}.html"
            if given.make:
                make_run(folder, *CASES[case])
                continue
            if not folder.exists():  # in another process, which keeps this one's memory out of the peak
                measure([sys.executable, __file__, "--make", "--keep", home, case])
            command = [sys.executable, "-m", "framejury", "report", folder / "run", "-o", page]
            written = [measure([*command, "--cache", Path(scratch, f"{case}-{n}")]) for n in range(given.repeats)]
            opened = map(statistics.median, zip(*(in_chromium(page) for _ in range(given.repeats)), strict=True))
            print(
                f"{case}: written in {statistics.median(one.wall for one in written):.1f} s",
                f"(CPU {statistics.median(one.cpu for one in written):.1f} s, {written[0].peak_mb:.0f} MB),",
                f"{page.stat().st_size / 1e6:.1f} MB;",
                ", ".join(f"{step} {seconds:.2f} s" for step, seconds in zip(STEPS, opened, strict=True)),
                flush=True,
            )


if __name__ == "__main__":
    main()
