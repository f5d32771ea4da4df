"""--max-cost, against the bill that the server keeps by itself."""

import asyncio
import json
import random
from pathlib import Path

import pytest
from pytest import approx

import framejury
from framejury import InputError, RunStopped
from framejury.cli.output import account
from framejury.models import faults as lost_workers
from framejury.models.budget import one_budget
from framejury.models.hosted import pricing
from framejury.models.hosted.transport import Transport
from framejury.models.judge_models import judge_model_for
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame, Question
from framejury.schemas.settings import Model, Settings
from support.commands import candidates, write_prompt, write_rows
from support.forked import Forked
from support.loopback import DROP, EMPTY, HANG, Fail, Raw

pytestmark = pytest.mark.usefixtures("no_waits")
PRICED = {"name": "hosted_vllm/a", "input_price": 3, "output_price": 15}
ANSWER = json.dumps({"reason": "Because.", "answer": True})
LOST = [DROP, EMPTY, HANG, Fail(502)]  # the model ran, and its reply never arrived
UNACCOUNTED = [*LOST, "no usage"]


class Provider:
    """Bills each request that reaches its model, whatever becomes of the reply.

    `cap` says what it makes of the token cap: "obeyed", "ignored", or "hidden" for thinking that is only in the total.
    """

    def __init__(self, server, length, fault=lambda: None, hidden_input=0, cap="obeyed"):
        self.bill, self.caps = 0.0, []
        self._length, self._fault, self._hidden_input, self._cap = length, fault, hidden_input, cap
        server.judge = self

    async def __call__(self, seen):
        if (fault := self._fault()) == Fail(429):
            return fault
        self.caps.append(cap := seen.body.get("max_tokens") or seen.body.get("max_completion_tokens"))
        length = 131_072 if fault in UNACCOUNTED else self._length(seen)  # unseen, so at its worst
        read = len(json.dumps(seen.body["messages"])) // 4 + self._hidden_input
        written = min(length, cap) if cap and self._cap == "obeyed" else length
        self.bill += (3 * read + 15 * written) / 1e6
        await asyncio.sleep(0.01)
        if fault in LOST:
            return fault
        counted = 5 if self._cap == "hidden" else written
        usage = {"prompt_tokens": read, "completion_tokens": counted, "total_tokens": read + written}
        top = {"usage": None if fault == "no usage" else usage}
        if written < length and fault != "no usage":
            return Raw('{"reason": "Bec', "length", top=top)
        return Raw("Well... " * (written // 2) if fault == "unreadable" else ANSWER, top=top)


@pytest.fixture
def prompt():
    return write_prompt("type: bool")


@pytest.mark.parametrize("seed", range(10))
def test_the_bill_of_all_commands_never_passes_the_limit_and_reaches_most_of_it(server, judge, prompt, seed):
    chance = random.Random(seed)
    limit, longest = chance.choice([(0.05, 60), (0.3, 600), (1.5, 3000)])
    faults = [None] * 100 + ["unreadable", Fail(429)] * 5 + (UNACCOUNTED if seed % 2 else [])
    # Replies start short and then grow, when many calls are already in flight.
    provider = Provider(
        server,
        lambda seen: chance.randint(5, 20 if len(server.requests) < 12 else longest),
        lambda: chance.choice(faults),
    )
    settings = {"concurrency": chance.choice([1, 8, 64]), "max_tokens": chance.choice([None, None, longest])}
    for command, most in enumerate([limit / 2, limit, limit]):  # each on another machine, with an empty cache
        with pytest.raises(RunStopped, match="--max-cost"):
            judge(
                prompt, candidates(400), [PRICED], max_cost=most, timeout=1, out="run", cache=f"{command}", **settings
            )
        assert provider.bill <= most
    assert 0.8 * limit <= provider.bill


@pytest.mark.parametrize("cap", ["ignored", "hidden"])
@pytest.mark.parametrize("seed", range(3))
def test_the_limit_holds_over_all_commands_when_the_provider_ignores_the_cap(server, judge, prompt, seed, cap):
    chance = random.Random(seed)
    limit = chance.choice([1, 5, 12])
    provider = Provider(
        server,
        lambda seen: chance.randint(1500, 2000 if len(server.requests) < 3 else 131_072),
        lambda: chance.choice([None] * 10 + [Fail(429), DROP]) if len(server.requests) > 1 else None,
        cap=cap,
    )
    for _ in range(3):
        with pytest.raises(RunStopped, match="No token cap bounds"):
            judge(prompt, candidates(100), [PRICED], max_cost=limit, concurrency=64, out="run")
    assert limit - 2.1 < provider.bill <= limit  # the longest reply costs about $2


def test_calls_in_flight_at_a_kill_count_in_the_next_command(server, judge, prompt):
    provider = Provider(server, lambda seen: 200, lambda: HANG if 3 < len(server.requests) <= 11 else None)
    rows = write_rows("rows.jsonl", candidates(50))
    model = "".join(f"{name} = {json.dumps(value)}\n" for name, value in (PRICED | {"api_base": server.url}).items())
    Path("run.toml").write_text(f'protocol = "{prompt}"\nmax_cost = 0.06\nmax_tokens = 200\n[[models]]\n{model}')
    words = ["run", "run.toml", rows, "--concurrency", 8, "-o", "run"]
    Forked(*words).kill_when(lambda: len(server.requests) == 11)
    assert Forked(*words).wait().returncode == 3 and 0.045 < provider.bill <= 0.06


def test_a_command_with_no_limit_counts_against_a_later_limit(server, judge, prompt):
    provider = Provider(server, lambda seen: 200)  # a call costs a little over $0.003
    server.judge = lambda seen: Fail(401) if len(server.requests) == 11 else provider(seen)
    for limit, stop in [(None, "key"), (0.05, "--max-cost")]:
        with pytest.raises(RunStopped, match=stop):
            judge(prompt, candidates(50), [PRICED], max_cost=limit, max_tokens=200, concurrency=1, out="run")
    assert 0.04 < provider.bill <= 0.05


def test_a_paper_has_one_limit_over_all_its_commands(server):
    provider = Provider(server, lambda seen: 200)
    for name in ("one", "two"):
        write_rows(f"{name}.jsonl", [{"id": n, "candidate": f"{name} {n}.", "reference": "It."} for n in range(10)])
    model = "".join(f"{name} = {json.dumps(value)}\n" for name, value in (PRICED | {"api_base": server.url}).items())
    sets = "".join(
        f'[datasets.{n}]\ndata = {{ ours = "{n}.jsonl" }}\nprotocols = ["support"]\n' for n in ("one", "two")
    )
    Path("paper.toml").write_text(f'out = "paper"\n[[models]]\n{model}max_tokens = 200\n{sets}')
    for _ in range(3):
        assert not framejury.paper("paper.toml", max_cost=0.05).ok
    assert 0.04 < provider.bill <= 0.05 and framejury.paper("paper.toml", max_cost=0.08).ok


@pytest.mark.parametrize("fault", UNACCOUNTED, ids=["drop", "empty", "hang", "gateway", "no usage"])
def test_calls_that_give_no_account_count_at_their_worst(server, judge, prompt, fault):
    provider = Provider(server, lambda seen: 200, lambda: fault)
    with pytest.raises(RunStopped, match="is assumed"):
        judge(prompt, candidates(50), [PRICED], max_cost=0.01, max_tokens=200, timeout=0.5)
    assert 0.005 < provider.bill <= 0.01


def test_a_server_that_counts_far_more_input_is_found_out_by_the_first_call(server, judge, prompt):
    provider = Provider(server, lambda seen: 10, hidden_input=10_000)
    for _ in range(2):
        with pytest.raises(RunStopped):
            judge(prompt, candidates(100), [PRICED], max_cost=0.5, concurrency=64, out="run")
    assert 0.4 < provider.bill <= 0.5


@pytest.mark.parametrize("counted", [2000, 10], ids=["over the cap", "only in the total"])
def test_once_a_reply_escapes_the_cap_calls_reserve_the_models_own_limit(server, judge, prompt, counted):
    usage = {"prompt_tokens": 100, "completion_tokens": counted, "total_tokens": 2100}  # $0.0303
    server.judge = lambda seen: Raw(ANSWER, top={"usage": usage})
    settings = {"max_tokens": 50 if counted > 50 else 4000, "out": "run"}
    with pytest.raises(RunStopped, match=r"\$0.0303 is spent.*No token cap bounds"):
        judge(prompt, candidates(5), [PRICED], max_cost=0.5, **settings)
    assert len(server.requests) == 1  # 131,072 tokens would cost $1.97
    assert judge(prompt, candidates(5), [PRICED], max_cost=2.5, **settings).cost_usd == approx(4 * 0.0303)


@pytest.mark.parametrize("name", ["xai/grok-4.3", "dashscope/qwen-plus"])
def test_a_model_known_to_think_past_the_cap_is_refused_a_small_budget(server, judge, prompt, name):
    with pytest.raises(InputError, match="No token cap bounds"):
        judge(prompt, candidates(5), [PRICED | {"name": name}], max_cost=0.15, max_tokens=100)
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "params", "each"),
    [
        ("anthropic/claude-opus-5", {"speed": "fast"}, 2 * (100 * 5 + 10 * 25) / 1e6),
        ("openai/gpt-5.6", {"service_tier": "priority"}, (100 * 10 + 10 * 60) / 1e6),
        ("openai/gpt-5.6", {"extra_body": {"service_tier": "priority"}}, (100 * 10 + 10 * 60) / 1e6),
    ],
)
def test_faster_service_is_reserved_and_counted_at_its_price(server, judge, prompt, name, params, each, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-for-the-test")
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-test")
    question = Question("Is it?", (), Answer(type="bool"))
    fast, usual = (pricing.worst_case(priced(name, params=one), question, [], 1000) for one in (params, {}))
    assert fast == approx(2 * usual)
    assert judge(prompt, candidates(2), [{"name": name, "params": params}], max_cost=5).cost_usd == approx(2 * each)


def test_a_faster_service_with_no_known_price_is_refused(server, judge, prompt):
    with pytest.raises(InputError, match="needs a price"):
        judge(prompt, candidates(1), [{"name": "anthropic/claude-opus-4-6", "params": {"speed": "fast"}}], max_cost=5)


def test_the_cap_never_shrinks_after_short_replies(server, judge, prompt):
    Provider(server, lambda seen: 10 if len(server.requests) < 20 else 1000)
    assert judge(prompt, candidates(40), [PRICED], max_cost=2).ok and len(server.requests) == 40


def test_the_cap_makes_no_row_too_long_for_a_small_context(server, judge, prompt):
    def vllm(seen):
        wanted = len(seen.text) // 5 + seen.body.get("max_tokens", 1)
        words = f"This model's maximum context length is 4096 tokens. However, you requested {wanted} tokens."
        return Fail(400, words) if wanted > 4096 else Raw(ANSWER, top={"usage": None})

    server.judge = vllm
    rows = [{"id": size, "candidate": "word " * size} for size in (10, 3500, 4050, 5000)]
    assert list(judge(prompt, rows, [PRICED], max_cost=1).scores.status) == ["ok", "ok", "ok", "too-long"]


@pytest.mark.parametrize(("name", "status"), [("hosted_vllm/a", 429), ("hosted_vllm/a", 500), ("openai/a", 500)])
def test_requests_that_are_turned_away_use_up_nothing(server, judge, prompt, name, status, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-test")
    server.judge = lambda seen: Fail(status) if len(server.requests) % 2 == 0 else True
    with one_budget(1) as budget:
        assert judge(prompt, candidates(5), [PRICED | {"name": name}], max_cost=1, concurrency=1).ok
    assert budget.spent == approx(5 * (100 * 3 + 10 * 15) / 1e6)


def test_a_roomy_budget_keeps_the_concurrency(server, judge, prompt):
    Provider(server, lambda seen: 50)
    server.delay = 0.3
    assert judge(prompt, candidates(40), [PRICED], max_cost=0.5, concurrency=16).ok
    assert server.most_in_flight == 16


def test_a_reply_that_our_cap_cuts_off_gets_more_room(server, judge, prompt):
    provider = Provider(server, lambda seen: 5000)
    assert judge(prompt, candidates(1), [PRICED], max_cost=1).ok
    assert provider.caps == [1024, 4096, 16384]


@pytest.mark.parametrize("later", [{"max_cost": 0.1}, {}])
def test_a_later_command_gives_the_room_that_the_money_did_not(server, judge, prompt, later):
    provider = Provider(server, lambda seen: 2000)
    with pytest.raises(RunStopped, match="Raise it"):
        judge(prompt, candidates(1), [PRICED], max_cost=0.02)
    assert provider.caps == [1024]
    assert judge(prompt, candidates(1), [PRICED], **later).ok
    assert provider.caps == [1024, 4096 if later else None]


def test_a_reply_that_the_server_itself_cuts_off_is_not_bought_without_end(server, judge, prompt):
    server.judge = lambda seen: Raw('{"reason": "Bec', "length")
    for _ in range(2):
        run = judge(prompt, candidates(1), [PRICED], max_cost=1)
        assert len(server.requests) == 2 and "cut-off" in str(run.to_dict()["warnings"])


def test_a_cap_below_one_call_is_refused_before_any_judge_is_paid_unless_all_is_cached(server, judge, prompt):
    panel = [PRICED, {"name": "hosted_vllm/dear", "input_price": 300, "output_price": 1500}]
    with pytest.raises(InputError, match=r"--max-cost \$0.05 is less than one call to hosted_vllm/dear.*Raise it"):
        judge(prompt, candidates(3), panel, max_cost=0.05)
    assert not server.requests
    judge(prompt, candidates(3), [*panel, "hosted_vllm/unpriced"])
    assert judge(prompt, candidates(3), [*panel, "hosted_vllm/unpriced"], max_cost=0).ok


def test_a_free_model_needs_no_money_and_gets_no_cap(server, judge, prompt):
    provider = Provider(server, lambda seen: 10)
    assert judge(prompt, candidates(3), [PRICED | {"input_price": 0, "output_price": 0}], max_cost=0).ok
    assert provider.caps == [None] * 3


def test_a_call_lost_with_its_worker_counts_at_its_worst(server, judge, prompt, monkeypatch):
    send, provider = Transport.send, Provider(server, lambda seen: 200)

    async def losing(transport, outgoing):
        outcome = await send(transport, outgoing)
        if len(server.requests) % 2:
            raise lost_workers.WorkerLost
        return outcome

    monkeypatch.setattr(Transport, "send", losing)
    monkeypatch.setattr(lost_workers, "PAUSE", 0)
    with pytest.raises(RunStopped, match="is assumed"):
        judge(prompt, candidates(50), [PRICED], max_cost=0.05, max_tokens=200, concurrency=1)
    assert 0.04 < provider.bill <= 0.05


def test_one_budget_serves_several_runs(server, judge, prompt):
    provider = Provider(server, lambda seen: 200)  # a call costs a little over $0.003
    with one_budget(0.05) as budget:
        assert judge(prompt, candidates(10), [PRICED], max_cost=0.05).ok
        with pytest.raises(RunStopped, match="--max-cost"):
            judge(prompt, candidates(20), [PRICED], max_cost=0.05)
    assert 0.04 < provider.bill <= 0.05 and budget.spent == approx(provider.bill)


def test_the_reply_to_a_cut_prompt_is_in_the_cost_and_each_command_asks_once(server, judge, prompt):
    usage = {"prompt_tokens": 4096, "completion_tokens": 10, "total_tokens": 4106}
    server.judge = lambda seen: Raw(ANSWER, top={"usage": usage})
    rows = [candidates(1)[0] | {"candidate": "word " * 9000}]
    for command in range(1, 5):
        run = judge(prompt, rows, [PRICED], max_cost=1, out="run")
        assert list(run.scores.status) == ["too-long"] and len(server.requests) == command
        assert run.to_dict()["cost_usd"] == approx((4096 * 3 + 10 * 15) / 1e6)
        assert framejury.replay("run").ok
    assert list(judge(prompt, rows, [PRICED], offline=True).scores.status) == ["too-long"]
    usage |= {"prompt_tokens": 9100}
    assert judge(prompt, rows, [PRICED], out="run").ok and framejury.replay("run").ok


def test_the_account_names_the_cached_tokens():
    calls = {"sent": 2, "cached": 0, "failed": 0}
    assert "tokens" not in account({"calls": calls, "cost_usd": 1})
    assert "12,000 input tokens" in account({"calls": calls | {"cached_tokens": 12000}, "cost_usd": 1})


def priced(name, **model):
    return judge_model_for(Model(name=name, **model), Settings())


def test_the_worst_case_covers_images_tiers_cache_writes_and_re_asks():
    def worst(name, text="Is it?", frames=(), turns=()):
        return pricing.worst_case(priced(name), Question(text, frames, Answer(type="bool")), turns, 1000)

    assert worst("openai/gpt-4o-mini", frames=(Frame("", None, 768),)) > (14_167 * 0.15 + 1000 * 0.6) / 1e6
    assert worst("openai/gpt-5.4-2026-03-05", " a" * 280_000) > (280_000 * 5 + 1000 * 22.5) / 1e6
    assert worst("anthropic/claude-sonnet-4-6", "7" * 30_000) > (30_000 * 3.75 + 1000 * 15) / 1e6
    again = worst("openai/gpt-4o", turns=[{"role": "assistant", "content": " a" * 4000}])
    assert again - worst("openai/gpt-4o") > 4000 * 2.5 / 1e6


def test_the_cap_leaves_room_for_entries_and_thought_and_fits_the_model():
    def cap(name, count=None, max_cost=1, **model):
        answer = Answer(type="bool").model_copy(update={"each": count and "claims", "count": count})
        return pricing.output_cap(priced(name, **model), Question("Is it?", (), answer), Settings(max_cost=max_cost))

    assert cap("openai/gpt-4o", max_cost=None) is None and cap("openai/gpt-4o", max_tokens=7) == 7
    assert cap("openai/gpt-4o", 25) > 25 * 150 and cap("openai/gpt-4o", 500) == 16_384
    for thinks_unasked in ("gemini/gemini-3.5-flash", "anthropic/claude-sonnet-5", "anthropic/claude-opus-5-5"):
        assert cap(thinks_unasked) > 8000
    assert (
        cap("anthropic/claude-sonnet-4-6", params={"thinking": {"type": "enabled", "budget_tokens": 20_000}}) > 20_000
    )
