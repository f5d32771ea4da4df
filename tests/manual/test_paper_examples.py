"""The paper files of examples/, unchanged, with samples of the benchmarks' files at their paths."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import framejury
from support.commands import read_rows, write_rows
from support.manual import ROOT
from support.manual_stand_ins import answer

EXAMPLES = ROOT / "examples"


def write_json(path, document):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(document))


def test_the_paragraph_columns(shared_cache):
    shutil.copytree(EXAMPLES / "activitynet", "activitynet")
    said = [{"timestamp": [n, n + 1], "sentence": "a boy throws a frisbee"} for n in range(2)]
    write_json("activitynet/predictions.json", {"results": {"frisbee": said}})
    results = framejury.paper(shutil.copy(EXAMPLES / "activitynet-paragraphs.toml", ".")).to_dict()["results"]
    assert {row["metric"]: row["value"] for row in results if row["dataset"] == "Diversity"} == pytest.approx(
        {"repetition-4": 2 / 4, "div-1": 4 / 10, "div-2": 4 / 10}
    )
    # "a boy throws a frisbee a" is shared, of 10 words and 16. The other video has no prediction.
    rouge = (1 + 1.2**2) * (6 / 10) * (6 / 16) / (6 / 16 + 1.2**2 * 6 / 10)
    assert next(row["value"] for row in results if row["metric"] == "rouge-l-coco") == pytest.approx(rouge / 2)
    assert framejury.replay("runs/activitynet-paragraphs/runs.zip").to_dict()["ok"]


def test_the_detailed_caption_columns(shared_data, server, monkeypatch):
    server.judge = answer
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    file = tomllib.loads((EXAMPLES / "detailed-captions.toml").read_text())
    paths = {name: (one["references"], one["data"]["Ours"]) for name, one in file["datasets"].items()}
    caption = "A man walks his dog."

    truth, ours = paths.pop("DREAM-1K")
    said = read_rows(shared_data / "dream1k/predictions.jsonl")[0]
    write_rows(ours, [said])
    write_rows(
        truth, [row for row in read_rows(shared_data / "dream1k/annotations.jsonl") if row["idx"] == said["idx"]]
    )

    truth, ours = paths.pop("SALMONN-2")
    video = json.loads((shared_data / "salmonn2/test.json").read_text())[0]
    write_json(truth, [video])
    write_json(ours, [{"id": [f"/data/{video['video']}"], "pred": caption}])

    truth, ours = paths.pop("UGC-VideoCap")
    said = read_rows(shared_data / "ugc/gemini_2.5_pro.jsonl")[0]
    whole = json.loads((shared_data / "ugc/final_caption_qa.json").read_text())
    write_rows(ours, [said])
    write_json(truth, whole | {"samples": [one for one in whole["samples"] if one["video_id"] == said["video_id"]]})

    [(name, questions)] = read_rows(shared_data / "vdc/detailed.jsonl")[0].items()
    for (truth, ours), question in zip(paths.values(), questions[:5], strict=True):
        write_rows(truth, [{name: [question]}])
        write_rows(ours, [{"id": name, "candidate": caption}])

    results = framejury.paper(shutil.copy(EXAMPLES / "detailed-captions.toml", ".")).to_dict()["results"]
    scored = {f"{row['dataset']}/{row['metric']}" for row in results if row["value"] is not None}
    means = file["table"]["means"]
    assert scored >= {part for column in file["table"]["columns"] for part in means.get(column, [column])}
    assert "VDC accuracy" in Path("runs/detailed-captions/results.md").read_text()
    assert framejury.replay("runs/detailed-captions/runs.zip").to_dict()["ok"]
