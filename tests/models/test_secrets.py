"""A key that the server repeats reaches no file and no output, and an ordinary word stays as it is."""

import json
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest

import framejury
from framejury import RunStopped
from framejury.models.hosted.transport import Transport
from framejury.schemas.call import Reply
from framejury.schemas.settings import Model
from support.batch_servers import BatchServer
from support.commands import candidates, write_prompt, write_rows
from support.forked import Forked
from support.loopback import Fail, Raw

KEYS = ["sk-proj-Ab3_x9-QzL0mN4pR7tUv", "QwErTyUiOpAsDfGhJkLzXcVbNm", "token-abc123", "labkeyzq", "zqxj", "k9/Zq+=w"]


@pytest.fixture
def server():
    server = BatchServer()
    yield server
    server.close()


def echo(key):
    """The key in each place of a reply that has room for it, and in errors."""
    pieces = ['{"reason": "Got ' + key[:2], *key[2:-1], key[-1] + '.", "answer": ', "4", "}"]
    rivals = lambda token: [{"token": one, "logprob": -1.0, "bytes": None} for one in (token, "2", key)]  # noqa: E731
    logprobs = [{"token": one, "logprob": -1.0, "bytes": None, "top_logprobs": rivals(one)} for one in pieces]
    message = {"role": "assistant", "content": "".join(pieces), "reasoning_content": f"I saw {key}"}
    answers = [
        Raw("", choice={"message": message, "logprobs": {"content": logprobs}}, top={"model": f"served-{key}"}),
        Raw("", choice={"message": {"role": "assistant", "content": None, "refusal": f"Not for {key}"}}),
        Fail(400, f"No: {key} or {quote(key, safe='')}"),
        Raw(json.dumps({"reason": f"a\n{key}", "answer": 3}).replace("/", "\\/"), finish=key),
    ]
    return lambda seen: answers[int(seen.tagged("text").split()[-1])]


def assert_nowhere(key, *output):
    for path in filter(Path.is_file, Path().rglob("*")):
        assert key.encode() not in path.read_bytes().replace(b"\\/", b"/"), path
    assert key not in str(output) and quote(key, safe="") not in str(output)


@pytest.mark.parametrize(("key", "batch"), [*((key, False) for key in KEYS), ("zqxj", True)])
def test_an_echoed_key_is_stored_nowhere(server, judge, cli, monkeypatch, caplog, capfd, key, batch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", key)
    server.judge = echo(key)
    run = judge(write_prompt("type: scale, min: 1, max: 5"), candidates(4), out="run", batch=batch, scoring="weighted")
    assert cli("cache", "export", "export.jsonl").exit_code == 0 and framejury.replay("run").ok
    assert_nowhere(key, run.to_dict(), run.votes.to_dict(), caplog.text, capfd.readouterr())
    assert run.scores.value[0] == pytest.approx(3) and run.votes.reason[0] == "Got [hidden]."  # 4 and 2, as likely
    replies = [json.loads(line)["reply"] for line in Path("run/calls.jsonl").read_text().splitlines()]
    (scored,) = [reply for reply in replies if "logprobs" in reply]
    assert "".join(token for token, _ in scored["logprobs"]) == scored["text"]


@pytest.mark.slow
def test_the_command_prints_no_key(server, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", key := "labkeyzq")
    server.judge, rows = echo(key), write_rows("rows.jsonl", candidates(4))
    prompt = write_prompt("type: scale, min: 1, max: 5")
    done = Forked("run", prompt, rows, "-m", "hosted_vllm/a", "--api-base", server.url, "-o", "run").wait()
    assert done.returncode == 1
    assert_nowhere(key, done.stdout, done.stderr)


def test_a_batch_jobs_state_holds_no_key_and_still_resumes(server, judge, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", key := "labkeyzq")

    def store(lines):
        server.files[name := f"file-{key}-{len(server.files)}"] = lines
        return name

    server.store, server.holding, prompt = store, True, write_prompt("type: bool")
    with pytest.raises(RunStopped, match="with the provider") as stop:
        judge(prompt, candidates(2), out="run", batch=True, no_wait=True)
    assert_nowhere(key, stop.value)
    server.jobs["batch_0"] |= {"status": "failed", "errors": {"data": [{"message": f"Not with {key}"}]}}
    with pytest.raises(RunStopped, match=r"Not with \[hidden\]") as stop:
        judge(prompt, candidates(2), out="run", batch=True)
    server.holding = False
    assert judge(prompt, candidates(2), out="run", batch=True).ok
    assert_nowhere(key, stop.value)


def cleaned(text, asked="", **model):
    secrets = Transport([Model(name="hosted_vllm/a", **{"api_base": "http://127.0.0.1"} | model)]).secrets
    return secrets.reply(Reply(text=text, date=""), asked).text


@pytest.mark.parametrize("address", ["u:zq7x@HOST/v1", "zq7x@HOST/v1", "HOST/v1?key=zq7x", "HOST/v1?a=b&api_key=zq7x"])
def test_a_key_in_the_address(address):
    assert (
        cleaned("u, b, v1: zq7x.", api_base=f"http://{address.replace('HOST', '127.0.0.1')}") == "u, b, v1: [hidden]."
    )


def test_a_key_in_a_path_a_login_or_a_variable_of_any_name(monkeypatch):
    monkeypatch.setenv("LAB", "zqxj")
    text = f"zqxj zq7x9k {b64encode(b'u:pw').decode()}"
    assert cleaned(text, api_base="http://u:pw@127.0.0.1/zq7x9k/v1", api_key_env="LAB") == "[hidden] [hidden] [hidden]"


@pytest.mark.parametrize("key", ["secret", "password", "EMPTY", "test", "true", "1", "x", "swordfish", "1234", "fis"])
def test_a_key_that_is_a_word_goes_only_where_it_is_called_a_key(monkeypatch, key):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", key)
    prose = '{"reason": "The key test: a secret password, an EMPTY box, x swordfish, 0.1234", "a": true, "answer": 1}'
    assert cleaned(prose, asked="Is there a swordfish?") == prose
    assert cleaned(f"Bearer {key}; your API key is '{key}'") == "Bearer [hidden]; your API key is '[hidden]'"


def test_other_variables_garble_nothing(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "giraffes")
    monkeypatch.setenv("MAX_TOKENS", "4096")
    assert cleaned("4096 giraffes") == "4096 giraffes"
