"""No fault may lose a paid reply or change a score. These drive the command line."""

import asyncio
import json
import os
import random
import signal
import sqlite3
import threading
from collections import Counter
from pathlib import Path

import pytest

from framejury import InputError, RunStopped
from support.commands import candidates, command, read_rows, without_progress, write_prompt, write_rows
from support.forked import Forked
from support.loopback import DROP, EMPTY, HANG, Fail
from support.steady_judge import expected_scores, steady


def scores(folder):
    return [row["value"] for row in read_rows(f"{folder}/scores.jsonl")]


@pytest.fixture
def words(server):
    server.judge = steady

    def make(rows, models="a", out="run"):
        prompt, data = write_prompt("type: scale, min: 1, max: 5"), write_rows("rows.jsonl", candidates(rows))
        panel = [f"--model=hosted_vllm/{name}" for name in models]
        return ["run", prompt, data, *panel, "--api-base", server.url, "-o", out, "--json"]

    return make


def test_a_server_that_fails_three_requests_in_ten_changes_no_score(server, words):
    faults, asked, met = [Fail(429), Fail(500), HANG, DROP, EMPTY], Counter(), Counter()

    def flaky(seen):
        asked[call := (seen.model, seen.text)] += 1
        dice = random.Random(f"{call} {asked[call]}")
        if dice.random() >= 0.3:
            return steady(seen)
        met[kind := dice.randrange(len(faults))] += 1
        return faults[kind]

    server.judge = flaky
    done = Forked(*words(150, "abc"), "--timeout", 1, "--concurrency", 64).wait()
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["calls"] == {"sent": 450, "cached": 0, "failed": 0}
    assert scores("run") == expected_scores(150, "abc") and all(met[kind] >= 20 for kind in range(len(faults)))


def test_ten_kills_lose_only_the_calls_in_flight(server, words):
    dice, run = random.Random(0), [*words(120, "abc"), "--concurrency", "8"]
    for _ in range(10):
        due = len(server.requests) + dice.randint(1, 24)
        killed = Forked(*run).kill_when(lambda due=due: len(server.requests) >= due, pause=dice.random() / 100)
        assert killed.returncode == -signal.SIGKILL
    assert Forked(*run).wait().returncode == 0
    assert scores("run") == expected_scores(120, "abc") and len(server.requests) <= 360 + 10 * 8
    assert Forked("replay", "run").wait().returncode == 0 and not Path("run/.partial").exists()


def ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def interrupted(words, ready, then):
    """Ctrl-C as a terminal sends it, to the whole process group. `then` follows when the command says that it waits."""
    process = Forked(*words)
    try:
        process.until(ready)
        ctrl_c(process)
        process.until(lambda: "\n" in without_progress(process.stderr))
        assert "paid calls in flight" in without_progress(process.stderr).partition("\n")[0], process.stderr
        then(process)
        errors = without_progress(process.wait(50).stderr).partition("\n")[2]
    finally:
        process.kill()
    assert process.returncode == 130 and errors.startswith("Interrupted.") and errors.count("\n") == 1, errors
    return json.loads(Forked("cache", "stats", "--json").wait().stdout)["calls"]


@pytest.mark.parametrize("workers", [[], ["--workers", "1"]], ids=["alone", "workers"])
def test_ctrl_c_waits_for_every_paid_reply(server, words, workers):
    if workers:
        pytest.importorskip("distributed")
    waiting = threading.Event()

    async def held(seen):
        while not waiting.is_set():
            await asyncio.sleep(0.01)
        return steady(seen)

    server.judge, server.delay = held, 0.5  # every reply comes well after the command has begun to wait
    run = [*words(80), "--concurrency", "8", *workers]
    cached = interrupted(run, lambda: len(server.requests) >= 8, then=lambda _: waiting.set())
    assert cached == len(server.requests) == 8
    server.delay = 0
    assert Forked(*words(80)).wait().returncode == 0
    assert len(server.requests) == 80 and scores("run") == expected_scores(80, "a")


@pytest.mark.parametrize("workers", [[], ["--workers", "1"]], ids=["alone", "workers"])
def test_a_second_ctrl_c_leaves_a_hung_call(server, words, workers):
    if workers:
        pytest.importorskip("distributed")
    server.judge = lambda seen: HANG if seen.tagged("text") == "text 0" else steady(seen)
    answered = lambda: len(server.requests) == 20 and server.in_flight == 1  # noqa: E731
    assert interrupted([*words(20), *workers], answered, then=ctrl_c) == 19
    assert json.loads(Path("run/manifest.json").read_text())["status"] == "stopped"


def test_two_processes_share_a_cache(server, words):
    runs = {"one": words(40, "abc", "one"), "two": words(40, "cde", "two")}
    processes = [Forked(*run) for run in runs.values()]
    assert [process.wait().stderr for process in processes] == ["", ""]
    assert scores("one") == expected_scores(40, "abc") and scores("two") == expected_scores(40, "cde")
    assert json.loads(Forked(*words(40, "abcde", "all"), "--offline").wait().stdout)["calls"]["cached"] == 200


def test_a_full_disk_stops_the_run_and_harms_nothing(server, words):
    done = Forked(*words(100), room=600_000).wait()
    assert done.returncode == 3 and "disk has room" in done.stderr and "Traceback" not in done.stderr
    stored = json.loads(Forked("cache", "stats", "--json").wait().stdout)["calls"]
    again = json.loads(Forked(*words(100)).wait().stdout)
    assert again["calls"]["cached"] == stored > 0 and scores("run") == expected_scores(100, "a")


def test_a_warm_run_imports_no_heavy_library(server, words, cli, monkeypatch):
    assert cli(*words(2)).exit_code == 0
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(*words(2))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "diskcache" in imported
    assert not imported & {"litellm", "instructor", "pandas", "scipy", "torch", "av", "PIL"}


@pytest.mark.parametrize("harm", ["file", "reply", "pickle"])
def test_a_damaged_cache_is_reported_and_left_alone(server, judge, harm):
    server.judge = steady
    prompt, database = write_prompt("type: scale, min: 1, max: 5"), Path("test-cache/calls/cache.db")
    judge(prompt, candidates(2), out="run")
    if harm == "file":
        database.write_bytes(b"not a database" * 100)
    else:
        change = "value = replace(value, 'Because', 'Edited')" if harm == "reply" else "mode = 4, value = x'80044e2e'"
        with sqlite3.connect(database) as connection:
            connection.execute(f"UPDATE Cache SET {change}")
        connection.close()
    before = {path: path.read_bytes() for path in [database, *Path("run").glob("*.json*")]}
    with pytest.raises(RunStopped, match="is damaged"):
        judge(prompt, candidates(2), out="run")
    assert len(server.requests) == 2 and all(path.read_bytes() == before[path] for path in before if path != database)
    assert harm != "file" or database.read_bytes() == before[database]


def test_a_folder_with_another_run_or_other_files_is_never_overwritten_unasked(server, judge):
    prompt = write_prompt("type: bool")
    judge(prompt, candidates(2), out="run")
    Path("run/notes.txt").write_text("mine")
    for change, words in [({"models": "b"}, "differs in: panel"), ({"data": candidates(1)}, "a different run")]:
        with pytest.raises(InputError, match=words):
            judge(prompt, **{"data": candidates(2), "out": "run"} | change)
    with pytest.raises(InputError, match="other files"):
        judge(prompt, candidates(2), out=".")
    assert len(server.requests) == 2
    judge(write_prompt("type: bool", name="other.v1"), candidates(1), out="run", overwrite=True)
    assert Path("run/notes.txt").exists() and [path.name for path in Path("run/prompts").iterdir()] == [
        "other.v1.jinja"
    ]


def test_a_stopped_rerun_leaves_the_finished_run_whole(server, judge, cli):
    prompt = write_prompt("type: bool")
    judge(prompt, candidates(2), out="run")
    server.judge = lambda seen: Fail(401)
    with pytest.raises(RunStopped):
        judge(prompt, candidates(3), out="run", overwrite=True)
    assert cli("replay", "run").exit_code == 0


def test_a_runs_own_replies_are_not_bought_again_for_an_empty_cache(server, judge):
    prompt = write_prompt("type: bool")
    judge(prompt, candidates(3), out="run")
    assert judge(prompt, candidates(3), out="run", cache="empty").calls == {"sent": 0, "cached": 3, "failed": 0}
