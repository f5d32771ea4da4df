"""The overlap metrics on public data, against what pycocoevalcap gave there."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import framejury
from framejury.metrics.overlap.corpus import ptb
from support.commands import figures, read_rows

THEIRS = {f"bleu-{n}": f"Bleu_{n}" for n in range(1, 5)} | {"rouge-l-coco": "ROUGE_L", "cider-d": "CIDEr"}


@pytest.fixture
def scored(cli, shared_cache):
    def scored(*words):
        """The command's figures, and its row scores by metric and id."""
        done = cli("score", *words, "-o", "run", "--overwrite", "--json")
        assert done.exit_code == 0, done.stderr
        rows = {(row["metric"], row["id"]): row["value"] for row in read_rows("run/scores.jsonl")}
        return {row["metric"]: row["value"] for row in json.loads(done.stdout)["results"]}, rows

    return scored


def test_activitynet_pairs(shared_data, scored):
    folder = shared_data / "activitynet"
    expected = json.loads((folder / "expected.json").read_text())["pairs"]
    with (folder / "expected_pairs.csv").open(encoding="utf-8") as file:
        theirs = list(csv.DictReader(file))
    references = {row["id"]: row["references"][0] for row in read_rows(folder / "pairs.jsonl")}
    alike = [row for row in theirs if ptb(references[row["id"]]) == row["tokenized_reference"].split(" ")]
    assert len(theirs) - len(alike) == 2  # Stanford's tokenizer joins "7 1/2" with a no-break space
    whole, rows = scored(folder / "pairs.jsonl", "--metric", ",".join(THEIRS))
    assert whole == pytest.approx({name: expected[name] for name in THEIRS}, abs=1e-4)
    assert max(abs(rows[name, row["id"]] - float(row[name])) for row in alike for name in list(THEIRS)[4:]) < 1e-6


def test_coco_with_five_references(shared_data, scored):
    folder = shared_data / "coco"
    expected = json.loads((folder / "expected.json").read_text())
    captions = json.loads((folder / "annotations.json").read_text())["annotations"]
    for image, item in expected["items"].items():
        own = [" ".join(ptb(one["caption"])) for one in captions if str(one["image_id"]) == image]
        assert own == item["refs_tokenized"]
    whole, rows = scored(
        folder / "results.json", "--references", folder / "annotations.json", "--metric", ",".join(THEIRS)
    )
    assert whole == pytest.approx({name: expected["corpus"][key] for name, key in THEIRS.items()}, abs=1e-4)
    theirs = {(name, image): item[key] for image, item in expected["items"].items() for name, key in THEIRS.items()}
    assert rows == pytest.approx(theirs, abs=1e-6)


def test_dense_captions(shared_data, scored):
    folder = shared_data / "activitynet"
    expected = json.loads((folder / "expected.json").read_text())["dense"]["val_1"]
    whole, _ = scored(
        folder / "bmt_val_1.json", "--references", folder / "val_1.json", "--dense", "--metric", ",".join(THEIRS)
    )
    assert whole == pytest.approx({name: expected[key] for name, key in THEIRS.items()}, abs=1e-6)


@pytest.mark.parametrize("case", ["bmt_val_1 against val_1 and val_2", "bmt_val_2 against val_1"])
def test_dense_captions_of_the_first_300_videos(shared_data, scored, case):
    folder, (system, *splits) = shared_data / "activitynet", re.findall(r"\w*val_\d", case)
    files = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("val_1", "val_2", system)}
    files[system] = files[system]["results"]
    videos = sorted(set.intersection(*map(set, files.values())))[:300]
    for name, entries in files.items():
        Path(f"{name}.json").write_text(json.dumps({video: entries[video] for video in videos}))
    truth = [word for split in splits for word in ("--references", f"{split}.json")]
    metrics = "meteor,cider-d,bleu-4,soda-c,segment-f1"
    whole, _ = scored(f"{system}.json", *truth, "--dense", "--tiou", "0.3,0.5,0.7,0.9", "--metric", metrics)
    expected = json.loads((folder / "expected.json").read_text())["first_300"][case]
    assert {name: whole[name] for name in expected} == pytest.approx(expected, abs=2e-5)


def test_rouge_on_paragraphs(shared_data):
    """A tenth of them, as rouge-score is slow. Every other one has a line for each sentence, for Lsum."""
    rows = read_rows(shared_data / "activitynet/paragraphs.jsonl")[::10]
    for row in rows[::2]:
        row["candidate"], *row["references"] = (
            re.sub(r"\. +", ".\n", text) for text in [row["candidate"], *row["references"]]
        )
    names = {"rouge-1": "rouge1", "rouge-2": "rouge2", "rouge-l": "rougeL", "rouge-lsum": "rougeLsum"}
    scorer = RougeScorer(list(names.values()))
    theirs = [scorer.score_multi(row["references"], row["candidate"]) for row in rows]
    expected = np.array([[row[key].fmeasure for key in names.values()] for row in theirs])
    run = framejury.score(rows, list(names))
    assert np.abs(run.scores["value"].to_numpy(float) - expected.ravel()).max() < 1e-9
    assert list(figures(run).values()) == pytest.approx(expected.mean(axis=0), abs=1e-9)


def test_meteor_through_the_command_pools_and_replays(shared_data, scored):
    folder = shared_data / "coco"
    expected = json.loads((folder / "expected.json").read_text())
    whole, rows = scored(
        folder / "results.json", "--references", folder / "annotations.json", "--metric", "meteor,meteor-2005"
    )
    assert whole["meteor"] == pytest.approx(expected["corpus"]["METEOR"], abs=5e-4)
    assert np.mean([abs(rows["meteor", n] - item["METEOR"]) < 1e-4 for n, item in expected["items"].items()]) >= 0.95
    assert whole["meteor-2005"] == pytest.approx(np.mean([rows["meteor-2005", n] for n in expected["items"]]))
    assert framejury.replay("run").ok
