"""Commands that share a cache, and judges that are about to retire."""

import asyncio
from datetime import date
from pathlib import Path

import pytest

import framejury
from framejury.engine.advice import retirement_warnings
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
