"""Odd replies and refused schemas, live and in batches: no paid reply is thrown away, and no broken one is kept."""

import pytest

from support.batch_servers import BatchServer
from support.commands import candidates, figures, read_rows, write_prompt
from support.loopback import Fail, Raw

pytestmark = [pytest.mark.usefixtures("no_waits"), pytest.mark.parametrize("batch", [False, True])]
YES = '{"reason": "It is.", "answer": true}'


@pytest.fixture
def server():
    server = BatchServer()
    yield server
    server.close()


@pytest.mark.parametrize(
    "words",
    [
        "The compiled grammar is too large, which would cause performance issues.",
        "The specified schema produces a constraint that has too many states for serving.",
        "Schema is too complex for compilation.",
    ],
)
def test_a_schema_that_is_too_large_is_put_in_words(server, judge, words, batch):
    server.judge = lambda seen: Fail(400, words) if seen.schema else True
    assert figures(judge(write_prompt("type: bool"), candidates(12), batch=batch)) == {"q": 1}


@pytest.mark.parametrize("finish", ["insufficient_system_resource", "abort", "error", "ERROR", "network_error"])
def test_a_generation_that_broke_off_is_asked_again_and_not_kept(server, judge, finish, batch):
    script = [Raw('{"reason": "It', finish), True]
    server.judge = lambda seen: script.pop(0)
    assert judge(write_prompt("type: bool"), candidates(1), batch=batch, out="run").ok
    assert [call["request"]["attempt"] for call in read_rows("run/calls.jsonl")] == [0]


@pytest.mark.parametrize("thought", ["Perhaps false.", [{"type": "text", "text": "Perhaps false."}]])
@pytest.mark.parametrize("name", ["hosted_vllm/a", "openai/a"])
def test_content_that_is_a_list_of_parts_is_read(server, judge, name, thought, batch, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-test")
    parts = [
        {"type": "thinking", "thinking": thought},
        *({"type": "text", "text": half} for half in (YES[:9], YES[9:])),
    ]
    server.judge = lambda seen: Raw(None, choice={"message": {"role": "assistant", "content": parts}})
    assert figures(judge(write_prompt("type: bool"), candidates(1), [name], batch=batch, out="run")) == {"q": 1}
    [call] = read_rows("run/calls.jsonl")
    assert (call["reply"]["text"], call["reply"]["reasoning"]) == (YES, "Perhaps false.")
