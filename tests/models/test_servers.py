"""Whose replies a server's model gets, whose key a server gets, and that a run folder names nobody."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from PIL import Image

import framejury
from framejury import InputError, RunStopped
from framejury.cache.store import Cache
from framejury.engine.loop import blocking
from framejury.models import servers
from framejury.models.cluster import Agent
from framejury.runs.anonymous import write_archive
from framejury.runs.stored import StoredRun, checksum
from framejury.schemas.call import Call
from framejury.schemas.privacy import public_model, public_served
from framejury.schemas.settings import Model
from support.batch_servers import AnthropicBatchServer, AzureBatchServer, BatchServer, GeminiBatchServer
from support.commands import candidates, figures, read_rows, write_prompt, write_rows
from support.loopback import Fail, Raw


def batch_server(answer):
    server = BatchServer()
    server.judge = lambda seen: answer
    yield server
    server.close()


@pytest.fixture
def yes():
    yield from batch_server(True)


@pytest.fixture
def no():
    yield from batch_server(False)


def judged(server=None, model="hosted_vllm/a", **settings):
    settings |= {"api_base": server.url} if server else {}
    return framejury.run(write_prompt("type: bool"), candidates(2), models=[model], **settings)


def value(run):
    (only,) = figures(run).values()
    return only


@pytest.mark.parametrize("batch", [False, True])
def test_two_servers_with_one_model_name_share_no_reply(yes, no, batch):
    runs = [judged(server, batch=batch) for server in (yes, no, yes, no)]
    assert [(value(run), run.to_dict()["calls"]["sent"]) for run in runs] == [(1, 2), (0, 2), (1, 0), (0, 0)]


@pytest.mark.parametrize(
    ("model", "variable"), [("openai/a", "OPENAI_BASE_URL"), ("hosted_vllm/a", "HOSTED_VLLM_API_BASE")]
)
def test_an_address_in_a_variable_counts_too(yes, no, monkeypatch, model, variable):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-this-variable")
    for server, expected in ((yes, 1), (no, 0)):
        monkeypatch.setenv(variable, server.url)
        assert value(judged(model=model)) == expected
    assert value(judged(model=model, api_base=f"{yes.url}/")) == 1 and len(yes.requests) == 2


def test_a_worker_calls_no_server_that_the_driver_does_not_know_of(no, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", no.url)  # the worker's alone
    outgoing = SimpleNamespace(question=SimpleNamespace(frames=()))
    assert "a variable there names a server" in str(blocking(Agent([Model(name="openai/a")], 0).send(outgoing)))


def test_with_a_label_any_address_will_do(yes, no):
    assert [value(judged(server, label="step-500", out="run")) for server in (yes, no)] == [1, 1]
    assert no.requests == [] and value(judged(no, label="step-900")) == 0


def test_a_finished_folder_refuses_another_server_before_any_call(yes, no):
    judged(yes, out="run")
    with pytest.raises(InputError, match="from another server"):
        judged(no, out="run")
    assert no.requests == [] and value(judged(no, out="run", overwrite=True)) == 0


def test_a_new_cache_does_not_give_a_folders_replies_to_another_server(yes, no):
    judged(yes, out="run")
    assert value(judged(out="run", offline=True, cache="first")) == 1
    with pytest.raises(InputError, match="from another server"):
        judged(no, out="run", cache="second")
    assert value(judged(no, out="run", cache="second", overwrite=True)) == 0
    assert value(judged(yes, cache="second")) == 1 and len(yes.requests) == 2


def test_offline_needs_no_address_unless_there_are_two(yes, no):
    judged(yes)
    assert value(judged(offline=True)) == 1
    with pytest.raises(RunStopped, match="one from another server"):
        judged(no, offline=True)
    judged(no)
    with pytest.raises(InputError, match=r"several servers.*--api-base"):
        judged(offline=True)
    assert value(judged(no, offline=True)) == 0


def test_a_reply_of_unknown_origin_goes_to_the_first_address_that_asks(yes, no, cli):
    judged(yes, out="run")
    cli("cache", "import", "run", "--cache", "fresh")
    assert value(judged(offline=True, cache="fresh")) == 1
    assert judged(no, dry_run=True, cache="fresh").to_dict()["calls"]["cached"] == 2  # it only looks
    assert [value(judged(server, cache="fresh")) for server in (yes, no)] == [1, 0] and len(yes.requests) == 2


def test_an_export_keeps_servers_apart_and_names_none(yes, no, cli):
    judged(yes), judged(no)
    cli("cache", "export", "all.jsonl")
    assert json.loads(cli("cache", "import", "all.jsonl", "--cache", "other", "--json").stdout)["added"] == 4
    assert [value(judged(server, cache="other", offline=True)) for server in (no, yes)] == [0, 1]
    assert "127.0.0.1" not in Path("all.jsonl").read_text()


@pytest.mark.parametrize("cache", ["test-cache", "a-readers"])
def test_rejudge_asks_the_server_that_it_is_given(yes, no, cache):
    run = judged(yes, out="run")
    assert value(framejury.rejudge(run, models=["hosted_vllm/a"], api_base=no.url, cache=cache)) == 0


@pytest.mark.parametrize("cache", ["test-cache", "a-readers"])
def test_rejudge_with_another_label_reuses_no_reply(yes, no, cache):
    run, mine = judged(yes, label="step-500", out="run"), {"mine": [{"id": "0", "candidate": "mine"}]}
    assert set(
        framejury.rejudge(run, mine, api_base=no.url, label="step-900", cache=cache, missing="skip").scores.value
    ) == {0}


def test_spelling_out_the_providers_address_costs_a_reader_no_reply(yes, monkeypatch):
    run = judged(yes, "openai/gpt-4o", out="run")
    manifest = json.loads(Path("run/manifest.json").read_text())
    manifest["settings"]["own_servers"] = []  # as if OpenAI had answered
    Path("run/manifest.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.openai.com/v1")
    mine = {"mine": [{"id": "0", "candidate": "mine"}]}
    assert (
        framejury.rejudge(run, mine, missing="skip", dry_run=True, cache="a-readers").to_dict()["calls"]["cached"] == 2
    )


def test_rejudge_with_one_more_system_does_not_mix_two_servers(yes, no):
    run, mine = judged(yes, out="run"), {"mine": [{"id": "0", "candidate": "mine"}]}
    assert (
        framejury.rejudge(run, mine, missing="skip", api_base=yes.url, cache="a-readers").to_dict()["calls"]["sent"]
        == 1
    )
    assert set(framejury.rejudge(run, mine, missing="skip", api_base=no.url).scores.value) == {0}


ROUTES = [
    "openai/a", "gpt-4o", "anthropic/claude-sonnet-4-6", "gemini/gemini-3.5-flash", "azure/a", "azure/command-r",
    "azure_ai/a", "deepseek/a", "groq/a", "mistral/a", "openrouter/a/b", "together_ai/a", "xai/a", "deepinfra/a",
    "custom_openai/a", "hosted_vllm/a", "lm_studio/a", "litellm_proxy/a",
]  # fmt: skip
VARIABLES = [
    "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_API_KEY",
    "AZURE_AI_API_KEY", "DEEPSEEK_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "OPENROUTER_API_KEY", "XAI_API_KEY",
    "TOGETHERAI_API_KEY", "DEEPINFRA_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN", "OPENAI_ORGANIZATION",
    "OPENAI_ORG_ID", "OPENAI_PROJECT_ID",
]  # fmt: skip


@pytest.fixture
def keys(monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, f"private-{name}")
    for name in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_CUSTOM_HEADERS", "X-Team: private-team")


def sent(server):
    assert server.requests
    return set(re.findall(r"private-\w+", str([seen.headers for seen in server.requests])))


@pytest.mark.parametrize("model", ROUTES)
def test_a_server_gets_only_the_key_that_is_named_for_it(server, keys, monkeypatch, model):
    assert value(judged(server, model, schema="off")) == 1 and sent(server) == set()
    monkeypatch.setenv("LAB", "private-lab")
    judged(server, model, api_key_env="LAB", cache="another", schema="off")
    assert sent(server) == {"private-lab"}


@pytest.mark.parametrize(
    ("kind", "model", "path"),
    [
        (BatchServer, "openai/a", "/v1"),
        (BatchServer, "hosted_vllm/a", "/v1"),
        (AzureBatchServer, "azure/a", ""),
        (AnthropicBatchServer, "anthropic/claude-sonnet-4-6", ""),
        (GeminiBatchServer, "gemini/gemini-3.5-flash", "/v1beta"),
    ],
)
def test_no_call_about_a_batch_gives_a_key_away(keys, monkeypatch, kind, model, path):
    headers, handle = [], web.Application._handle

    async def listening(application, request):
        headers.append((request.path, *request.headers.items()))
        return await handle(application, request)

    monkeypatch.setattr(web.Application, "_handle", listening)
    with closing(kind()) as server:
        assert value(judged(model=model, api_base=server.origin + path, batch=True)) == 1
    assert len(headers) >= 3 and [one for one in headers if "private-" in str(one)] == []


def test_a_providers_variable_gets_its_key_and_no_other_providers(server, keys, monkeypatch):
    monkeypatch.setenv("DEEPINFRA_API_BASE", server.url)
    monkeypatch.delenv("DEEPINFRA_API_KEY")  # litellm would fall back on OpenAI's
    judged(model="deepinfra/a")
    assert sent(server) == set()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    judged(model="openai/a")
    assert {"private-OPENAI_API_KEY", "private-OPENAI_ORGANIZATION"} <= sent(server)


@pytest.mark.parametrize("model", ["vertex_ai/gemini-3.5-flash", "bedrock/a"])
def test_a_route_that_cannot_withhold_its_credentials_is_refused(server, model):
    with pytest.raises(InputError, match="your account's credentials"):
        judged(server, model)


@pytest.mark.parametrize(
    ("address", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://api.openai.com@lab.example/v1", None),
    ],
)
def test_only_the_providers_own_host_counts_as_the_provider(address, variable):
    assert servers.key_variable(Model(name="openai/a", api_base=address)) == variable


def test_a_dry_run_lists_each_host_with_its_variable(cli):
    Path("run.toml").write_text(
        f'protocol = "{write_prompt("type: bool")}"\ndata = "{write_rows("rows.jsonl", candidates(1))}"\n'
        'models = ["openai/gpt-4o", {name = "openai/a", api_base = "http://u:pw@127.0.0.1:9/v1"}]'
    )
    shown = cli("run", "run.toml", "--dry-run").output
    assert "openai/a goes to 127.0.0.1:9, with no key." in shown
    assert "openai/gpt-4o goes to api.openai.com, with the key in OPENAI_API_KEY, which is not set." in shown


@pytest.mark.parametrize(
    "model",
    [
        *({"params": {name: "x"}} for name in ("model_list", "base_url", "custom_llm_provider", "success_callback")),
        *({"params": {"extra_body": {name: "x"}}} for name in ("model", "api_base", "fallbacks", "user_config")),
        {"name": "huggingface/https://lab.example"},
    ],
)
def test_nothing_but_an_address_chooses_a_server(model):
    with pytest.raises(InputError, match=r"cannot go in 'params'|cannot hold an address"):
        Model.parse({"name": "hosted_vllm/a"} | model)


def test_extra_body_must_be_a_table():
    with pytest.raises(InputError, match="must be a table"):
        Model.parse({"name": "hosted_vllm/a", "params": {"extra_body": "top_a=1"}})


def test_params_can_ask_for_a_region(server):
    judged(server, {"name": "anthropic/claude-opus-4-6", "params": {"inference_geo": "us"}})
    assert [seen.body["inference_geo"] for seen in server.requests] == ["us", "us"]


def leaks(folder):
    files = {path.name: path.read_text() for path in Path(folder).rglob("*") if path.is_file()}
    found = {name: re.findall(r"alice|home/|127\.0|gpu-node|api_base|LAB", text) for name, text in files.items()}
    return {name: words for name, words in found.items() if words}


def test_a_run_folder_names_no_server_user_or_home(server, monkeypatch):
    monkeypatch.setenv("LAB", "a-key-1234")
    (lab := Path("home/alice/lab").resolve()).mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(lab / "f.png")
    rows = [{"id": n, "frames": "f.png", "candidate": text, "group": n * "g"} for n, text in enumerate(["ok", "fails"])]
    reply = Raw('{"reason": "So.", "answer": true}', top={"model": "/home/alice/checkpoint-9"})
    server.judge = lambda seen: Fail(400, "alice may not use gpu-node7") if "fails" in seen.text else reply
    prompt = write_prompt("type: bool", inputs="candidate: text, frames: images")
    settings = {"models": ["hosted_vllm//home/alice/tuned"], "api_base": server.url, "api_key_env": "LAB"}
    run = framejury.run(prompt, write_rows(lab / "rows.jsonl", rows), out="run", **settings)
    assert leaks("run") == {} and "gpu-node7" in str(run.warnings) and framejury.replay("run").ok
    assert server.requests[0].model == "/home/alice/tuned"
    assert "checkpoint-9" in str(StoredRun("run").manifest.served["hosted_vllm/.../tuned"])
    other = write_prompt("type: bool", "So? {{ candidate }}", "candidate: text, frames: images", "r.v1")
    # The author's own cache knows the model's path and the image's.
    framejury.rejudge("run", prompts={"q": other}, api_base=server.url, out="again")
    assert server.requests[-1].model == "/home/alice/tuned" and leaks("again") == {}
    shutil.rmtree("test-cache")
    with pytest.raises(InputError, match="--media-root"):
        framejury.rejudge("run", **settings)


def test_a_batch_jobs_errors_stay_out_of_the_folder(yes):
    yes.judge = lambda seen: Fail(400, "alice may not use gpu-node7") if "text 0" in seen.text else Raw("?")

    def hold_the_second(seen):
        yes.holding = True
        return judge(seen)

    judge, yes.judge = yes.judge, hold_the_second
    with pytest.raises(RunStopped, match="with the provider"):
        for _ in range(2):
            judged(yes, batch=True, no_wait=True, out="run")
    assert any(json.loads(path.read_text())["faults"] for path in Path("run/batches").glob("*.job.json"))
    assert leaks("run") == {}


def test_an_older_folder_with_a_served_path_resumes_and_is_archived_without_it(server, monkeypatch):
    server.judge = lambda seen: Raw('{"reason": "So.", "answer": true}', top={"model": "/home/alice/tuned"})
    with monkeypatch.context() as earlier:
        earlier.setattr("framejury.engine.runner.public_call", lambda call: call)
        earlier.setattr("framejury.cache.kept.code_fingerprint", lambda: "other code")
        judged(server, out="run")
    assert "calls.jsonl" in leaks("run")
    write_archive(Path("runs.zip"), {"run": StoredRun("run")}, {})
    shutil.unpack_archive("runs.zip", "unpacked")
    assert leaks("unpacked") == {} and framejury.replay("runs.zip").ok
    assert judged(server, out="run").to_dict()["calls"]["sent"] == 0 and leaks("run") == {}


def test_two_checkpoints_with_one_last_name_share_no_reply(server):
    server.judge = lambda seen: "good" in seen.model
    assert value(judged(server, "hosted_vllm//runs/good/final")) == 1
    with pytest.raises(RunStopped, match="no cached reply"):
        judged(model="hosted_vllm//runs/bad/final", offline=True)
    assert value(judged(server, "hosted_vllm//runs/bad/final")) == 0


def test_a_reply_that_was_cached_under_a_whole_path_is_still_found(yes):
    judged(yes, out="plain")
    with Cache() as cache:
        for line in Path("plain/calls.jsonl").read_text().splitlines():
            asked = json.loads(line)["request"] | {"model": "hosted_vllm//home/alice/tuned"}
            cache.add(Call.make(asked, Call.load(line).reply))
    assert value(judged(yes, "hosted_vllm//home/alice/tuned", out="run")) == 1 and len(yes.requests) == 2
    assert leaks("run") == {} and framejury.replay("run").ok and len(read_rows("run/calls.jsonl")) == 2


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("local//home/alice/tuned/", "local/.../tuned"),
        ("local/~/tuned+google/flan-t5-base:2", "local/.../tuned+google/flan-t5-base:2"),
        ("local/../alice/tuned", "local/.../tuned"),
        (r"local/C:\Users\alice\tuned", "local/.../tuned"),
        ("local/google/flan-t5-base", None),
        ("fireworks_ai/accounts/fireworks/models/a", None),
        ("gpt-4o", None),
    ],
)
def test_a_models_name_keeps_the_last_part_of_a_path(name, public):
    assert public_model(name) == public_model(public_model(name)) == (public or name)
    assert public_served(f"{name}@1234", public_model(name)) == f"{public or name}@1234" or "local" not in name
