"""questions.jsonl and inputs.jsonl, and the ratings of questions that commit e74cdd5 stored."""

import shutil
from pathlib import Path

import pytest

import framejury
from fixtures.make_format_2 import COMMANDS, FORMAT_2, answer, words
from framejury.rating.ratings_file import ratings_so_far
from framejury.rating.study import prepare
from framejury.runs import migrations, signature
from framejury.runs.stored import StoredRun
from support.commands import read_rows
from support.judges import NONSENSE, frames, match_by_colour  # noqa: F401
from support.loopback import Fail

LONG = "A dog runs along the beach. " * 10


def test_a_question_has_its_inputs_its_verdict_and_every_attempt(server, judge):
    """Judge a needs two tries. Judge b's second try fails, so its vote has no call of its own."""

    def judge_of(seen):
        if seen.model == "c":
            return True
        return NONSENSE if seen.turns == 1 else True if seen.model == "a" else Fail(400)

    server.judge = judge_of
    judge("support", [{"id": "v", "system": "s", "claims": ["It runs."], "references": ["A dog."]}], "abc", out="run")
    calls = sorted(read_rows("run/calls.jsonl"), key=lambda call: call["request"]["attempt"])
    keys = {name: [c["key"] for c in calls if c["request"]["model"] == f"hosted_vllm/{name}"] for name in "abc"}
    assert [len(own) for own in keys.values()] == [2, 1, 1]
    assert read_rows("run/questions.jsonl") == [
        {
            "id": "v",
            "system": "s",
            "step": "support",
            "prompt": "support.v1",
            "inputs": {"evidence": "A dog.", "claim": "It runs."},
            "tags": {},
            "each": "claim",
            "verdict": True,
            "status": "ok",
            "votes": [
                {"model": f"hosted_vllm/{name}", "value": value, "calls": keys[name]}
                for name, value in zip("abc", [True, None, True], strict=True)
            ],
        }
    ]


def test_a_rotated_choice_is_one_question_with_its_tags_and_orders(server, judge, frames):
    server.judge = match_by_colour
    row = {"id": "v", "frames": frames, "captions": ["red", "green", "blue"]}
    judge("caption-matching", [row], out="run", rotations=True)
    asked = read_rows("run/questions.jsonl")
    assert [(one["tags"], one["verdict"]) for one in asked] == [({"frame": n}, n) for n in range(3)]
    assert asked[0]["orders"] == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
    assert [(vote.get("rotation", 0), vote["value"]) for vote in asked[0]["votes"]] == [(0, "A"), (1, "C"), (2, "B")]


@pytest.mark.parametrize("references", [[LONG.strip()], [LONG.strip(), "It is sunny."]])
def test_a_long_input_is_stored_once(judge, references):
    """One reference is a field of the row already. Two are joined, which makes a new text."""
    judge("support", [{"id": "v", "claims": ["One.", "Two.", "Three."], "references": references}], out="run")
    assert LONG.strip() not in Path("run/questions.jsonl").read_text()
    evidence = "\n\n".join(references)
    assert [line["value"] for line in read_rows("run/inputs.jsonl")] == [evidence][: len(references) - 1]
    assert [one.inputs["evidence"] for one in StoredRun("run").questions()] == [evidence] * 3


def test_a_packed_entry_is_named_by_its_place_in_the_row(judge):
    claims = [f"{LONG[:50]} {n}." for n in range(2)]
    judge("support", [{"id": "v", "claims": claims, "references": ["A dog."]}], pack=25, out="run")
    named = [line["inputs"]["claims"] for line in read_rows("run/questions.jsonl")]
    assert named == [{"field": "claims", "entries": [n]} for n in range(2)]
    assert [one.inputs["claims"] for one in StoredRun("run").questions()] == [[claim] for claim in claims]


def made_again(name, server, cli):
    """A stored run, and a new one from the same command."""
    shutil.copytree(FORMAT_2 / "inputs", ".", dirs_exist_ok=True)
    shutil.copytree(FORMAT_2 / "runs" / name, f"runs/{name}")
    server.judge = answer
    assert cli(*words(COMMANDS[name], server.url), "--missing", "skip", "-o", "new").exit_code == 0
    return f"runs/{name}", "new"


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("support", "support.csv"),
        ("packed", "packed.csv"),
        ("rotations", "rotations.jsonl"),
        ("pairwise", "pairwise.jsonl"),
    ],
)
def test_released_ratings_match_their_run_and_the_same_run_made_again(name, file, server, cli):
    runs, ratings = made_again(name, server, cli), shutil.copy(FORMAT_2 / "ratings" / file, file)
    old, new = (framejury.reliability(run, human=ratings).to_dict() for run in runs)
    assert not [warning for warning in old["warnings"] + new["warnings"] if "did not ask" in warning]
    assert new["verdicts"] == old["verdicts"] != []
    assert new["disagreements"] == old["disagreements"]
    rated = {row["shown"] for row in ratings_so_far(Path(ratings))}
    for run in runs:
        assert rated <= {page.shown for page in prepare([run], None, None, 0).pages}


# The `shown` of every page, as commit e74cdd5 served them.
SHOWN = {
    "qa": "q581b079bf6d04e2 q877d0a7a82c474a qdf13a4ebd2b5c3b",
    "vdc-packed": "q3ae1a0b4bdf2e24 q41f07f5c2980173 q54987fb5a4f3c35 q5ee0d846510147c qc3d5ff26f3d27f5 "
    "qcae7d49ccd961be",
}


@pytest.mark.parametrize("name", SHOWN)
def test_a_graded_answer_keeps_its_released_hash(name, server, cli):
    for run in made_again(name, server, cli):
        assert sorted(page.shown for page in prepare([run], None, None, 0).pages) == SHOWN[name].split()


def test_a_report_recovers_an_old_runs_questions_once(monkeypatch):
    reads, recover = [], migrations.questions
    monkeypatch.setattr(migrations, "questions", lambda run: reads.append(run.path.name) or recover(run))
    runs = [shutil.copytree(FORMAT_2 / "runs" / name, name) for name in ("support", "rejudged")]
    framejury.report(runs, "page.html", human=FORMAT_2 / "ratings" / "support.csv")
    assert reads == ["support", "rejudged"]


@pytest.mark.parametrize("pack", [1, 25])
@pytest.mark.parametrize(("second", "older"), [("it  RUNS", ["verdicts"]), ("It sits.", [])])
def test_a_repeated_claim_is_found_by_its_inputs_whatever_its_subject(pack, second, older, server, judge):
    server.judge = answer
    judge("support", [{"id": "v", "claims": ["It runs.", "It barks."], "references": ["A dog."]}], pack=pack, out="run")
    run = StoredRun("run")
    run.manifest.methods = run.manifest.methods | {"verdicts": 1}
    list(run.questions())[1].inputs |= {"claim": second} if pack == 1 else {"claims": [second]}
    assert list(signature.other_methods(run)) == older
