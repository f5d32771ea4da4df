"""The three worked examples, with their real default models, and the citation file."""

import csv
import re
import shutil
import zipfile
from pathlib import Path
from statistics import correlation

import pandas as pd
import pytest
import yaml

import framejury
from support.commands import read_rows
from support.manual import ROOT, run_script

EXAMPLES = ROOT / "examples"
with (EXAMPLES / "ratings.csv").open() as file:
    RATED = {(row["id"], row["system"]): float(row["value"]) for row in csv.DictReader(file)}


@pytest.fixture
def example(shared_cache):
    pytest.importorskip("transformers")

    def run(name, *words):
        status, printed = run_script([EXAMPLES / name, *words])
        assert status == 0, printed
        return printed

    return run


def support(folder):
    rows = read_rows(Path(folder, "scores.jsonl"))
    return {(row["id"], row["system"]): row["value"] for row in rows if row["metric"] == "support"}


def verdicts(folder):
    return {(v["id"], v["system"], v["subject"]): v["value"] for v in read_rows(Path(folder, "votes.jsonl"))}


def test_swapping_the_judge_lists_just_the_verdicts_that_flipped(example):
    printed = example("swap_judge.py")
    old, new = verdicts("runs/swap/old"), verdicts("runs/swap/new")
    flips = {f"  {key[0]}, {key[1]}: {old[key]} -> {new[key]}: {key[2]}" for key in old if old[key] != new[key]}
    assert len(old) == 32 and 0 < len(flips) < 16
    assert {line for line in printed.splitlines() if " -> " in line} == flips
    assert "The signatures differ in: panel\n" in printed
    for size, side in (("small", "old"), ("base", "new")):
        scores = support(f"runs/swap/{side}")
        assert f"flan-t5-{size}: {correlation([scores[key] for key in RATED], list(RATED.values())):.2f} [" in printed
    assert Path("runs/swap/report.html").is_file()


def test_the_audit_shows_the_cut_reference_and_the_revision_misjudges_fewer_rows(example):
    printed = example("audit_prompt.py")
    assert re.search(r"^Text: A woman removes the back wheel of a bicycle\.+$", printed, re.MULTILINE)
    assert "-Text: {{ evidence | truncate(50) }}\n+Text: {{ evidence }}" in printed
    assert "2 prompts are sound." in printed and "not locked" not in printed
    draft, revised = (
        sum(value != RATED[key] for key, value in support(f"runs/audit/backed.v{n}").items()) for n in (1, 2)
    )
    assert revised < draft
    assert f"Rows misjudged: {draft} with the draft, {revised} with the revision." in printed


def test_the_published_zip_replays_alone_and_an_edited_one_does_not(example, monkeypatch):
    assert example("publish_run.py").endswith("The replay matches the stored run.\n")
    scores, table = support("runs/publish/run"), Path("runs/publish/results.tex").read_text()
    Path("runs/publish/supplement.zip").rename("supplement.zip")
    shutil.rmtree("runs")
    monkeypatch.setenv("FRAMEJURY_CACHE", "empty")

    replayed = framejury.replay("supplement.zip")
    figures = replayed.summary.query("metric == 'support'").set_index("system").value
    assert replayed.ok and figures["ours"] > figures["baseline"]
    for system, figure in figures.items():
        assert figure == pytest.approx(sum(value for key, value in scores.items() if key[1] == system) / 8)
        mark = "textbf" if system == "ours" else "underline"
        assert re.search(rf"^{system} & \\{mark}{{{100 * figure:.1f}}}", table, re.MULTILINE)

    with zipfile.ZipFile("supplement.zip") as honest, zipfile.ZipFile("edited.zip", "w") as edited:
        for name in honest.namelist():
            edited.writestr(name, honest.read(name).replace(b"picks some apples", b"waters it"))
    assert not framejury.replay("edited.zip").ok


@pytest.mark.parametrize(
    "words",
    [
        ["swap_judge.py", "openai/gpt-5.4-mini", "openai/gpt-5.4-2026-03-05"],
        ["audit_prompt.py", "-m", "openai/gpt-5.4-2026-03-05"],
        ["publish_run.py", "-m", "openai/gpt-5.4-2026-03-05"],
    ],
    ids=lambda words: words[0],
)
def test_an_example_takes_hosted_judges_as_its_docstring_says(server, monkeypatch, words):
    assert f"python {' '.join(words)}\n" in (EXAMPLES / words[0]).read_text()
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-loopback-only")
    server.judge = lambda seen: len(seen.text + seen.model) % 3 > 0
    status, printed = run_script([EXAMPLES / words[0], *words[1:]])
    assert status == 0, printed
    assert {f"openai/{seen.model}" for seen in server.requests} == {word for word in words if "/" in word}


def test_the_judges_scores_reach_the_real_grpo_trainer(example, server):
    pytest.importorskip("trl")

    def judge(seen):
        if sentence := seen.tagged("sentence"):
            return [sentence]
        text, claim = seen.tagged("text"), seen.tagged("claim")
        return text in references or claim.startswith("A ") or text.count("e") % 2 == 0

    def expected(row):
        """Precision is 1. Recall is 1 for an even number of e's, and else the share of sentences that start "A "."""
        (reference,) = [one["references"][0] for one in rows if one["transcript"] in row.prompt[0]["content"]]
        recall = 1 if row.completion[0]["content"].count("e") % 2 == 0 or ". A " in reference else 0.5
        return 2 * recall / (1 + recall)

    rows = read_rows(EXAMPLES / "references.jsonl")
    references, server.judge = {row["references"][0] for row in rows}, judge
    example("grpo.py", "-o", "tuned", "-m", "hosted_vllm/a", "--api-base", server.url, "--steps", 3, "--tokens", 6)

    logged = pd.concat(map(pd.read_parquet, Path("tuned/completions").iterdir()))
    (name,) = set(logged) - {"step", "prompt", "completion", "advantage"}
    assert logged.groupby("step").size().tolist() == [4, 4, 4]
    assert logged[name].tolist() == pytest.approx(list(map(expected, logged.itertuples())))
    assert logged.advantage.max() > 0 > logged.advantage.min()
    assert Path("tuned/model.safetensors").is_file()
    shutil.rmtree("tuned")  # half a gigabyte


def test_the_citation_names_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert (citation["title"], citation["version"]) == ("framejury", framejury.__version__)


def test_the_readme_shows_the_example_papers_table_and_its_archive_outlives_the_inputs(example, monkeypatch):
    shutil.copytree(EXAMPLES, "paper", ignore=shutil.ignore_patterns("runs"))
    assert framejury.paper("paper/paper.toml").ok
    table = [line for line in Path("paper/runs/paper/results.md").read_text().splitlines() if line.startswith("|")]
    assert len(table) == 4 and "\n".join(table) in (ROOT / "README.md").read_text()
    Path("paper/runs/paper/runs.zip").rename("runs.zip")
    shutil.rmtree("paper")
    monkeypatch.setenv("FRAMEJURY_CACHE", "empty")
    assert framejury.replay("runs.zip").ok
    again = framejury.rejudge("runs.zip/Everyday-support", models="local/google/flan-t5-small", out="again")
    differences = framejury.compare("runs.zip/Everyday-support", again).to_dict()["signature_differences"]
    assert list(differences) == ["entailment", "panel", "scoring"]  # the first judge has a classifier in it
