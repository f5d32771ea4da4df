"""Earlier formats are read from frozen data, and a folder that cannot be read is never changed."""

import json
import shutil
from pathlib import Path

import pytest

from fixtures.make_format_1 import FORMAT_1
from framejury.judges import catalog
from framejury.runs.stored import StoredRun

OTHER_PARTS = {"protocol": "other.v1", "frames": "none", "truth": "0", "ci": "group-bootstrap-1000,seed=0"}


def test_format_1_opens_without_todays_protocols(monkeypatch):
    monkeypatch.setattr(catalog, "PROTOCOLS", {})
    manifest = StoredRun(FORMAT_1 / "runs" / "prisma").manifest
    assert (manifest.declared.layout, manifest.declared.candidate) == ("claims", ("candidate",))
    assert [metric.name for metric in manifest.metrics if metric.coverage] == ["fact-coverage"]


def test_a_probe_of_format_1_is_known_as_one():
    assert [StoredRun(FORMAT_1 / "runs" / name).manifest.kind for name in ("probe", "support")] == ["probe", "run"]


RUN = "run support plain.jsonl -m hosted_vllm/a --api-base URL -o old"


@pytest.mark.parametrize(
    "command",
    [
        RUN,
        f"{RUN} --overwrite",
        "score plain.jsonl --metric bleu-1 -o old --overwrite",
        "replay old",
        "compare old",
        "report old -o page.html",
        "rejudge old -m hosted_vllm/b --api-base URL -o new",
    ],
)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 99}, "has format 99, from a newer framejury"),
        ({"format": 2, "methods": {"rows": 99}}, "methods of a newer framejury"),
        ({"metrics": "none"}, "cannot be read as format 1"),
        ({"signature_parts": {"protocol": "support.v1"}}, "its signature cannot be read"),
        ({"protocol": "other", "signature_parts": OTHER_PARTS}, "format 1 had no protocol 'other.v1'"),
    ],
)
def test_a_folder_that_cannot_be_read_gets_one_message_and_is_not_changed(cli, server, command, change, words):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path("old").rglob("*")}

    shutil.copy(FORMAT_1 / "inputs" / "plain.jsonl", ".")
    manifest = shutil.copytree(FORMAT_1 / "runs" / "support", Path("old")) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    before = contents()
    done = cli(*command.replace("URL", server.url).split())
    assert (done.exit_code, server.requests, contents()) == (2, [], before)
    assert " ".join(done.output.split()).count(words) == 1
