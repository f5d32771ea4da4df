"""examples/recap, at tiny sizes."""

import json
import random
import shutil
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import av
import numpy as np
import pytest

from framejury import InputError
from support.commands import read_rows, write_rows
from support.manual import ROOT, run_script

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
EXAMPLE = ROOT / "examples/recap"
SYSTEMS = ("recap", "no-captions", "no-curriculum")


@pytest.fixture(autouse=True)
def example(monkeypatch):
    """Imports the example's modules, whose short names must not outlive the test."""
    monkeypatch.syspath_prepend(EXAMPLE)
    yield import_module
    for path in EXAMPLE.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def drawn():
    assert run_script([EXAMPLE / "make_videos.py", "drawn", "--train", 4, "--test", 2])[0] == 0
    return Path("drawn")


def own_rows(video):
    spans = [("video", None, None), ("clip", 2, 4.2), ("segment", 2, 4), ("clip", 0, 1), ("clip", 1, 2)]
    return [
        {"video": video, "level": level, "start": start, "end": end, "text": f"Un café, {level} {start}: 猫 {video}."}
        for level, start, end in [*spans, ("segment", 0, 2)]
    ]


@pytest.fixture
def own():
    """Four-second videos of another size, with rows out of order and files as Windows saves them."""
    shutil.copytree(ROOT / "examples/clips", "own")
    for name, rows in ("train", own_rows("juice.mp4")), ("test", own_rows("tree.mp4") + own_rows("sunset.mp4")[:4]):
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows) + "\r\n"
        Path(f"own/{name}.jsonl").write_bytes(lines.encode("utf-8-sig"))
    return Path("own")


def experiment(data, out):
    status, printed = run_script([EXAMPLE / "experiment.py", data, out, "--steps", 4])
    assert status == 0
    return read_rows(f"{out}/captions.jsonl"), printed


def test_each_system_is_scored_on_held_out_videos_whose_references_it_never_reads(drawn):
    rows, printed = experiment(drawn, "first")
    train, test = read_rows(drawn / "train.jsonl"), read_rows(drawn / "test.jsonl")
    counts = {"clip": 30, "segment": 6, "video": 2}
    assert Counter((row["system"], row["level"]) for row in rows) == {
        (system, level): count for system in SYSTEMS for level, count in counts.items()
    }
    assert {row["group"] for row in rows} == {row["video"] for row in test} - {row["video"] for row in train}
    results = json.loads(Path("first/scores/summary.json").read_text())["results"]
    assert len(results) == 18
    for result in results:
        assert result["scored"] == counts[result["metric"].partition("@")[2]]
        assert result["ci_low"] <= result["value"] <= result["ci_high"]
    assert printed.partition("minus recap")[2].count("@") == 12

    write_rows(drawn / "test.jsonl", [row | {"text": f"something else {n}"} for n, row in enumerate(test)])
    again, _ = experiment(drawn, "second")
    assert [row["candidate"] for row in again] == [row["candidate"] for row in rows]


def test_the_ablations_differ_only_in_the_order_of_batches_or_in_the_texts_read(drawn, example, monkeypatch):
    script, seen = example("experiment"), {}

    def record(name, model, train, batches, clips, recursive):
        seen[name] = [tuple(batch) for batch in batches], recursive, model.text_aligner.queries

    monkeypatch.setattr(script, "fit", record)
    train, test = script.read_folder(drawn)
    script.train_and_caption(train, test, 4, 0)
    (ordered, alone, shuffled), recursive, first_weights = zip(*(seen[name] for name in SYSTEMS), strict=True)
    stages = [batch[0].level for n, batch in enumerate(ordered) if n % 4 < 3]
    assert stages == ["clip"] * 3 + ["segment"] * 3 + ["video"] * 3
    assert ordered == alone != shuffled
    assert Counter(ordered) == Counter(shuffled)
    assert {span for batch in ordered for span in batch} <= set(train)
    assert recursive == (True, False, True)
    assert all(torch.equal(weights, first_weights[0]) for weights in first_weights)


def test_only_the_new_layers_learn_and_each_level_reads_the_models_own_texts(drawn, example, monkeypatch):
    recursion, rng = example("recursion"), random.Random(0)
    train, test = example("inputs").read_folder(drawn)
    torch.manual_seed(0)
    backbones = recursion.Backbones([span.text for span in train])
    backbones.pretrain(train, 4, rng)
    model, clips = recursion.ReCap(backbones), recursion.encode_clips(backbones, train + test)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    recursion.fit("recap", model, train, recursion.curriculum(train, 4, rng), clips, True)
    changed = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if not name.startswith("backbones.")}

    read, write = {}, model.write

    def record(video, below, level):
        read[level] = video, below
        return write(video, below, level)

    monkeypatch.setattr(model, "write", record)
    written = recursion.caption(model.eval(), test, clips, True)
    assert [sum(map(len, video[0])) for video, _ in read.values()] == [17, 3, 6]
    assert read["clip"][1] is None
    for level in "segment", "video":
        for span, features in zip((span for span in test if span.level == level), read[level][1], strict=True):
            assert all(written[part] != part.text for part in span.parts)
            expected = recursion.encode_texts(backbones, span.parts, [written[part] for part in span.parts])
            torch.testing.assert_close(features, list(expected.values()), atol=1e-4, rtol=0)
    recursion.caption(model, test, clips, False)
    assert [below for _, below in read.values()] == [None] * 3


def test_a_users_own_videos_and_captions(own, example):
    train, _ = example("inputs").read_folder(own)
    assert [[clip.start for clip in segment.parts] for segment in train[-1].parts] == [[0, 1], [2]]
    rows, _ = experiment(own, "out")
    assert len(rows) == 3 * 10
    assert {row["id"]: row["reference"] for row in rows}["tree.mp4:clip:2.0:4.2"] == "Un café, clip 2: 猫 tree.mp4."


@pytest.mark.parametrize("ending", ["mkv", "ts"])
def test_a_clip_gets_the_frames_at_the_middles_of_its_quarters(example, ending):
    with av.open(path := Path(f"greys.{ending}"), "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=48)
        for n in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 12 * n, np.uint8), "rgb24")))
        container.mux(stream.encode())
    inputs = example("inputs")
    inputs.read_frames(path, clips := [inputs.Span("", "clip", start, 2, "", "") for start in (1, 0)])
    # At 1.125, 1.375, 1.625 and 1.875 s, and at 0.25, 0.75, 1.25 and 1.75 s.
    frames = [(clip.frames.mean((1, 2, 3)) / 12).round().tolist() for clip in clips]
    assert frames == [[11, 13, 16, 18], [2, 7, 12, 17]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": " "}, "line 2: the row needs 'text'"),
        ({"text": "a" * 1001}, "line 2: the text is over the limit"),
        ({"level": "scene"}, "line 2: the level is 'scene'"),
        ({"start": "0:02"}, "line 2: 'start' and 'end' are '0:02' and 4.2"),
        ({"start": 0, "end": 1}, r"line 4: this clip has a text already \(.*line 2\)"),
        ({"end": 5.5}, "line 2: the clip ends at 5.5 s, but .*tree.mp4 lasts 4 s"),
        ({"start": 0.5, "end": 1}, "line 3: no clip has its middle inside this segment"),
    ],
)
def test_a_bad_row_is_named(own, example, change, message):
    rows = own_rows("tree.mp4")
    rows[1] |= change
    write_rows(own / "test.jsonl", rows)
    with pytest.raises(InputError, match=message):
        example("inputs").read_folder(own)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tree.mp4", ROOT / "examples/clips/juice.mp4", "tree.mp4 is the same video as juice.mp4"),
        ("tree.mp4", b"not a video", "tree.mp4 cannot be read as a video"),
        ("tree.mp4", None, "there is no file"),
        ("test.jsonl", None, "test.jsonl must be a JSON Lines file"),
        ("test.jsonl", b'{"video": "tree.mp4", "level": "video", "text": "a"}', "has no row with the level 'clip'"),
        ("test.jsonl", b"\n", "test.jsonl has no rows"),
        ("test.jsonl", b"video,level,text", "line 1: each line must be one JSON object"),
    ],
)
def test_a_bad_file_stops_the_script_before_it_writes(own, capsys, name, content, message):
    (own / name).unlink()
    if content:
        (own / name).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    assert run_script([EXAMPLE / "experiment.py", own, "out", "--steps", 4])[0] == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()
