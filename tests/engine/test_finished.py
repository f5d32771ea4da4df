"""Work that was done is not done again, and after any change the result is that of a fresh computation."""

import json
import logging
import os
import random
import re
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from PIL import Image

import framejury
from framejury.cache import kept
from framejury.cache.store import Cache, TextStore
from framejury.engine.finished import settings_of
from framejury.schemas import versions
from framejury.schemas.call import Call, key_in
from framejury.schemas.settings import ScoreSettings, Settings
from support.commands import write_rows
from support.loopback import Fail
from support.pages import unpacked

PROMPT = """---
inputs: {candidate: text, references: texts, frames: images}
answer: {type: bool}
---
Is it so? {{ candidate | tagged("claim") }} {{ references | tagged("text") }}
"""
PAPER = """out = "out"
[datasets.One]
references = "truth.jsonl"
data = { ours = "ours.jsonl", base = "base.jsonl", third = "third.jsonl" }
metrics = ["rouge-1"]
[table]
decimals = 1
baseline = "base"
"""
DATA = {"ours": "w/ours.jsonl", "base": "w/base.jsonl"}
# Where each kind of work is done.
WORK = (
    "framejury.engine.run.execute",
    "framejury.engine.score.score_plan",
    "framejury.metrics.overlap.family.Overlap",
    "framejury.reports.paper.columns.difference",
    "framejury.reports.html._all_tests",
    "framejury.reports.html._evidence",
    "framejury.runs.anonymous._zip_of",
)


class Project:
    """A user's files, run folders and cache, all under w/. Our own source is stood in for by w/package."""

    def __init__(self, server, caplog, monkeypatch):
        self.server, self.caplog, self.monkeypatch, self.settings = server, caplog, monkeypatch, {}
        for name, right in (("ours", 8), ("base", 1), ("third", 5)):
            texts = [f"a {'dog' if n < right else 'cat'} {n}" for n in range(9)]
            write_rows(f"w/{name}.jsonl", [{"id": n, "candidate": text} for n, text in enumerate(texts)])
        truth = [{"id": n, "reference": f"a dog {n}", "kind": n % 2, "frames": ["frame.png"]} for n in range(9)]
        write_rows("w/truth.jsonl", truth)
        Image.new("RGB", (20, 20), "red").save("w/frame.png")
        for name, text in {"ask.v1.jinja": PROMPT, "paper.toml": PAPER, "package/code.py": "a dog"}.items():
            Path("w", name).parent.mkdir(exist_ok=True)
            Path("w", name).write_text(text)
        server.judge = lambda seen: seen.tagged("claim") == seen.tagged("text")
        monkeypatch.setenv("FRAMEJURY_CACHE", str(Path("w/cache").absolute()))
        monkeypatch.setattr(kept, "PACKAGE", Path("w/package").absolute())
        monkeypatch.setattr(versions, "IMPORTED", time.time() + 3600)  # as if each command were a new process
        monkeypatch.syspath_prepend("w/libraries")
        Path("w/libraries/numpy-1.dist-info").mkdir(parents=True)

    def run(self):
        settings = {"models": ["hosted_vllm/a"], "api_base": self.server.url, "references": "w/truth.jsonl"}
        return framejury.run("w/ask.v1.jinja", DATA, out="w/out", **settings | self.settings)

    def score(self):
        settings = {"metrics": "rouge-1,cider-d", "references": "w/truth.jsonl"}
        return framejury.score(DATA, out="w/out", **settings | self.settings)

    def paper(self):
        return framejury.paper("w/paper.toml", **self.settings)

    def outcome(self, command):
        """All that a user sees. Apart from it, the kinds of work that were done."""
        self.caplog.clear()
        done = []
        with self.monkeypatch.context() as patch, self.caplog.at_level(logging.WARNING, "framejury"):
            for name in WORK:
                real = pytest.importorskip(name.rpartition(".")[0]).__dict__[name.rpartition(".")[2]]
                patch.setattr(name, lambda *a, _real=real, _name=name, **k: done.append(_name) or _real(*a, **k))
            try:
                result = getattr(self, command)().to_dict()
            except framejury.FramejuryError as error:
                result = f"{type(error).__name__}: {error}"
        return {"result": result, "warnings": self.caplog.messages, "files": files()}, done

    def fresh_and_kept(self, command):
        shutil.copytree("w", "saved")
        with self.monkeypatch.context() as patch:
            patch.setattr(kept.Kept, "find", lambda *_: None)
            fresh, _ = self.outcome(command)
        shutil.rmtree("w")
        shutil.move("saved", "w")
        return fresh, *self.outcome(command)


def files():
    """Without dates, the hashes over them, and what the command that last wrote a run bought."""
    found = {}
    for path in (path for path in Path("w/out").rglob("*") if path.is_file() and path.name[0] != "."):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                found |= {f"zip/{name}": archive.read(name).decode() for name in archive.namelist()}
        else:
            found[path.as_posix()] = json.dumps(unpacked(path)) if path.suffix == ".html" else path.read_text()
    varying = r'\d{4}-\d\d-\d\dT[\d:+]+|"(checksum|calls.jsonl|summary.json|sent|cached|cost_usd)": ?[^,\n]+'
    found = {name: re.sub(varying, "", text) for name, text in found.items()}
    return {name: sorted(text.splitlines()) if "calls" in name else text for name, text in found.items()}


def edit(path, old, new):
    """At a random one of its places. The file keeps its times."""

    def change(project, rng):
        file = Path("w", path)
        stat, text = file.stat(), file.read_text()
        place = rng.choice(list(re.finditer(old, text)))
        file.write_text(text[: place.start()] + new + text[place.end() :])
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    return change


def setting(**values):
    return lambda project, _: project.settings.update(values)


def damage(project, rng):
    names = sorted(path for path in Path("w/out").rglob("*.json*") if path.stat().st_size)
    edit(rng.choice(names).relative_to("w"), "[a-y]", "z")(project, rng)


def lose(_, rng):
    rng.choice(sorted(Path("w/out").rglob("*.jsonl"))).unlink()


def other_reply(_, rng):
    line = rng.choice(sorted(Path("w/out/calls.jsonl").read_text().splitlines()))
    call = Call.load(line)
    other = call.reply.model_copy(update={"text": json.dumps({"answer": "true" not in call.reply.text})})
    store = TextStore(Path("w/cache/calls"))
    store.replace(call.key, Call.make(json.loads(line)["request"], other).line)
    store.close()


def other_server(project, _):
    call = Call.load(Path("w/out/calls.jsonl").read_text().splitlines()[0])
    with Cache() as cache:
        cache.add(call, "another")


def open_job(*_):
    Path("w/out/batches").mkdir()
    for name in ("1.job.json", "1.requests.jsonl"):
        Path("w/out/batches", name).write_text("{}")


def damaged_memo(*_):
    with Cache() as cache:
        for key in [key for key in cache.memo.keys() if key.startswith("kept:")]:  # noqa: SIM118
            cache.memo.replace(key, cache.memo.get(key)[:-1] + " ]")


ANY = {
    "row": edit("ours.jsonl", "dog", "dig"),
    "reference": edit("truth.jsonl", "dog", "dig"),
    "source": edit("package/code.py", "dog", "dig"),
    "library": lambda *_: Path("w/libraries/numpy-1.dist-info").rename("w/libraries/numpy-2.dist-info"),
    "damage": damage,
    "memo": damaged_memo,
    "seed": setting(seed=1),
}
OF_RUNS = {
    "loss": lose,
    "order": lambda *_: Path("w/ours.jsonl").write_text(
        "".join(Path("w/ours.jsonl").read_text().splitlines(True)[::-1])
    ),
    "limit": setting(limit=5),
    "breakdown": setting(breakdown="kind"),
    "floor": setting(min_coverage=0.5),
    "overwrite": setting(overwrite=True),
}
OF_JUDGES = {
    "frame": lambda *_: Image.new("RGB", (20, 20), "blue").save("w/frame.png"),
    "prompt": edit("ask.v1.jinja", " so", " no"),
    "header": edit("ask.v1.jinja", "answer:", "better: lower\nanswer:"),
    "reply": other_reply,
    "no-replies": lambda *_: shutil.rmtree("w/cache/calls"),
    "second-server": other_server,
    "job": open_job,
    "label": setting(label="x"),
    "samples": setting(samples=2, temperature=1),
    "retry": setting(retry_failed=True),
}
OF_TABLES = {
    "baseline": edit("paper.toml", '= "base"\n', '= "ours"\n'),
    "no-baseline": edit("paper.toml", "baseline", "#"),
    "swapped-names": edit("paper.toml", 'ours = "ours.jsonl", base', 'base = "ours.jsonl", ours'),
    "seeds": edit("paper.toml", '"ours.jsonl"', '["ours.jsonl", "third.jsonl"]'),
}
CHANGES = {
    "run": ANY | {name: OF_RUNS[name] for name in ("loss", "order", "breakdown")} | OF_JUDGES,
    "score": ANY | OF_RUNS | {"stem": setting(stem=True), "metrics": setting(metrics="rouge-1")},
    "paper": {name: ANY[name] for name in ("row", "source", "damage", "memo")} | OF_TABLES,
}


@pytest.fixture
def project(server, caplog, monkeypatch):
    return Project(server, caplog, monkeypatch)


@pytest.mark.parametrize(("command", "change"), [(command, name) for command, own in CHANGES.items() for name in own])
def test_after_any_change_the_outcome_is_that_of_a_fresh_computation(project, command, change):
    getattr(project, command)()
    CHANGES[command][change](project, random.Random(command + change))
    fresh, found, done = project.fresh_and_kept(command)
    assert found == fresh
    assert done or isinstance(found["result"], str)


@pytest.mark.parametrize("command", CHANGES)
def test_with_no_change_nothing_is_computed_and_the_outcome_is_the_same(project, command):
    getattr(project, command)()
    fresh, found, done = project.fresh_and_kept(command)
    assert (found, done) == (fresh, [])
    assert found["result"]["warnings"]
    assert (found["result"]["cost_usd"], found["result"]["calls"]["sent"]) == (0, 0)


def test_a_change_to_how_the_table_is_printed_computes_nothing_and_replay_computes_all(project):
    project.paper()
    edit("paper.toml", "decimals = 1", "decimals = 3")(project, random.Random(0))
    fresh, found, done = project.fresh_and_kept("paper")
    assert (found, done) == (fresh, [])
    assert "96.296" in found["files"]["w/out/results.md"]  # 8 whole rows, and two words of three in the ninth
    project.replay = lambda: framejury.replay("w/out/runs.zip")
    assert "framejury.reports.paper.columns.difference" in project.outcome("replay")[1]


@pytest.mark.parametrize("kind", [Settings, ScoreSettings])
def test_every_setting_is_a_source_but_three(kind):
    settings = kind.parse({"metrics": "bleu-4"} if kind is ScoreSettings else {})
    same = {n for n in kind.model_fields if settings_of(settings.model_copy(update={n: "?"})) == settings_of(settings)}
    assert same == {"references", "progress", "overwrite"}


def test_a_page_follows_its_media_though_its_run_is_the_same(project):
    project.run()
    with kept.keeping(None):
        framejury.report("w/out", out="before.html")
        Path("w/frame.png").unlink()
        framejury.report("w/out", out="after.html")
    pages = [json.dumps(unpacked(Path(name))) for name in ("before.html", "after.html")]
    assert ["not where the run left them" in page for page in pages] == [False, True]


def test_a_paper_that_gains_a_run_keeps_only_its_latest_archive(project):
    project.paper()
    second = PAPER[PAPER.index("[datasets") : PAPER.index("[table]")].replace("One", "Two")
    Path("w/paper.toml").write_text(PAPER + second)
    project.paper()
    with Cache() as cache:
        zips = [key for key in cache.memo.keys() if '[["UEsD' in cache.memo.get(key)]  # noqa: SIM118
    assert len(zips) == 1  # "UEsD" is how a zip starts, in base 64
    fresh, found, done = project.fresh_and_kept("paper")
    assert (found, done) == (fresh, [])


def test_a_calls_key_is_found_however_its_line_is_laid_out(project):
    project.run()
    record = json.loads(line := Path("w/out/calls.jsonl").read_text().splitlines()[0])
    assert key_in(line) == key_in(json.dumps(record)) == record["key"]


def test_a_run_with_a_failed_call_is_made_again(project, server, no_waits):
    answer = server.judge
    server.judge = lambda seen: Fail(500) if seen.tagged("claim") == "a cat 8" else answer(seen)
    assert project.run().calls["failed"] == 1
    server.judge = answer
    assert project.run().calls == {"sent": 1, "cached": 15, "failed": 0}


def test_a_users_function_always_runs(project):
    async def stated(panel, item):
        return {"stated": float(Path("number").read_text())}

    for number in (0.25, 0.5):
        Path("number").write_text(str(number))
        assert framejury.run(stated, DATA, out="w/out").to_dict()["results"][0]["value"] == number


def test_code_that_was_edited_after_its_import_keeps_nothing_and_uses_nothing(project, monkeypatch):
    project.score()
    monkeypatch.setattr(versions, "IMPORTED", Path("w/package/code.py").stat().st_ctime)
    assert project.outcome("score")[1]
    assert project.outcome("score")[1]
