"""Repetition and diversity: paragraphs worked by hand, and the figures of the authors' script."""

import json
from pathlib import Path

import pytest

import framejury
from framejury.schemas.errors import InputError
from support.commands import figures

NAMES = ["repetition-4", "div-1", "div-2"]
BY_HAND = [
    ("A man rides a horse. A man rides a bike.", [1 / 4, 6 / 10, 5 / 10], []),
    ("a b, c d . a b c d .", [1 / 2, 4 / 8, 3 / 8], []),
    ("he holds up a. he holds up a.", [1 / 2, 4 / 8, 3 / 8], []),
    ("a b c d\na b c d", [1 / 2, 4 / 8, 3 / 8], []),
    ("Mr. Li adds 1.5 cups.", [0, 1, 4 / 5], []),
    ("a b. c d. a b. c d.", [0, 4 / 8, 2 / 8], ["no-4-gram"]),
    ("Dog", [0, 1, 0], ["no-4-gram"]),
    ("", [1, 0, 0], ["empty-candidate"]),
    (" ... ", [1, 0, 0], ["empty-candidate"]),
    ("男人在骑马。男人在骑车。", [1 / 4, 6 / 10, 5 / 10], ["counted-by-character"]),
    ("男人 在 骑 马。男人 在 骑 马。", [1 / 2, 4 / 8, 3 / 8], []),
]


@pytest.mark.parametrize(("text", "values", "flags"), BY_HAND)
def test_a_paragraph_needs_no_reference(text, values, flags):
    run = framejury.score([{"id": "v", "candidate": text}], NAMES)
    assert figures(run) == pytest.approx(dict(zip(NAMES, values, strict=True)))
    assert list(run.scores.set_index("metric")["flags"]["repetition-4"]) == flags
    assert framejury.Scorer(NAMES)(["v"], [text]).iloc[0].tolist() == pytest.approx(values)


def test_words_are_not_compared_with_characters():
    systems = {"split": [{"id": "v", "candidate": "男人 在 骑 马"}], "whole": [{"id": "v", "candidate": "男人在骑马"}]}
    with pytest.raises(InputError, match="'split' has spaces between its words and 'whole' has none"):
        framejury.score(systems, "div-1")


@pytest.mark.parametrize("metrics", ["repetition-4", "bleu-1,repetition-4", "repetition-4,bleu-1"])
def test_a_run_is_replayed_and_less_repetition_is_better(metrics):
    texts = {"looping": "a b c d. a b c d.", "varied": "a b c d. e f g h."}
    rows = [{"id": n, "system": s, "candidate": texts[s], "references": ["a b"]} for n in range(3) for s in texts]
    framejury.score(rows, metrics, out="run")
    replayed = framejury.replay("run").to_dict()
    assert replayed["ok"]
    assert not replayed["not_checked"]
    framejury.report("run", "table.md")
    lines = Path("table.md").read_text().splitlines()
    assert "**0.0" in next(line for line in lines if line.startswith("| varied"))


def test_dense_captions_are_the_sentences_of_one_paragraph():
    segments = [{"start": n, "end": n + 1, "text": "a b c d"} for n in range(2)]
    rows = [{"id": "v", "segments": segments, "reference_segments": segments}]
    found = figures(framejury.score(rows, "bleu-1,repetition-4", dense=True))
    assert found == pytest.approx({"bleu-1": 1, "repetition-4": 1 / 2})


@pytest.mark.parametrize("timed", [True, False])
def test_a_stop_inside_a_caption_does_not_split_it(timed):
    said = [{"sentence": "a b. c d", "timestamp": [5, 9]}, {"sentence": "a b. c d.", "timestamp": [0, 5]}]
    said = said if timed else [{"sentence": one["sentence"]} for one in said]
    Path("ours.json").write_text(json.dumps({"results": {"v": said}}))
    found = figures(framejury.score("ours.json", NAMES, out="run"))
    assert found == pytest.approx({"repetition-4": 1 / 2, "div-1": 4 / 8, "div-2": 3 / 8})
    assert framejury.replay("run").to_dict()["ok"]


def test_segments_that_are_not_the_candidates_are_ignored():
    rows = [{"id": "v", "candidate": "a b. a b.", "segments": [{"start": 0, "end": 1, "text": "x y z"}]}]
    assert figures(framejury.score(rows, "div-2")) == pytest.approx({"div-2": 1 / 4})


def test_activitynet_gives_the_authors_figures(shared_data, cli):
    folder = shared_data / "activitynet"
    done = cli("score", folder / "bmt_val_1.json", "--metric", ",".join(NAMES), "-o", "run", "--json")
    assert done.exit_code == 0, done.stderr
    found = {row["metric"]: row["value"] for row in json.loads(done.stdout)["results"]}
    expected = json.loads((folder / "expected.json").read_text())["bmt_val_1, all videos"]
    assert found == pytest.approx(expected, abs=5e-5)
