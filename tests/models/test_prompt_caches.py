"""Providers' prompt caches, against a server that keeps one as Anthropic does."""

import asyncio
import json

import pytest
from PIL import Image
from pytest import approx

import framejury
from support import loopback
from support.commands import write_prompt
from support.loopback import Fail, Raw

pytestmark = pytest.mark.usefixtures("no_waits")
CLAUDE = "anthropic/claude-sonnet-4-6"
BODY = "{{ source | tagged('source') }}\n\n{{ candidate | tagged('claim') }}\n\nIs it so?"


@pytest.fixture(autouse=True)
def _keys(_isolated, monkeypatch):
    for provider in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{provider}_API_KEY", "sk-not-a-real-key-12345")


@pytest.fixture
def prompt():
    return write_prompt("type: bool", BODY, "source: text, candidate: text")


def rows(sources, claims, lines=300):
    return [
        {"id": f"{source}{n}", "source": f"{source} says one more thing.\n" * lines, "candidate": f"{n} is so."}
        for source in sources
        for n in range(claims)
    ]


def marked(seen):
    """The parts of a request up to its mark."""
    parts = seen.body["messages"][0]["content"]
    ends = [n for n, part in enumerate(parts, 1) if "cache_control" in part]
    return parts[: ends[0]] if ends else []


@pytest.fixture
def anthropic(server, monkeypatch):
    """A marked start counts as 2,000 tokens, and is cached once a request with it has been answered."""
    cached, usage, write_reply = set(), {}, loopback.write_reply

    async def answer(seen):
        start = json.dumps(marked(seen))
        kind = "cache_read_input_tokens" if start in cached else "cache_creation_input_tokens"
        usage[id(seen)] = {"input_tokens": 20, "output_tokens": 10, kind: 2000 if marked(seen) else 0}
        await asyncio.sleep(0.3)
        cached.add(start)
        return True

    monkeypatch.setattr(loopback, "write_reply", lambda *said: write_reply(*said) | {"usage": usage[id(said[1])]})
    server.judge = answer
    return {"models": [CLAUDE], "api_base": server.origin}


def test_each_shared_start_is_written_once_and_then_read(server, judge, anthropic, prompt):
    run = judge(prompt, rows("AB", 6), samples=2, temperature=1, **anthropic)
    calls = {"sent": 24, "cached": 0, "failed": 0, "cached_tokens": 22 * 2000, "cache_write_tokens": 2 * 2000}
    assert run.calls == calls and framejury.replay(run).ok
    assert run.cost_usd == approx((24 * (20 * 3 + 10 * 15) + 22 * 2000 * 0.3 + 2 * 2000 * 3.75) / 1e6)
    first, second = server.requests[:2]
    assert first.text[9] != second.text[9] and second.at - first.at < 0.3  # neither source waits for the other
    assert all(marked(seen)[0]["text"].endswith("</source>\n\n<claim>\n") for seen in server.requests)


def test_the_mark_changes_neither_the_text_nor_the_cache_key(server, judge, anthropic, prompt):
    judge(prompt, rows("A", 2), **anthropic)
    assert judge(prompt, rows("A", 1), **anthropic).calls["sent"] == 0
    judge(prompt, rows("A", 1), cache="another", **anthropic)
    *siblings, alone = server.requests
    assert all(map(marked, siblings)) and not marked(alone) and alone.text in [seen.text for seen in siblings]


@pytest.mark.parametrize("data", [rows("A", 6, lines=20), rows("ABCDEF", 1)], ids=["short", "unshared"])
def test_other_calls_get_no_mark_and_do_not_wait(server, judge, anthropic, prompt, data):
    assert "cached_tokens" not in judge(prompt, data, **anthropic).calls
    assert server.most_in_flight == 6 and not any(map(marked, server.requests))


def test_shared_frames_are_marked(server, judge, anthropic):
    for n in range(4):
        Image.new("RGB", (768, 432), (n * 50, 0, 0)).save(f"{n}.png")
    data = [{"id": word, "candidate": word, "frames": [f"{n}.png" for n in range(4)]} for word in ("cat", "dog", "owl")]
    prompt = write_prompt("type: bool", "{{ candidate }}?", "candidate: text, frames: images")
    assert judge(prompt, data, **anthropic).calls["cached_tokens"] == 2 * 2000
    assert all([part["type"] for part in marked(seen)] == ["image"] * 4 for seen in server.requests)


def test_openai_gets_no_mark_and_its_cached_tokens_are_priced(server, judge, prompt):
    usage = {"prompt_tokens": 2000, "completion_tokens": 10, "total_tokens": 2010}
    usage["prompt_tokens_details"] = {"cached_tokens": 1900}
    server.judge, server.delay = lambda seen: Raw('{"reason": "", "answer": true}', top={"usage": usage}), 0.2
    run = judge(prompt, rows("A", 4), ["openai/gpt-5.4-2026-03-05"])
    assert run.cost_usd == approx(4 * (100 * 2.5 + 1900 * 0.25 + 10 * 15) / 1e6) and run.calls["cached_tokens"] == 7600
    assert server.most_in_flight == 3 and "cache_control" not in str([seen.body for seen in server.requests])


@pytest.mark.parametrize("data", [rows("AB", 10, lines=2000), rows("ABC", 1, lines=2000)], ids=["shared", "unshared"])
def test_a_model_that_needs_breakpoints_costs_what_the_dry_run_says(server, judge, prompt, data):
    cached = set()

    def openai(seen):
        """It caches up to a breakpoint if it is told to, and else the whole prompt. A line has six tokens."""
        parts, start = seen.body["messages"][0]["content"], seen.text
        if seen.body.get("prompt_cache_options") == {"mode": "explicit"}:
            start = parts[0]["text"] if "prompt_cache_breakpoint" in parts[0] else ""
        details = {"cached_tokens" if start in cached else "cache_write_tokens": 6 * start.count("thing")}
        cached.add(start)
        usage = {"prompt_tokens": 12_080, "completion_tokens": 100, "total_tokens": 12_180}
        return Raw('{"reason": "", "answer": true}', top={"usage": usage | {"prompt_tokens_details": details}})

    server.judge = openai
    estimate = judge(prompt, data, ["openai/gpt-5.6"], dry_run=True).to_dict()["estimate"]
    assert judge(prompt, data, ["openai/gpt-5.6"]).cost_usd == approx(estimate["cost_usd_with_prompt_caches"], rel=0.03)


def test_siblings_go_on_when_the_first_call_fails(server, judge, prompt):
    server.judge = lambda seen: Fail(400) if len(server.requests) == 1 else True
    assert judge(prompt, rows("A", 4)).calls == {"sent": 3, "cached": 0, "failed": 1}


def test_a_dry_run_estimates_the_saving(judge, prompt):
    def estimate(data):
        return judge(prompt, data, [CLAUDE], dry_run=True).to_dict()["estimate"]["models"][0]

    shared, unshared = estimate(rows("A", 10, lines=3000)), estimate(rows("ABC", 1))
    # Nearly all the input is the source: one call writes it at 1.25 times the price, and nine read it at a tenth.
    output = shared["output_tokens"] * 15 / 1e6
    assert (shared["cost_usd_with_prompt_caches"] - output) / (shared["cost_usd"] - output) == approx(0.215, abs=0.01)
    assert unshared["cost_usd_with_prompt_caches"] == unshared["cost_usd"]
