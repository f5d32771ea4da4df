"""The signature's facts, and the line that is printed from them. Expected lines are those of earlier releases."""

import json
from pathlib import Path

import pytest

import framejury
from framejury.runs.migrations import read_manifest
from framejury.runs.stored import StoredRun

FIXTURES = Path(__file__).parents[1] / "fixtures"
MANIFESTS = sorted(FIXTURES.rglob("manifest.json"))


@pytest.mark.parametrize("file", MANIFESTS, ids=lambda file: file.parent.relative_to(FIXTURES).as_posix())
def test_an_old_folders_facts_print_its_stored_line(file):
    stored = json.loads(file.read_text("utf-8"))
    assert read_manifest(stored).facts.line() == stored["signature"]


@pytest.mark.parametrize(
    "more",
    [
        {"frames": "0-8x768px+native-audio", "sampler": "v2"},
        {"frames": "native-video"},
        {"dropped": "hosted_vllm/a(temperature)+local/x+y(logprobs,temperature)"},
    ],
)
def test_parts_that_no_fixture_has_are_read_whole(more):
    stored = json.loads((FIXTURES / "format-1/runs/support/manifest.json").read_text("utf-8"))
    stored["signature_parts"] |= more
    assert read_manifest(stored).facts.parts() == stored["signature_parts"]


def test_a_new_run_of_metrics_has_the_facts_that_its_line_would_be_migrated_to():
    rows = [{"id": n, "candidate": "a dog runs", "reference": text} for n, text in enumerate(["a dog", "two cats"])]
    run = framejury.score(rows, ["sacrebleu", "rouge-1", "cider-d"], stem=True, out="new")
    assert run.signature.startswith(
        "metrics:cider-d+rouge-1+sacrebleu|tok:13a+ptb+rouge|stem:porter|"
        "sacrebleu:nrefs=1,case=mixed,eff=no,tok=13a,smooth=exp,version=2."
    )
    stored = StoredRun("new")
    parts = dict(part.split(":") for part in run.signature.split("|"))
    old = stored.document("manifest.json") | {"format": 2, "facts": None, "signature_parts": parts}
    assert read_manifest(old).facts == stored.manifest.facts
