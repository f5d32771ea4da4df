"""A probability that is not a number is a counted failure."""

import json
import math

import pytest

import framejury
from support.commands import read_rows
from support.loopback import Raw

PROMPT = "---\ninputs: {candidate: text}\nanswer: {type: scale, min: 1, max: 5}\n---\nRate this: {{ candidate }}\n"
ROWS = [{"id": 1, "candidate": "A man sits."}]


@pytest.fixture
def prompt(tmp_path):
    (path := tmp_path / "quality.v1.jinja").write_text(PROMPT)
    return str(path)


@pytest.mark.parametrize(("own", "rival"), [(-0.1, math.nan), (-0.1, math.inf), (math.nan, -1), (-math.inf, -1)])
def test_from_a_provider(server, prompt, own, rival):
    entry = {"token": "4", "logprob": own, "top_logprobs": [{"token": "5", "logprob": rival}]}
    server.judge = lambda seen: Raw("4", choice={"logprobs": {"content": [entry]}})
    run = framejury.run(prompt, ROWS, models="hosted_vllm/a", api_base=server.url, scoring="weighted", out="run")
    assert list(run.scores.status) == ["no-probabilities"] and len(server.requests) == 1
    assert '"text": "4"' in json.dumps(read_rows("run/calls.jsonl")) and framejury.replay(run).ok


@pytest.mark.slow
def test_from_a_local_model(prompt, tmp_path):
    transformers = pytest.importorskip("transformers")
    name, folder = "google/flan-t5-small", tmp_path / "broken"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    model.decoder.final_layer_norm.weight.data[0] = math.nan
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    judged = framejury.run(prompt, ROWS, models=f"local/{folder}", out="judged")
    written = framejury.generate("direct-summary", [{"id": 1, "transcript": "Hi."}], models=f"local/{folder}", out="w")
    for run in (judged, written):
        assert list(run.scores.status) == ["error"] and any("not numbers" in one for one in run.warnings)
