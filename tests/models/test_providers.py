"""Providers' errors and odd replies, each in its own shape and through its own route."""

import json
import os
import re
import subprocess
import sys

import pytest

import framejury
from framejury import RunStopped
from framejury.engine.loop import blocking
from framejury.models.attempts import cut_prompt
from framejury.models.faults import cap_leaves_no_room
from framejury.schemas.answers import Answer
from framejury.schemas.call import Question, Reply
from framejury.schemas.settings import Model
from support.commands import candidates, figures, write_prompt
from support.loopback import Fail, Raw

pytestmark = pytest.mark.usefixtures("no_waits")
NAMES = {
    "openai": "openai/gpt-4o",
    "azure": "azure/gpt-4o",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-3.5-flash",
    "vllm": "hosted_vllm/a",
    "deepseek": "deepseek/deepseek-chat",
    "openrouter": "openrouter/lab/a",
    "ollama": "ollama_chat/a",
}
SENTENCE = "The man walks to the door and opens it. "  # ten tokens
YES = '{"reason": "It is.", "answer": true}'


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "sk-not-a-real-key-12345")
    monkeypatch.setenv("OLLAMA_API_BASE", server.origin)

    def on(route, **own):
        base = server.origin if route in ("anthropic", "azure", "ollama") else server.url
        return {"name": NAMES[route], "api_base": base, "api_key_env": "LAB_KEY", **own}

    return on


@pytest.fixture
def true():
    return write_prompt("type: bool")


def error(status, message, **fields):
    return Fail(status, body={"error": {"message": message, **fields}})


def invalid(message, code=None):
    return error(400, message, type="invalid_request_error", code=code)


def anthropic(status, kind, message):
    return Fail(status, body={"type": "error", "error": {"type": kind, "message": message}})


def gemini(code, name, message, *details):
    return Fail(code, body={"error": {"code": code, "message": message, "status": name, "details": details}})


def gemini_quota(quota, delay):
    violation = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]}
    wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    return gemini(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", violation, wait)


def fault_of(server, model, failure):
    from framejury.models.hosted.provider import close_connections
    from framejury.models.hosted.transport import Outgoing, Transport

    async def send():
        outgoing = Outgoing(judge, Question("True?", (), Answer(type="bool")), [], {}, [], 20)
        try:
            return await Transport([judge]).send(outgoing)
        finally:
            await close_connections()

    server.judge, judge = lambda seen: failure, Model(**model)
    return blocking(send())


OVER_RATE = error(429, "Request too large on tokens per min (TPM): Limit 30000, Requested 41000.", type="tokens")
OVER_SHARED = error(
    400,
    "'max_tokens' or 'max_completion_tokens' is too large: 500. This model's maximum context length is 8192 tokens "
    "and your request has 8000 input tokens (500 > 8192 - 8000).",
)
OVER_SUM = anthropic(400, "invalid_request_error", "input length and `max_tokens` exceed context limit: 90 + 20 > 100")
CAP_TOO_HIGH = invalid("max_tokens is too large: 90000. This model supports at most 16384 completion tokens.")
FAULTS = {
    "too-long": [
        ("openai", OVER_RATE),
        ("openai", invalid("Shorten it.", "context_length_exceeded")),
        ("azure", invalid("Invalid 'messages[0].content'.", "string_above_max_length")),
        ("anthropic", anthropic(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum")),
        ("anthropic", anthropic(413, "request_too_large", "Request exceeds the maximum allowed number of bytes.")),
        ("anthropic", OVER_SUM),
        ("gemini", gemini(400, "INVALID_ARGUMENT", "The input token count exceeds the maximum number of tokens.")),
        ("vllm", error(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192.")),
        ("vllm", OVER_SHARED),
        ("vllm", error(400, "Try increasing it.", type="exceed_context_size_error", code=400)),
        ("vllm", error(500, "input is too large to process. increase the physical batch size", type="server_error")),
        ("openrouter", error(400, "This endpoint's maximum context length is 8192 tokens.", code=400)),
        ("ollama", Fail(400, body={"error": "the input length exceeds the context length"})),
    ],
    "token-cap": [
        ("openai", CAP_TOO_HIGH),
        ("anthropic", anthropic(400, "invalid_request_error", "max_tokens: 90000 > 64000, which is the maximum")),
        ("gemini", gemini(400, "INVALID_ARGUMENT", "It has a maxOutputTokens value of 9 but the supported range is")),
        ("deepseek", invalid("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]")),
        ("vllm", error(400, "max_tokens=90000 cannot be greater than max_model_len=8192.")),
    ],
    "refused": [
        ("openai", invalid("Not allowed.", "content_policy_violation")),
        ("vllm", invalid("Not allowed.", "content_policy_violation")),
        ("openai", invalid("Invalid prompt: it was flagged as violating our usage policy.", "invalid_prompt")),
        ("azure", error(400, "Modify your prompt.", code="content_filter", param="prompt")),
        ("anthropic", anthropic(400, "invalid_request_error", "Output blocked by content filtering policy")),
        ("deepseek", invalid("Content Exists Risk")),
        ("openrouter", error(403, "This model requires moderation. Your input was flagged.", code=403)),
    ],
    "quota": [
        ("openai", error(429, "See your plan.", type="insufficient_quota", code="insufficient_quota")),
        ("vllm", error(429, "See your plan.", type="insufficient_quota", code="insufficient_quota")),
        ("anthropic", anthropic(400, "invalid_request_error", "You have reached your specified API usage limits.")),
        ("anthropic", anthropic(400, "invalid_request_error", "Your credit balance is too low.")),
        ("gemini", gemini_quota("GenerateRequestsPerDayPerProjectPerModel", "20s")),
        ("deepseek", error(402, "Insufficient Balance", code="invalid_request_error")),
        ("openrouter", error(402, "This request requires more credits, or fewer max_tokens.", code=402)),
        ("openrouter", error(403, "Key limit exceeded (total limit).", code=403)),
    ],
    "busy": [
        ("openai", error(429, "Rate limit reached on tokens per min (TPM).", code="rate_limit_exceeded")),
        ("azure", error(429, "Requests have exceeded token rate limit of your pricing tier.", code="429")),
        ("anthropic", anthropic(529, "overloaded_error", "Overloaded")),
        ("anthropic", anthropic(429, "rate_limit_error", "It would exceed the rate limit. Reduce the prompt length.")),
        ("gemini", gemini(503, "UNAVAILABLE", "The model is overloaded.")),
        ("gemini", gemini_quota("GenerateRequestsPerMinutePerProjectPerModel", "20s")),
        ("vllm", error(503, "Loading model", type="unavailable_error")),
        ("vllm", Fail(529)),
    ],
    "credentials": [
        ("gemini", gemini(400, "INVALID_ARGUMENT", "Renew it.", {"reason": "API_KEY_INVALID"})),
        ("deepseek", error(401, "Authentication Fails", type="authentication_error", code="invalid_request_error")),
    ],
    "model": [
        ("azure", error(404, "No such deployment.", code="DeploymentNotFound")),
        ("deepseek", invalid("Model Not Exist")),
        ("openrouter", error(400, "lab/a is not a valid model ID", code=400)),
    ],
    "rejected": [("openai", invalid("Could not read 'two meals per day'."))],
    "transient": [("anthropic", anthropic(500, "api_error", "Internal error")), ("openrouter", Fail(502))],
}


@pytest.mark.parametrize(("kind", "route", "failure"), [(kind, *one) for kind in FAULTS for one in FAULTS[kind]])
def test_an_error_is_sorted_by_what_it_means(server, model, kind, route, failure):
    fault = fault_of(server, model(route), failure)
    assert fault.kind == kind and len(server.requests) == 1, fault.message


@pytest.mark.parametrize(
    ("route", "failure", "limit"),
    [("openai", OVER_RATE, 30000), ("vllm", OVER_SHARED, 8192), ("anthropic", OVER_SUM, 100)],
)
def test_a_cap_that_fills_the_limit_alone_is_at_fault(server, model, route, failure, limit):
    fault = fault_of(server, model(route), failure)
    assert [cap_leaves_no_room(fault, cap) for cap in (None, limit - 1, limit)] == [False, False, True]


def test_geminis_own_wait_is_obeyed(server, model, true):
    server.judge = lambda seen: len(server.requests) > 1 or gemini_quota("RequestsPerMinute", "1.2s")
    assert framejury.run(true, candidates(1), models=[model("gemini")]).ok
    assert server.requests[1].at - server.requests[0].at >= 1.2


@pytest.mark.parametrize("failure", [CAP_TOO_HIGH, OVER_RATE])
def test_a_cap_that_is_too_high_stops_the_run(server, judge, true, failure):
    server.judge = lambda seen: failure
    with pytest.raises(RunStopped, match="Lower --max-tokens"):
        judge(true, candidates(2), max_tokens=90000)


def message(finish="stop", **fields):
    return Raw(None, finish, choice={"message": {"role": "assistant", "content": None, **fields}})


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        *((route, message(refusal="Not this.")) for route in ("openai", "azure", "vllm", "deepseek", "openrouter")),
        (
            "gemini",
            Fail(200, body={"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {"totalTokenCount": 9}}),
        ),
        *(
            ("gemini", Fail(200, body={"candidates": [{"finishReason": why}], "usageMetadata": {"totalTokenCount": 9}}))
            for why in ("PROHIBITED_CONTENT", "RECITATION", "IMAGE_SAFETY")
        ),
        ("openrouter", Fail(200, body={"error": {"code": 403, "message": "Your input was flagged."}})),
    ],
)
def test_a_refusal_is_asked_for_once(server, model, true, route, reply):
    server.judge = lambda seen: reply
    run = framejury.run(true, candidates(1), models=[model(route)])
    assert list(run.scores.status) == ["refused"] and len(server.requests) == 1


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "JSON mode is not enabled for this model"),
        invalid("This response_format type is unavailable now"),
        error(404, "No endpoints found that can handle the requested parameters."),
        error(400, "This model does not support structured outputs."),
    ],
)
def test_a_refused_schema_is_replaced_by_words(server, judge, true, failure):
    server.judge = lambda seen: failure if seen.schema else True
    run = judge(true, candidates(1), out="run")
    assert figures(run) == {"q": 1} and ["true or false" in seen.text for seen in server.requests] == [False, True]
    assert framejury.replay(run).ok


def test_schema_off_sends_words_and_is_another_judge(server, judge, true):
    on, off = judge(true, candidates(1)), judge(true, candidates(1), schema="off", out="run")
    first, second = server.requests
    assert "response_format" not in second.body and second.text.startswith(f"{first.text}\n\nReply with")
    assert "response_format" in off.signature and "response_format" not in on.signature and not off.warnings[1:]
    assert judge(true, candidates(1), schema="off").calls["sent"] == 0 and framejury.replay(off).ok


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(type="bool", reason=False), '\n{"answer": <true or false>}'),
        (Answer(type="choice", options=("né", "b")), '"answer": <one of "né", "b">}'),
        (Answer(type="scale", min=0, max=3, dimensions=("a", "b")), '{"a": <a whole number from 0 to 3>, "b": <'),
        (Answer(type="list").model_copy(update={"count": 2}), "list of strings, exactly 2 long"),
        (Answer(type="text"), '{"reason": <a short explanation, as a string>, "answer": <your text'),
        (Answer(type="bool", each="claims").model_copy(update={"count": 3}), 'from "1" to "3"'),
    ],
)
def test_each_kind_of_answer_has_its_format_in_words(answer, words):
    from framejury.models.hosted.structured import format_in_words

    assert words in format_in_words(answer)


@pytest.mark.parametrize(
    ("reply", "status", "value"),
    [
        (message(reasoning_content=YES), "ok", 1),
        (message(reasoning=YES, content="\n"), "ok", 1),
        (message(reasoning_content=YES, content='{"answer": false}'), "ok", 0),
        (message(reasoning_content=YES, content="Hmm."), "unreadable", None),
        (message("length", reasoning_content=YES), "cut-off", None),
    ],
)
def test_reasoning_is_read_only_where_it_is_the_whole_reply(server, judge, true, reply, status, value):
    server.judge = lambda seen: reply
    run = judge(true, candidates(1), out="run")
    assert list(run.scores.status) == [status] and figures(run) == {"q": value} and framejury.replay(run).ok


def test_thinking_is_not_taken_for_a_written_text(server, judge):
    async def describe(panel, item):
        return {"written": float((await panel.ask(prompt, candidate=item.candidate)).value is not None)}

    prompt = str(write_prompt("type: text"))
    server.judge = lambda seen: message(reasoning_content="Let me see what the user wants.")
    assert list(judge(describe, candidates(1)).votes.status) == ["unreadable"]


def counted(tokens):
    return Raw(YES, top={"usage": {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}})


def test_a_cut_prompt_is_too_long_until_the_context_is_raised(server, judge, true):
    rows = [{"id": 1, "candidate": "Short."}, {"id": 2, "candidate": SENTENCE * 900}]
    server.judge = lambda seen: counted(min(len(seen.text) // 4, 4096))
    run = judge(true, rows, out="run")
    assert list(run.scores.status) == ["ok", "too-long"] and len(server.requests) == 2 and framejury.replay(run).ok
    assert re.search("4,096 tokens.*OLLAMA_CONTEXT_LENGTH", " ".join(run.warnings))
    server.judge = lambda seen: counted(len(seen.text) // 4)
    assert judge(true, rows, out="run").ok and len(server.requests) == 3


def test_a_cut_prompt_in_an_older_cache_is_asked_again(server, judge, true, monkeypatch):
    rows = [{"id": 1, "candidate": SENTENCE * 900}]
    server.judge = lambda seen: counted(4096)
    with monkeypatch.context() as unchecked:
        unchecked.setattr("framejury.models.attempts._SMALLEST_CONTEXT", 10**9)
        assert judge(true, rows).ok
    run = judge(true, rows, out="run")
    assert list(run.scores.status) == ["too-long"] and len(server.requests) == 2 and framejury.replay(run).ok
    server.judge = lambda seen: counted(9050)
    run = judge(true, rows, out="run")
    assert run.ok and framejury.replay(run).ok and judge(true, rows, offline=True).ok and len(server.requests) == 3


@pytest.mark.parametrize("name", ["hosted_vllm/a", "openai/a"])
def test_ollama_behind_another_route_stops_and_its_reply_is_never_used(server, judge, true, name):
    server.judge = lambda seen: Raw(YES, top={"system_fingerprint": "fp_ollama"})
    for _ in range(2):
        with pytest.raises(RunStopped, match="ollama_chat/NAME"):
            judge(true, candidates(1), [name])
    assert len(server.requests) == 2


def test_cut_prompts_count_against_the_budget(server, judge, true):
    rows = [{"id": n, "candidate": f"{n} {SENTENCE * 900}"} for n in range(40)]
    server.judge = lambda seen: counted(4096)
    with pytest.raises(RunStopped, match="--max-cost"):
        judge(true, rows, [{"name": "hosted_vllm/a", "input_price": 1, "output_price": 0}], max_cost=0.1)
    assert 0 < len(server.requests) * 4096 / 1e6 <= 0.1


def test_a_cap_that_the_budget_chose_is_lowered_until_the_model_takes_it(server, judge, true):
    server.judge = lambda seen: CAP_TOO_HIGH if seen.body["max_tokens"] > 300 else True
    run = judge(true, candidates(2), [{"name": "hosted_vllm/a", "input_price": 1, "output_price": 1}], max_cost=1)
    assert run.ok and len(server.requests) > 2


@pytest.mark.parametrize(
    ("text", "usage", "cut"),
    [
        *((SENTENCE * 900, {"input_tokens": n}, True) for n in (512, 2048, 2050, 3333, 4095, 6000, 8192)),
        (SENTENCE * 900, {"input_tokens": 7692, "max_tokens": 500}, True),
        (SENTENCE * 900, {"input_tokens": 4096, "cached_tokens": 4000}, True),
        ("男人走到门口把门打开。" * 2000, {"input_tokens": 4096}, True),
        *((SENTENCE * 900, {"input_tokens": n}, False) for n in (None, 0, 100, 500, 700, 1000, 7300, 9000)),
        (SENTENCE * 900, {"input_tokens": 1024, "cached_tokens": 7976}, False),
        (SENTENCE * 400, {"input_tokens": 4096}, False),
        ("Describe the frames.", {"input_tokens": 2048}, False),
        ("男人走到门口把门打开。" * 700, {"input_tokens": 4096}, False),
        ("आदमी दरवाज़ा खोलता है " * 1000, {"input_tokens": 4096}, False),
        ("Người đàn ông mở cửa " * 800, {"input_tokens": 4096}, False),
        (("-" * 60 + " " * 60 + "\n") * 600, {"input_tokens": 2048}, False),
    ],
    ids=lambda part: json.dumps(part)[:50],
)
def test_which_counts_show_a_cut(text, usage, cut):
    assert bool(cut_prompt(text, Reply(text="", date="", **usage), "hosted_vllm/a")) == cut


def test_ollama_is_asked_for_a_context_that_fits_and_never_shrinks(server, model, true):
    async def in_turn(panel, item):
        for count in (1, 2, 900, 3):
            verdict = await panel.ask(str(true), candidate=SENTENCE * count)
        return {"last": verdict.value}

    run = framejury.run(in_turn, candidates(1), models=[model("ollama")])
    assert [seen.body["options"]["num_ctx"] for seen in server.requests] == [8192, 8192, 16384, 16384]
    assert run.ok and "num_ctx" not in run.signature and server.requests[0].body["truncate"] is False
    assert framejury.run(true, [{"id": 1, "candidate": SENTENCE * 3}], models=[model("ollama")]).calls["sent"] == 0


def test_the_users_own_context_stays_and_a_slight_cut_shows(server, model, true):
    server.judge = lambda seen: Raw(YES, top={"prompt_eval_count": 3000})
    rows = [{"id": 1, "candidate": SENTENCE * 301}]
    run = framejury.run(true, rows, models=[model("ollama", params={"num_ctx": 3000})])
    assert server.requests[0].body["options"]["num_ctx"] == 3000
    assert list(run.scores.status) == ["too-long"] and "num_ctx" in " ".join(run.warnings)


def test_litellm_is_told_to_download_nothing_before_it_loads():
    script = """
import os, sys
def stop_at_litellm(event, arguments):
    if event == "import" and arguments[0] == "litellm":
        print(os.getenv("LITELLM_LOCAL_MODEL_COST_MAP"), os.getenv("LITELLM_MODE"), flush=True)
        os._exit(0)
sys.addaudithook(stop_at_litellm)
import framejury.models.hosted.calls
"""
    unset = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
    done = subprocess.run([sys.executable, "-c", script], env=unset, capture_output=True, text=True, check=True)
    assert done.stdout == "True PRODUCTION\n"
