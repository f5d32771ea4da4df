"""Commands that share a cache, and judges that are about to retire."""

import asyncio
import random
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

import framejury
from framejury.cache.store import Cache
from framejury.engine.advice import retirement_warnings
from framejury.schemas.call import Call, Reply
from framejury.schemas.errors import RunStopped
from support.commands import candidates, figures, write_prompt, write_rows
from support.forked import Forked
from support.loopback import HANG, Fail


def both(server, rows):
    settings = {"models": "hosted_vllm/a", "api_base": server.url}

    async def main():
        return await asyncio.gather(*(framejury.arun(write_prompt("type: bool"), own, **settings) for own in rows))

    return asyncio.run(main())


def test_two_runs_at_once_pay_for_each_question_once(server):
    server.delay = 0.05
    runs = both(server, [candidates(100), candidates(100)[::-1]])
    assert len(server.requests) == sum(run.calls["sent"] for run in runs) == 100
    assert [figures(run, "scored") for run in runs] == [{"q": 100}] * 2
    assert not list(Path("test-cache/claims").glob("*.lock"))


def test_a_question_that_fails_for_one_run_is_free_for_the_other(server):
    server.judge, server.delay = lambda seen: Fail(400) if len(server.requests) == 1 else True, 0.3
    assert sorted(figures(run, "scored")["q"] for run in both(server, [candidates(1)] * 2)) == [0, 1]


@pytest.mark.slow
def test_a_killed_command_does_not_hold_up_the_other(server):
    server.judge = lambda seen: HANG
    words = ["run", write_prompt("type: bool"), write_rows("rows.jsonl", candidates(4)), "-m", "hosted_vllm/a"]
    first = Forked(*words, "--api-base", server.url, "-o", "first")
    while len(server.requests) < 4:
        asyncio.run(asyncio.sleep(0.05))
    server.judge = lambda seen: True
    second = Forked(*words, "--api-base", server.url, "-o", "second")
    first.kill_when(Path("second/manifest.json").exists, pause=1)
    assert (second.wait().returncode, len(server.requests)) == (0, 8)


@pytest.mark.parametrize(
    ("model", "today", "says"),
    [  # the dates are those in litellm 1.114's table
        ("openai/gpt-4o-2024-11-20", date(2026, 10, 16), "retires on 2027-01-14"),
        ("openai/gpt-4o-2024-11-20", date(2026, 10, 15), None),
        ("gpt-4o-2024-11-20", date(2027, 2, 1), "was retired on 2027-01-14"),
        ("azure/gpt-4o-2024-11-20", date(2026, 12, 1), None),
        ("anthropic/claude-sonnet-4-5", date(2026, 12, 1), "was retired on 2026-11-30"),
        ("openrouter/claude-sonnet-4-5", date(2026, 12, 1), None),
        ("hosted_vllm/gpt-4o-2024-11-20", date(2027, 2, 1), None),
    ],
)
def test_a_judge_that_retires_within_90_days_gets_a_warning(model, today, says):
    assert [says in warning for warning in retirement_warnings([model, model], today)] == ([True] if says else [])


def test_a_dry_run_warns_of_a_retired_judge():
    run = framejury.run(write_prompt("type: bool"), candidates(1), models="gemini/gemini-2.5-flash", dry_run=True)
    assert "retired on" in run.warnings[0]


def test_reading_ahead_gives_each_key_its_own_reply_and_blames_only_the_damaged_one(tmp_path):
    calls = [Call.make({"number": n}, Reply(text=str(n), date="2026")) for n in range(400)]
    *early, late = calls
    with Cache(tmp_path) as cache, Cache(tmp_path) as other:
        for call in early:
            other.add(call, "server")
        for order in (early, early[::-1], random.Random(0).sample(early, len(early))):
            assert [cache.get(call.key, "server") for call in order] == order
        assert cache.get(late.key, "server") is cache.get(early[1].key, "another") is None
        other.add(late, "server")
        assert cache.get(late.key, "server") == late
    for damage in ("x'80'", "CAST(x'80' AS TEXT)"):
        with closing(sqlite3.connect(tmp_path / "calls/cache.db")) as database, database:
            database.execute(f"UPDATE Cache SET value = {damage} WHERE key = ?", [calls[1].key])
        with Cache(tmp_path) as cache:
            assert cache.get(calls[0].key) == calls[0]
            with pytest.raises(RunStopped, match="The cache in"):
                cache.get(calls[1].key)
