"""`framejury run` as a user meets it."""

import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import get_args

import click
import pytest

from framejury.cli import cli as root
from framejury.judges.catalog import PROTOCOLS
from framejury.metrics.catalog import FAMILIES
from framejury.pipelines.catalog import PIPELINES
from framejury.schemas.settings import Format
from support.commands import read_rows, write_prompt, write_rows
from support.loopback import Fail, Raw

ROW = {"id": "a", "candidate": "A cat.", "references": ["A cat."]}


@pytest.fixture
def run(cli, server):
    return lambda *words: cli("run", *words, "-m", "hosted_vllm/a", "--api-base", server.url, "-o", "run")


def test_the_table_the_json_and_the_folder_agree(run):
    write_rows("ours.jsonl", [ROW, ROW | {"id": "b"}])
    write_rows("other.jsonl", [ROW, ROW | {"id": "b", "candidate": "A dog."}])
    table = run("support", "ours.jsonl", "base=other.jsonl")
    assert table.exit_code == 0 and "Calls: 2 sent, 0 cached, 0 failed. Cost: unknown." in table.stdout
    # Wilson's lower end for 2 of 2 is 2 / (2 + 1.96 ** 2).
    assert table.stdout.splitlines()[1].split() == ["support", "ours", "1.000", "[0.342,", "1.000]", "2/2"]
    document = json.loads(run("support", "ours.jsonl", "base=other.jsonl", "--json", "--overwrite").stdout)
    assert document == json.loads(Path("run/summary.json").read_text()) and document["signature"] in table.stdout
    assert [row["system"] for row in document["results"]] == ["ours", "base"] * 2
    files = {"manifest.json", "prompts", "items.jsonl", "calls.jsonl", "votes.jsonl", "scores.jsonl", "summary.json"}
    assert {path.name for path in Path("run").iterdir()} == files | {"questions.jsonl", "inputs.jsonl"}
    assert {vote["call"] for vote in read_rows("run/votes.jsonl")} == {c["key"] for c in read_rows("run/calls.jsonl")}


def test_the_signature_leaves_out_the_candidates_and_holds_the_rest(judge):
    same = judge("support", [ROW]).signature
    assert judge("support", {"x": [ROW | {"candidate": "A dog."}]}, concurrency=2, early_stop=True).signature == same
    changes = [
        {"models": "b"},
        {"samples": 2},
        {"temperature": 1},
        {"seed": 1},
        {"data": [ROW | {"references": ["No."]}]},
    ]
    assert len({same} | {judge("support", **{"data": [ROW]} | change).signature for change in changes}) == 6


@pytest.mark.parametrize(
    ("protocol", "rows", "options", "words"),
    [
        ("support", [{"id": 1, "summary": "x", "reference": "y"}], [], "--column candidate=COLUMN"),
        ("support", [ROW, {"id": "b", "candidate": "x"}], [], "rows.jsonl, line 2: 'support' needs 'references'"),
        ("support", [ROW | {"references": [" "]}], [], "empty here"),
        ("support", [ROW, ROW], [], "line 2: id 'a' of system 'rows' is also at rows.jsonl, line 1"),
        ("support", [ROW | {"candidate": ["a", "b"]}], [], "Give one piece of text"),
        ("support", [], [], "has no rows"),
        ("support", [ROW], ["--column", "canddate=x"], "Did you mean 'candidate'"),
        ("support", [ROW], ["--column", "candidate=sumary"], "no such column"),
        ("support", [ROW], ["--sample", "3"], "No such option"),
        ("support", [ROW], ["--samples", "0"], "'samples'"),
        ("support", [ROW], ["--prompt", "likert=likert.v1"], "no step 'likert'"),
        ("support", [ROW], ["-m", "anthropic/x"], "--api-base is for the models of one provider"),
        ("support", [ROW], ["-m", "hosted_vllm/a"], "on the panel twice"),
        ("support", [ROW], ["--scoring", "weighted"], "is for scales"),
        ("suport", [ROW], [], "Did you mean 'support'"),
        ("gone.v1.jinja", [ROW], [], "gone.v1.jinja: No such file"),
        ("likert", [ROW], [], "needs 'frames' or 'video' or 'transcript'"),
        ("likert", [ROW | {"transcript": "Hi."}, ROW | {"id": 2, "video": "gone.mp4"}], [], "line 2: gone.mp4"),
        ("alignment", [ROW | {"video": "rows.jsonl"}], [], "not a readable video"),
        ("alignment", [ROW | {"frames": ["rows.jsonl"]}], [], "not a readable image"),
        ("progression", [{"id": 1, "action": "x", "captions": ["a", "b"], "progress": [1, 0]}], [], "2 labels for 2"),
    ],
)
def test_bad_input_exits_2_before_any_call(run, server, protocol, rows, options, words):
    done = run(protocol, write_rows("rows.jsonl", rows), *options)
    assert done.exit_code == 2 and words in done.stderr and done.stdout == ""
    assert not server.requests and not Path("run").exists()


@pytest.mark.parametrize(("reply", "status"), [(Raw("Hmm."), 1), (Fail(401), 3)])
def test_exit_status(run, server, reply, status):
    server.judge = lambda seen: reply
    assert run("support", write_rows("rows.jsonl", [ROW])).exit_code == status


def test_a_toml_file_holds_the_settings_and_options_override_it(cli, server):
    write_rows("paper/preds.jsonl", [{"id": 7, "summary": "A cat."}, {"id": 8, "summary": "A dog."}])
    write_rows("paper/truth.jsonl", [{"id": "7", "summary": "Cats."}, {"id": "8", "summary": "Dogs."}])
    Path("paper/run.toml").write_text(f"""
        protocol = "support"
        references = "truth.jsonl"
        out = "runs/main"
        data = {{ ours = "preds.jsonl" }}
        columns = {{ candidate = "summary", references = "summary" }}
        limit = 2

        [[models]]
        name = "hosted_vllm/a"
        api_base = "{server.url}"
        params = {{ top_p = 0.5 }}
    """)
    assert cli("run", "paper/run.toml", "--limit", 1).exit_code == 0
    [seen] = server.requests
    assert (seen.tagged("text"), seen.tagged("claim"), seen.body["top_p"]) == ("Cats.", "A cat.", 0.5)
    assert read_rows("paper/runs/main/scores.jsonl")[0]["system"] == "ours"
    Path("paper/run.toml").write_text('protocol = "support"\nmax_cots = 4')
    assert "paper/run.toml: unknown key 'max_cots'. Did you mean 'max_cost'?" in cli("run", "paper/run.toml").stderr


def test_misleading_settings_are_warned_about(judge):
    assert "temperature 0" in judge("support", [ROW], samples=2).warnings[0]
    uneven = judge("support", {"x": [ROW, ROW | {"id": "b"}], "y": [ROW]}, missing="skip")
    assert "System 'y' has no row for 1 of 2 ids" in uneven.warnings[0]


@pytest.mark.slow
def test_judging_through_a_real_transformers_serve(cli):
    pytest.importorskip("transformers")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with (
        Path("serve.log").open("w") as log,
        subprocess.Popen([*serve, "--dtype", "float32"], stdout=log, stderr=log) as process,
    ):
        try:
            while True:
                assert process.poll() is None, Path("serve.log").read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            prompt = write_prompt("type: bool", "{{ candidate }} Answer yes or no.")
            rows = write_rows("rows.jsonl", [{"id": 1, "candidate": "Is Paris the capital of France?"}])
            model = "hosted_vllm/HuggingFaceTB/SmolLM2-135M-Instruct"
            done = cli("run", prompt, rows, "-m", model, "--api-base", f"http://127.0.0.1:{port}/v1", "-o", "run")
        finally:
            process.kill()
    assert done.exit_code == 0, done.stderr
    [vote] = read_rows("run/votes.jsonl")
    assert vote["value"] is True and "yes" in read_rows("run/calls.jsonl")[-1]["reply"]["text"].lower()


def test_the_help_explains_every_option_and_lists_every_name():
    commands = [*root.commands.values(), *root.commands["prompts"].commands.values()]
    options = [one for command in commands for one in command.params if isinstance(one, click.Option)]
    assert [one.name for one in options if not (one.help or "")[:1].strip("[")] == []
    [formats] = {one.help for one in options if one.name == "format"}
    texts = [formats, *(root.commands[name].help for name in ("run", "generate", "score"))]
    metrics = [name for family in FAMILIES for name in family.names]
    for text, names in zip(texts, [get_args(Format), PROTOCOLS, PIPELINES, metrics], strict=True):
        assert set(names) <= set(re.findall(r"[\w-]+", text))
