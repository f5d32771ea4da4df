"""Whatever a report prints, replay must name an edit to it, even if the hashes were made again to hide the edit."""

import hashlib
import json
import shutil
from contextlib import chdir, closing
from pathlib import Path

import pytest

import framejury
from fixtures.make_format_1 import COMMANDS, FORMAT_1, answer
from framejury.runs.stored import checksum
from framejury.schemas.signature import Signature
from support.commands import read_rows, write_rows
from support.loopback import Server

GONE = object()


@framejury.protocol(
    candidate={"story": "text"},
    truth={"events": "texts", "hint": "text"},
    optional=["hint"],
    metrics=[framejury.Metric("told", pooling="pooled")],
    description="the events told",
)
async def told(panel, item):
    asked = [await panel.ask("support", event, evidence=item.story, claim=event) for event in item.events]
    return {"told": framejury.share(asked)}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """New runs of each kind. Those of format 1 are among the fixtures."""
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(FORMAT_1 / "inputs", home, dirs_exist_ok=True)
    stories = [{"id": n, "story": f"A dog runs. It is day {n}.", "events": ["A dog runs.", "Rain."]} for n in (1, 2)]
    with chdir(home), closing(Server()) as server:
        server.judge = answer
        model = {"name": "hosted_vllm/a", "input_price": 1, "output_price": 2}
        settings = {"models": [model], "api_base": server.url, "cache": "cache"}
        framejury.run("support", "plain.jsonl", out="support", **settings)
        framejury.run("support", "texts.jsonl", pack=25, missing="skip", out="packed", **settings)
        framejury.run("caption-matching", "captions.jsonl", limit=1, out="caption-matching", **settings)
        framejury.run(told, stories, out="function", **settings)
        framejury.probe("support", "plain.jsonl", out="probe", **settings)
        framejury.curate("rivals.jsonl", out="curate", **settings)
        framejury.score("texts.jsonl", "bleu-4,cider-d,rouge-l", stem=True, missing="skip", out="score", cache="cache")
    return home


def put(file, *path, to):
    """An edit that sets one value of a JSON file. In JSON Lines, the path starts with the line."""

    def edit(run):
        lines = file.endswith(".jsonl")
        inner = whole = read_rows(run / file) if lines else json.loads((run / file).read_text("utf-8"))
        for step in path[:-1]:
            inner = inner[step]
        if to is GONE:
            del inner[path[-1]]
        else:
            inner[path[-1]] = to(inner[path[-1]]) if callable(to) else to
        write_rows(run / file, whole) if lines else (run / file).write_text(json.dumps(whole))

    return edit


def manifest(*path, to):
    return put("manifest.json", *path, to=to)


def summary(*path, to):
    return put("summary.json", *path, to=to)


def fact(*path, to):
    """The signature, edited alike in all three places."""

    def edit(run):
        manifest("facts", *path, to=to)(run)
        facts = Signature(**json.loads((run / "manifest.json").read_text("utf-8"))["facts"])
        for one in (manifest, summary):
            one("signature", to=facts.line())(run)

    return edit


def part(name, to):
    """The same for formats 1 and 2, which store the parts of the line."""

    def edit(run):
        manifest("signature_parts", name, to=to)(run)
        parts = json.loads((run / "manifest.json").read_text("utf-8"))["signature_parts"]
        for one in (manifest, summary):
            one("signature", to="|".join(f"{name}:{value}" for name, value in parts.items()))(run)

    return edit


def added(file, **fields):
    return lambda run: write_rows(run / file, [*(rows := read_rows(run / file)), rows[0] | fields])


def image(run):
    return min((run / "images").iterdir())


def hide(run):
    """Make the hashes and the checksum fit, so that only recomputing can show the edit."""
    fields = json.loads((run / "manifest.json").read_text("utf-8"))
    fields["hashes"] = {name: hashlib.sha256((run / name).read_bytes()).hexdigest() for name in fields["hashes"]}
    (run / "manifest.json").write_text(
        json.dumps(fields | ({"checksum": checksum(fields)} if "checksum" in fields else {}))
    )


def problems(folder, edit, hidden):
    shutil.copytree(folder, run := Path("run"))
    edit(run)
    if hidden:
        hide(run)
    again = framejury.replay(run)
    assert not again.ok
    return "\n".join(again.to_dict()["problems"])


# Edits to the record, which show in a folder of any age.
RECORD = [
    ("support", manifest("served", "hosted_vllm/a", to=["gpt-5"]), "served is"),
    ("function", manifest("served", to={}), "served is"),
    ("support", manifest("replies_dated", 0, to="2020-01-01T00:00:00+00:00"), "replies_dated is"),
    ("support", manifest("settings", "samples", to=3), "settings: samples is 3"),
    ("support", summary("total_cost_usd", to=9.0), "total_cost_usd is 9.0"),
    ("support", summary("calls", "cached", to=99), "but calls.jsonl holds"),
    ("support", summary("calls", "failed", to=1), "its count of failed calls, 1,"),
    ("support", summary("ok", to=False), "ok is False"),
    ("support", summary("results", 0, "scored", to=99), "scored is 99"),
    ("support", summary("results", 0, "failed", to=1), "failed is 1"),
    ("caption-matching", put("votes.jsonl", 0, "choice", to="Another."), "choice is 'Another.'"),
    (
        "function",
        lambda run: [manifest("rules", *at, "model", to="gpt-5")(run) for at in (("judges", 0), ("decomposer",))],
        "rules have no model",
    ),
    ("function", manifest("rules", "samples", to=5), "rules: samples is 5"),
    ("function", put("votes.jsonl", 0, "model", to="gpt-5"), "model is 'gpt-5'"),
    ("function", put("items.jsonl", 0, to=GONE), "items.jsonl has no such row"),
    ("function", added("scores.jsonl", id="new"), "items.jsonl has no such row"),
    ("function", added("scores.jsonl"), "this score is there twice"),
    ("function", put("scores.jsonl", 0, "status", to="undefined"), "has the status 'undefined'"),
    ("score", manifest("settings", "seed", to=1), "seed is 1"),
    ("score", summary("cost_usd", to=1.0), "cost_usd is 1.0"),
    ("score", put("scores.jsonl", 0, "group", to="other"), "no such row in group 'other'"),
    ("score", put("scores.jsonl", 0, to=GONE), "scores.jsonl has no"),
    ("score", added("items.jsonl", id="new"), "for id 'new'"),
    ("probe", put("probe.json", "results", 0, "n", to=99), "n is 99"),
    ("probe", put("probe.json", "notes", to=["Flawless."]), "notes is"),
    ("probe", put("probe.json", "signature", to="other"), "probe.json: signature is"),
    ("probe", lambda run: (run / "probe.json").unlink(), "probe.json: cannot be read (it is missing)"),
    ("curate", summary("files", "sft.jsonl", to=99), "sft.jsonl is 99"),
    ("curate", lambda run: image(run).unlink(), ".jpg: cannot be read (it is missing)"),
]
OLD = [
    ("support", part("dropped", "hosted_vllm/a(temperature)"), "dropped is"),
    ("support", put("items.jsonl", 0, to=GONE), "items.jsonl has no such row"),
    ("support", put("votes.jsonl", 0, "value", to=lambda value: not value), "votes.jsonl, line 1"),
    ("support", put("scores.jsonl", 0, "value", to=0.123), "result 1 (metric 'support'"),
    ("support", summary("results", 0, "value", to=0.123), "value is 0.123"),
    ("prisma", put("items.jsonl", 0, "references", to=["Snow."]), "truth is"),
    ("function", part("truth", "00000000"), "truth is '00000000'"),
    ("function", part("panel", "gpt-5"), "signature is"),
    ("function", part("prompts", "support.v9#0"), "prompts is 'support.v9#0'"),
    ("function", part("ci", lambda text: text + "1"), "seed is 0"),
    ("function", manifest("rules", "judges", 0, "settings", to={"temperature": 1}), "signature is"),
    ("score", part("truth", "00000000"), "truth is '00000000'"),
    ("score", put("scores.jsonl", 0, "value", to=0.123), "result 1 (metric 'cider-d'"),
    ("score", put("scores.jsonl", 1, "value", to=0.123), "value is 0.123"),  # BLEU's figure comes from the counts
]
# Replay has no code for "function", so there the record alone must show the edit.
QUESTIONS = [
    ("function", put("questions.jsonl", 0, "verdict", to=lambda value: not value), "verdict is"),
    ("function", put("questions.jsonl", 0, "status", to="tie"), "status is 'tie'"),
    ("function", put("questions.jsonl", 0, "prompt", to="support.v9"), "prompt is 'support.v9'"),
    ("function", put("questions.jsonl", 0, "inputs", "claim", to="Snow."), "do not give the text of its calls"),
    ("function", put("questions.jsonl", 0, "votes", 0, "calls", to=["0"]), "attempts is missing"),
    ("function", put("questions.jsonl", 0, to=GONE), "is not the one in votes.jsonl"),
    ("packed", put("questions.jsonl", 0, "inputs", "claims", to=["Snow."]), "do not give the text of its calls"),
    ("caption-matching", put("inputs.jsonl", 0, "value", 0, "max_side", to=1), "do not give the text of its calls"),
    ("caption-matching", put("questions.jsonl", 0, "orders", 0, to=lambda order: order[::-1]), "do not give the text"),
    ("caption-matching", put("questions.jsonl", 0, "tags", "frame", to=7), "other inputs or tags"),
]
# Format 1 stored none of these, or they show only where today's methods recompute the run.
NEW = [
    ("support", manifest("protocol", to="likert"), "protocol is 'likert'"),
    ("support", fact("dropped", to={"hosted_vllm/a": ["temperature"]}), "dropped is"),
    ("support", put("items.jsonl", 0, to=GONE), "items.jsonl has no row with id 'kite'"),
    ("function", fact("truth", to="00000000"), "truth is '00000000'"),
    ("function", fact("judging", "panel", 0, "model", to="gpt-5"), "panel is 'gpt-5'"),
    ("function", fact("judging", "prompts", to={"names": ["support.v9"], "hash": "0"}), "prompts is 'support.v9#0'"),
    ("function", fact("intervals", "seed", to=1), "ci is"),
    ("function", manifest("rules", "judges", 0, "settings", to={"temperature": 1}), "temp is"),
    ("score", fact("truth", to="00000000"), "truth is '00000000'"),
    ("score", fact("families", 0, "tokenizers", to={"bleu-1": "unicode"}), "tok is 'unicode'"),
    ("score", manifest("metrics", 0, "high", to=100), "high is 100"),
    ("score", put("scores.jsonl", 0, "value", to=0.123), "value is 0.123"),
    ("score", put("items.jsonl", 0, "candidate", to="Other words."), "scores.jsonl, line 1 (id 'kite'"),
    ("support", manifest("metrics", 0, "better", to="lower"), "better is 'lower'"),
    ("support", put("scores.jsonl", 0, "how", to="By magic"), "how is 'By magic'"),
    ("support", manifest("metrics", 0, "low", to=-1), "low is -1"),
    ("support", manifest("metrics", 0, "pooling", to="harmonic"), "pooling is 'harmonic'"),
    ("support", manifest("declared", "description", to="magic"), "description is 'magic'"),
    ("support", summary("cost_usd", to=9.0), "cost_usd is 9.0"),
    ("function", put("scores.jsonl", 0, "value", to=0.123), "value is 0.123"),
    ("function", put("scores.jsonl", 0, to=GONE), "scores.jsonl has no told for id '1'"),
    ("function", put("items.jsonl", 0, "events", to=["Snow."]), "truth is"),
    ("probe", put("probe.json", "results", -1, to=GONE), "probe.json, result"),
    ("probe", put("probe.json", "results", 0, "n", to=GONE), "n is None"),
    ("curate", lambda run: image(run).write_bytes(image(run).read_bytes() + b"\0"), ".jpg has changed"),
]
ONLY_HASHED = [
    ("function", manifest("declared", "description", to="magic"), "checksum"),
    ("support", manifest("versions", "framejury", to="9.9"), "checksum"),
    ("support", manifest("finished", to="2020-01-01T00:00:00+00:00"), "checksum"),
    ("support", manifest("checksum", to=GONE), "checksum"),
    ("support", summary("warnings", to=[]), "summary.json has changed"),
    ("curate", manifest("images", to={}), ".jpg has changed"),
]


@pytest.mark.parametrize(("name", "edit", "words"), RECORD + NEW + QUESTIONS)
def test_an_edit_is_named(home, name, edit, words):
    assert words in problems(home / name, edit, hidden=True)


@pytest.mark.parametrize(("name", "edit", "words"), RECORD + OLD)
def test_an_edit_to_format_1_is_named(name, edit, words):
    assert words in problems(FORMAT_1 / "runs" / name, edit, hidden=True)


@pytest.mark.parametrize(("name", "edit", "words"), ONLY_HASHED)
def test_an_edit_to_what_cannot_be_recomputed_breaks_a_hash(home, name, edit, words):
    assert words in problems(home / name, edit, hidden=False)


@pytest.mark.parametrize("name", ["support", "packed", "caption-matching", "function", "probe", "curate", "score"])
def test_an_untouched_run_passes_however_its_manifest_is_laid_out(home, name):
    shutil.copytree(home / name, "run")
    manifest("settings", "min_coverage", to=0.95)(Path("run"))
    again = framejury.replay("run").to_dict()
    assert (again["problems"], len(again["not_checked"])) == ([], name == "function")
    assert not Path("test-cache").exists()


@pytest.mark.parametrize(
    ("name", "metric"),
    [("likert", "relevance"), ("panel", "support"), ("rotations", "cap"), ("score", "rouge-lsum")],
)
def test_an_old_score_is_checked_where_no_correction_bears_on_it(name, metric):
    scores = read_rows(FORMAT_1 / "runs" / name / "scores.jsonl")
    line = next(n for n, row in enumerate(scores) if row["metric"] == metric and row["value"])

    def edit(run):
        put("scores.jsonl", line, "value", to=lambda value: value / 2)(run)
        if "counts" in scores[line]:
            put("scores.jsonl", line, "counts", 0, to=lambda count: count / 2)(run)

    assert f"scores.jsonl, line {line + 1} " in problems(FORMAT_1 / "runs" / name, edit, hidden=True)


def test_another_release_may_word_an_explanation_differently(home):
    shutil.copytree(home / "support", run := Path("run"))
    for edit in put("scores.jsonl", 0, "how", to="Other words"), manifest("versions", "framejury", to="9.9"), hide:
        edit(run)
    again = framejury.replay(run).to_dict()
    assert again["problems"] == [] and "explanations are not checked" in again["not_checked"][0]


def test_format_1_says_what_it_cannot_show():
    rows, intervals, images, versions = framejury.replay(FORMAT_1 / "runs" / "curate").to_dict()["not_checked"]
    assert rows.startswith("Questions and row scores") and intervals.startswith("Intervals")
    assert "versions" in versions and "images/ is not checked" in images


def test_a_rerun_mends_a_changed_image(home, cli, server):
    shutil.copytree(home, ".", dirs_exist_ok=True)
    whole = (path := image(Path("curate"))).read_bytes()
    path.write_bytes(b"other")
    done = cli(*COMMANDS["curate"].split(), "-m", "hosted_vllm/a", "--api-base", server.url, "-o", "curate")
    assert (done.exit_code, path.read_bytes() == whole, framejury.replay("curate").ok) == (0, True, True)
