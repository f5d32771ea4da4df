"""Which judge and prompt `support` asks when no model is named."""

import json

import pytest

import framejury
from framejury.models.local import judge as ensemble
from framejury.prompts import registry
from support.commands import write_rows

pytest.importorskip("transformers")

ROWS = [{"id": "1", "claims": ["An animal runs.", "A cat sleeps."], "references": ["A dog runs on the beach."]}]


@pytest.fixture(autouse=True)
def _smaller_default(monkeypatch):
    monkeypatch.setitem(ensemble.NAMED, "claim-checker.v1", "google/flan-t5-small")


def prompt_of(**settings):
    return framejury.run("support", ROWS, **settings).signature.split("|prompts:")[1].partition("#")[0]


def test_only_the_unnamed_default_is_asked_the_short_way(judge):
    run = framejury.run("support", ROWS, out="run")
    asked = json.loads((run.path / "calls.jsonl").read_text().splitlines()[0])["request"]["messages"][0]["content"]
    assert asked[0]["text"].startswith("<text>\nA dog runs on the beach.")
    assert any("asked with support-short.v1" in warning for warning in run.warnings)
    assert framejury.replay("run").ok
    assert prompt_of(out="run", offline=True) == "support-short.v1"
    assert prompt_of(models=["local/google/flan-t5-small"]) == "support.v1"
    assert "|prompts:support.v1#" in judge("support", ROWS).signature


def test_its_prompt_renders_on_the_protocols_data(cli):
    rendered = cli("prompts", "render", "support-short", write_rows("rows.jsonl", ROWS), "--json")
    calls = json.loads(rendered.stdout)["calls"]
    asked = [{"evidence": "A dog runs on the beach.", "claim": claim} for claim in ROWS[0]["claims"]]
    assert [call["text"] for call in calls] == [registry.find("support-short").render(one).text for one in asked]


def test_a_folder_does_not_choose_the_default_judges_prompt():
    general = {"prompts": {"support": "support.v1"}, "out": "run"}
    made = framejury.run("support", ROWS, **general)
    with pytest.raises(framejury.InputError, match="differs in: prompts"):
        framejury.run("support", ROWS, out="run")
    assert framejury.run("support", ROWS, offline=True, **general).signature == made.signature
    assert "support-short.v1" in framejury.run("support", ROWS, out="run", overwrite=True).signature
