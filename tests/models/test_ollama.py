"""A real Ollama server, which cuts in silence a prompt that its context cannot hold."""

import json
import os
import shutil
import socket
import subprocess

import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

import framejury
from support.commands import read_rows, write_prompt

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("ollama"), reason="ollama is not on PATH")]
CONTEXT = 512  # the server's default, kept small for the sake of a CPU
SENTENCE = "The man walks to the door and opens it. "  # ten tokens


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """The address of a server that holds the model `smol`."""
    weights = pytest.importorskip("huggingface_hub").snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["config.json", "*token*.json", "model.safetensors"]
    )
    folder = tmp_path_factory.mktemp("ollama")
    shutil.copytree(weights, folder / "weights")  # Ollama does not follow links out of the folder
    (folder / "Modelfile").write_text("FROM ./weights\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    with subprocess.Popen(["ollama", "serve"], env=env) as server:
        try:
            patiently = Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.2), reraise=True)
            patiently(socket.create_connection, ("127.0.0.1", port)).close()
            subprocess.run(["ollama", "create", "smol"], env=env, cwd=folder, check=True, capture_output=True)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def judge_on(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_BASE", ollama)  # where litellm asks about the model

    def run(name, sentences=70, path="", **params):
        rows = [{"id": 1, "candidate": SENTENCE * sentences}]
        models = [{"name": name, "api_base": ollama + path, "params": params}]
        prompt = write_prompt("type: bool, reason: false")
        return framejury.run(prompt, rows, models=models, max_tokens=30, timeout=300, out="run")

    return run


@pytest.mark.parametrize("name", ["ollama_chat/smol", "ollama/smol"])
def test_a_prompt_beyond_the_default_context_is_judged_whole(judge_on, name):
    run = judge_on(name)
    assert list(run.scores.status) == ["ok"], json.dumps(run.warnings)
    assert read_rows("run/calls.jsonl")[0]["reply"]["input_tokens"] >= 700 > CONTEXT


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("ollama_chat/smol", {"num_ctx": CONTEXT}),
        ("ollama_chat/smol", {"sentences": 830}),  # the model itself holds 8,192 tokens
    ],
)
def test_a_prompt_that_cannot_fit_is_refused(judge_on, name, given):
    run = judge_on(name, **given)
    assert list(run.scores.status) == ["too-long"] and "num_ctx" in " ".join(run.warnings)


def test_a_route_that_cannot_ask_for_a_context_stops(judge_on):
    with pytest.raises(framejury.RunStopped, match="ollama_chat/NAME"):
        judge_on("hosted_vllm/smol", sentences=1, path="/v1")
