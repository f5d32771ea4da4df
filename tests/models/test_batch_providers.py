"""--batch with each provider, against a loopback server in that provider's format."""

import asyncio
import gc
import json
import sys
from pathlib import Path

import pytest
from aiohttp import web
from PIL import Image
from pytest import approx

import framejury
from framejury import InputError, RunStopped
from framejury.models.budget import one_budget
from support.batch_servers import EXPIRE, AnthropicBatchServer, AzureBatchServer, BatchServer, GeminiBatchServer
from support.commands import candidates, figures, read_rows, write_prompt
from support.loopback import Fail, Raw

PROVIDERS = {
    "openai": (BatchServer, "gpt-4o-2024-11-20", "/v1"),
    "azure": (AzureBatchServer, "gpt-4o-2024-11-20", ""),
    "anthropic": (AnthropicBatchServer, "claude-sonnet-4-6", ""),
    "gemini": (GeminiBatchServer, "gemini-3.5-flash", "/v1beta"),
}


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr("framejury.engine.batch_rounds.FIRST_POLL", 0.001)
    monkeypatch.setattr("framejury.models.batch.jobs.QUEUE_WAITS", (0, 0))
    servers = []

    def start(provider):
        kind, name, path = PROVIDERS[provider]
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"key-for-{provider}-1234")
        servers.append(server := kind())
        server.provider, server.model = provider, {"name": f"{provider}/{name}", "api_base": server.origin + path}
        monkeypatch.setenv(f"{provider.upper()}_API_BASE", server.origin + path)  # so that it gets the key
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture(params=PROVIDERS)
def server(request, start):
    return start(request.param)


@pytest.fixture
def ask(server):
    def ask(rows, protocol=None, prices=(), **settings):
        model = {"name": server.model["name"], **dict(prices)}
        settings = {"batch": True, "api_base": server.model["api_base"]} | settings
        return framejury.run(protocol or write_prompt("type: bool"), candidates(rows), models=[model], **settings)

    return ask


def number(seen):
    return int(seen.tagged("text").split()[-1])


@pytest.mark.parametrize("schema", ["on", "off"])
def test_requests_and_keys_are_those_of_a_live_run_at_half_the_price(server, ask, schema):
    server.judge = lambda seen: Raw("Hmm.") if (number(seen), seen.turns) == (0, 1) else number(seen) != 1
    live, batched = ask(3, batch=False, cache="live", schema=schema), ask(3, schema=schema)
    assert list(batched.scores.value) == list(live.scores.value) == [1, 0, 1] and batched.signature == live.signature
    assert batched.cost_usd == approx(live.cost_usd / 2) and f"key-for-{server.provider}" in server.key
    assert len(server.bodies()) == 4 and all(seen.body in server.bodies() for seen in server.requests)
    assert all(bool(seen.schema) == (schema == "on") for seen in server.requests)
    assert ask(3, batch=False, offline=True, schema=schema).ok


def test_a_missing_entry_is_asked_again(server):
    prompt = write_prompt("type: bool, each: claims", "{{ claims | numbered }}", "claims: texts")

    def entries(seen):
        return {"1": True} if seen.turns == 1 else {"1": False, "2": False}

    async def backed(panel, item):
        verdicts = await panel.ask_each(prompt, claims=["a", "b"])
        return {f"entry-{n}": float(verdict.value) for n, verdict in enumerate(verdicts, 1)}

    server.judge = entries
    run = framejury.run(backed, candidates(1), models=[server.model], batch=True)
    assert figures(run) == {"entry-1": 1, "entry-2": 0} and len(server.jobs) == 2


def test_each_request_has_its_own_outcome(server, ask):
    scripts = [[Fail(500), True], [Fail(400)], [Fail(500)] * 3, [Raw("", "content_filter")], [Raw("Let", "length")]]
    server.judge = lambda seen: scripts[number(seen)].pop(0)
    assert list(ask(5, max_tokens=50).scores.status) == ["ok", "error", "error", "refused", "cut-off"]
    assert not any(scripts)


def test_an_expired_request_is_asked_again(server, ask):
    script = [EXPIRE, True]
    server.judge = lambda seen: script.pop(0)
    assert ask(1).ok and len(server.jobs) == 2


def test_cached_tokens_are_recorded_and_priced(server, ask):
    server.cached = 80
    run = ask(1, out="run")
    [call] = read_rows("run/calls.jsonl")
    assert (call["reply"]["input_tokens"], call["reply"]["cached_tokens"]) == (100, 80)
    from framejury.models.hosted.provider import litellm

    table = litellm.get_model_info(server.model["name"])
    live = 20 * table["input_cost_per_token"] + 80 * table["cache_read_input_token_cost"]
    assert run.cost_usd == approx((live + 10 * table["output_cost_per_token"]) / 2)


def test_a_job_whose_id_was_lost_is_found_among_others_and_paid_for_once(server, ask):
    assert ask(2, cache="other").ok  # the same requests, in a job that is not this run's
    server.judge, server.holding, server.on_create = lambda seen: False, True, lambda: web.Response(status=502)
    with pytest.raises(RunStopped, match="same command resumes"):
        ask(2, out="run")
    with pytest.raises(RunStopped, match="2 requests are with the provider"):
        ask(2, out="run", no_wait=True)
    server.holding = False
    assert figures(ask(2, out="run")) == {"q": 0} and len(server.jobs) == 2


def test_a_job_that_never_arrived_is_submitted(server, ask):
    server.on_create = lambda: server.jobs.clear() or web.Response(status=502)
    with pytest.raises(RunStopped, match="same command resumes"):
        ask(2, out="run")
    server.on_create = lambda: None
    assert ask(2, out="run").ok and len(server.jobs) == 1


def test_a_job_over_the_queues_limit_goes_in_parts(server, ask):
    server.room = 3
    assert ask(11).ok and len(server.batched) == 11 and server.over_limit >= 2


def test_commands_that_never_wait_remember_the_queues_limit(server, ask):
    server.room, server.on_create = 2, lambda: setattr(server, "holding", True)
    for _ in range(4):
        server.holding = False
        with pytest.raises(RunStopped, match="with the provider"):
            ask(8, out="run", no_wait=True)
    server.holding, server.on_create = False, lambda: None
    assert ask(8, out="run").ok and len(server.batched) == 8


def test_a_queue_with_no_room_stops_the_run_until_it_has_some(server, ask):
    server.room = 0
    with pytest.raises(RunStopped, match="no room for even one request"):
        ask(2, out="run")
    server.room = 2
    assert ask(2, out="run").ok and len(server.batched) == 2


# Replies have 10 tokens, and cost $0.005 in a batch. One of 40 tokens would cost $0.02.
BUDGET = {"prices": {"input_price": 0, "output_price": 1000}, "max_tokens": 40, "out": "run"}


def test_a_budget_is_spent_in_rounds_of_worst_cases(server, ask):
    with pytest.raises(RunStopped, match=r"--max-cost \$0.062 is reached"):
        ask(20, max_cost=0.062, **BUDGET)
    assert [job["size"] for job in server.jobs.values()] == [3, 2, 1, 1, 1, 1]
    assert ask(10, max_cost=0.062, overwrite=True, **BUDGET).ok


def test_commands_that_never_wait_share_one_budget(server, ask):
    server.on_create = lambda: setattr(server, "holding", True)
    for stop in ["with the provider"] * 6 + ["is reached"] * 2:
        server.holding = False
        with pytest.raises(RunStopped, match=stop):
            ask(20, max_cost=0.062, no_wait=True, **BUDGET)
    assert len(server.batched) == 9


@pytest.mark.parametrize("server", ["openai"], indirect=True)
def test_live_and_batch_commands_of_one_run_share_its_budget(server, judge, ask):
    with pytest.raises(RunStopped, match="is reached"):
        ask(20, max_cost=0.062, **BUDGET)
    live = server.model | BUDGET["prices"]
    with pytest.raises(RunStopped, match=r"\$0.0650 is spent"):  # $0.045 in batches, and two live calls
        judge(write_prompt("type: bool"), candidates(20), [live], api_base=None, max_cost=0.1, max_tokens=40, out="run")


@pytest.mark.parametrize("server", ["openai"], indirect=True)
def test_the_budgets_cap_makes_no_row_too_long(server, ask):
    too_long = Fail(400, "This model's maximum context length is 4096 tokens. However, you requested 4500 tokens.")
    server.judge = lambda seen: too_long if "text 1" in seen.text or "max_tokens" in seen.body else True
    assert list(ask(2, max_cost=1).scores.status) == ["ok", "too-long"]


def test_several_runs_share_one_budget(server, ask):
    with one_budget(0.062) as budget:
        assert ask(5, max_cost=0.062, **BUDGET).ok
        with pytest.raises(RunStopped, match="is reached"):
            ask(20, max_cost=0.062, **BUDGET | {"out": "second"})
    assert len(server.batched) == 9 and budget.spent == approx(0.045)


def test_jobs_that_are_left_open_hold_their_part_of_a_shared_budget(server, ask):
    server.holding = True
    with one_budget(0.062):
        for temperature, stop in [(0, "with the provider"), (1, "is reached")]:  # so the runs share no question
            with pytest.raises(RunStopped, match=stop):
                ask(20, max_cost=0.062, no_wait=True, temperature=temperature, **BUDGET | {"out": f"{temperature}"})
    assert [job["size"] for job in server.jobs.values()] == [3]


@pytest.mark.parametrize("server", ["openai"], indirect=True)
def test_a_reply_that_fills_the_budgets_cap_gets_more_room(server, ask):
    def judge(seen):
        caps.append(cap := seen.body.get("max_tokens") or seen.body["max_completion_tokens"])
        usage = {"prompt_tokens": 100, "completion_tokens": cap, "total_tokens": 100 + cap}
        return Raw("Let me", "length", top={"usage": usage}) if cap < 2000 else True

    server.judge, caps = judge, []
    assert ask(1, max_cost=1).ok and caps == [1024, 4096]


def test_a_budget_below_one_request_is_refused(server, ask):
    with pytest.raises(InputError, match=r"\(\$0.0200\). Raise it"):
        ask(2, max_cost=0.019, **BUDGET)
    assert not server.files and not server.jobs


def test_a_budget_caps_the_replies_and_a_cut_one_is_not_bought_again(server, ask):
    server.judge = lambda seen: Raw("Let me", "length")
    assert list(ask(1, max_cost=1, out="run").scores.status) == ["cut-off"]
    [body], [call] = server.bodies(), read_rows("run/calls.jsonl")
    assert f'tokens": {call["reply"]["max_tokens"]}' in json.dumps(body).lower()


def test_a_run_leaves_no_connection_for_the_next_one_to_trip_over(server, ask, caplog):
    async def later():
        for _ in range(2):  # the first closes the clients, and the second logs what that raised
            gc.collect()
            await asyncio.sleep(0.05)

    gc.collect()
    gc.disable()
    try:
        assert ask(2).ok
        asyncio.run(later())
    finally:
        gc.enable()
    assert "Event loop is closed" not in caplog.text


def test_a_panel_mixes_providers(start):
    servers = [start(provider) for provider in PROVIDERS]
    run = framejury.run(write_prompt("type: bool"), candidates(2), models=[one.model for one in servers], batch=True)
    assert run.ok and [(len(one.batched), len(one.requests)) for one in servers] == [(2, 0)] * 4


def test_a_missing_extra_is_named_before_anything_is_sent(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    servers = [start("openai"), start("anthropic")]
    with pytest.raises(InputError, match=r"pip install '.\[anthropic\]'"):
        framejury.run(write_prompt("type: bool"), candidates(2), models=[one.model for one in servers], batch=True)
    assert not servers[0].files


def test_a_job_in_the_first_releases_format_is_collected(start):
    server = start("openai")
    server.holding, prompt = True, write_prompt("type: bool")
    with pytest.raises(RunStopped, match="with the provider"):
        framejury.run(prompt, candidates(2), models=[server.model], batch=True, no_wait=True, out="run")
    [state], [requests] = Path("run/batches").glob("*.job.json"), Path("run/batches").glob("*.requests.jsonl")
    state.write_text(json.dumps({key: value for key, value in json.loads(state.read_text()).items() if key != "alone"}))
    requests.write_text("".join(json.dumps(fields[:2]) + "\n" for fields in read_rows(requests)))
    server.holding = False
    assert framejury.run(prompt, candidates(2), models=[server.model], batch=True, out="run").ok
    assert len(server.jobs) == 1


def test_frames_are_sent_as_they_are_live(server):
    Image.new("RGB", (8, 8)).save("f.png")
    server.judge, rows = lambda seen: 3, [{"id": 1, "candidate": "Dark.", "frames": ["f.png"] * 2}]
    for batch in (False, True):
        assert framejury.run("alignment", rows, models=[server.model], batch=batch, cache=f"cache-{batch}").ok
    assert server.bodies() == [server.requests[0].body] and len(server.requests[0].images) == 2
