"""Curation and generation against a scripted model."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import framejury
from framejury import InputError
from framejury.data import fields
from framejury.data.readers.formats import summscreen3d
from framejury.pipelines.alignment import align, spoken
from support.commands import read_rows
from support.judges import colour_of, frames, match_by_colour  # noqa: F401
from support.loopback import Fail, Raw
from support.videos import make_video

COLOURED = ["red.png", "green.png", "blue.png", "red.png"]


def curator(seen):
    """Captions differ if their words do. "?" is uncertain, and "!" gets no readable reply."""
    if seen.images:
        return Raw("Hmm.") if "broken" in seen.text and colour_of(seen) == "green" else match_by_colour(seen)
    earlier, later = seen.tagged("earlier"), seen.tagged("later")
    return Raw("Hmm.") if "!" in later else "uncertain" if "?" in later else "same" if earlier == later else "different"


@pytest.fixture
def curate(server, frames):
    server.judge = curator

    def run(*candidates):
        captions = [candidate.split() for candidate in candidates]
        rows = [
            {"id": 1, "system": f"s{n}", "captions": c, "frames": COLOURED[: len(c)]} for n, c in enumerate(captions)
        ]
        run = framejury.curate(rows, models="hosted_vllm/a", api_base=server.url, out="run")
        assert framejury.replay(run).ok
        return " ".join(row["decision"] for row in read_rows("run/decisions.jsonl")), run

    return run


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        (["x x", "y y", "red green"], "accepted accepted rejected"),  # consensus "same"
        (["red green", "red pink", "x x"], "accepted rejected rejected"),  # consensus "different"
        (["red green", "x x"], "dropped dropped"),  # no consensus
        (["red green", "x ?", "y ?"], "accepted dropped dropped"),  # "uncertain" abstains
        (["x ?", "y ?"], "dropped dropped"),
        (["red green blue", "red green pink", "red x y"], "accepted dropped rejected"),  # 0, 1 and 2 of 3 wrong
        (["red red blue", "red red pink", "x y z"], "accepted dropped rejected"),  # two key frames: 1 is exactly half
        (["red green x y", "red x y z"], "dropped rejected"),  # exactly half of 4, and over half
        (["x x x", "y y y"], "dropped dropped"),  # one key frame
        (["red green blue", "red green green"], "dropped dropped"),  # no consensus on one pair
    ],
)
def test_each_branch_of_curation(curate, candidates, expected):
    decisions, run = curate(*candidates)
    assert decisions == expected and run.ok


@pytest.mark.parametrize(
    ("candidates", "expected", "statuses"),
    [
        (["red green"], "dropped", ["single-candidate"]),
        (["red green", "x !"], "dropped dropped", ["unreadable"] * 2),  # a failed vote counts toward the quorum
        (["red green", "red broken", "pink broken"], "accepted dropped rejected", ["ok", "unreadable", "ok"]),
    ],
)
def test_a_failure_drops_a_candidate_and_says_so(curate, candidates, expected, statuses):
    decisions, run = curate(*candidates)
    assert (
        decisions == expected and [row["status"] for row in read_rows("run/decisions.jsonl")] == statuses and not run.ok
    )


def test_curation_writes_training_rows_for_the_key_frames(curate):
    _, run = curate("red red blue", "reddish reddish blueish", "x y z", "u u v")
    sft, dpo = read_rows("run/sft.jsonl"), read_rows("run/dpo.jsonl")
    user, assistant = sft[0]["messages"]
    assert [part["type"] for part in user["content"]] == ["image", "image", "text"] and len(sft) == 2
    assert assistant == {"role": "assistant", "content": [{"type": "text", "text": "1. red\n2. blue"}]}
    assert [Image.open(Path("run", name)).getpixel((0, 0))[2] > 200 for name in sft[0]["images"]] == [False, True]
    assert [(row["chosen_system"], row["rejected_system"]) for row in dpo] == [
        ("s0", "s2"),
        ("s0", "s3"),
        ("s1", "s2"),
        ("s1", "s3"),
    ]
    assert dpo[0]["prompt"] == [user] and dpo[0]["rejected"][0]["content"][0]["text"] == "1. x\n2. z"
    assert list(run.summary.query("metric == 'yield'").value) == [1, 1, 0, 0]


def test_candidates_must_share_their_frames(frames):
    rows = [{"id": 1, "system": n, "captions": ["a", "b"], "frames": COLOURED[n : n + 2]} for n in (0, 1)]
    with pytest.raises(InputError, match="different frames"):
        framejury.curate(rows, models="hosted_vllm/a")


@pytest.fixture
def generate(server):
    def run(pipeline, rows, models="a", **settings):
        settings |= {
            "models": [f"hosted_vllm/{name}" for name in models],
            "api_base": server.url,
            "out": "run",
            "overwrite": True,
        }
        run = framejury.generate(pipeline, rows, **settings)
        assert framejury.generate(pipeline, rows, **settings).calls["sent"] == 0
        moved = shutil.copytree("run", "elsewhere/run", dirs_exist_ok=True)
        assert framejury.replay(moved).to_dict()["problems"] == []
        return run, read_rows("run/generated.jsonl")

    return run


def colours(seen):
    return [colour_of(type(seen)(**vars(seen) | {"images": [image]})) for image in seen.images]


@pytest.mark.parametrize(("by", "calls"), [("pair", 2), ("sequence", 1), ("frame", 3)])
def test_frame_captions_go_straight_into_a_judge(server, generate, judge, frames, by, calls):
    server.judge = lambda seen: colours(seen)[0] if by == "frame" else colours(seen)
    _, rows = generate("frame-captions", [{"id": 1, "frames": frames}], "ab", by=by)
    assert [(row["system"], row["captions"]) for row in rows] == [
        (f"hosted_vllm/{m}", ["red", "green", "blue"]) for m in "ab"
    ]
    assert len(server.requests) == 2 * calls
    server.judge = match_by_colour
    assert set(judge("caption-matching", "run/generated.jsonl").scores.query("metric == 'cap'").value) == {1}


def test_the_wrong_number_of_captions_is_re_asked_and_then_reported(server, generate, frames):
    server.judge = lambda seen: ["one", "two"] if seen.turns > 1 and "blue" not in colours(seen) else ["one"]
    run, rows = generate("frame-captions", [{"id": 1, "frames": frames[:2]}, {"id": 2, "frames": frames[1:]}])
    assert [row["id"] for row in rows] == ["1"] and list(run.scores.status) == ["ok", "unreadable"]
    assert len(server.requests) == 2 + 3 and "lists 1 entries, not 2" in run.warnings[0]
    assert server.requests[0].schema["properties"]["answer"]["minItems"] == 2


def test_keyframes_are_the_first_and_those_that_advance(server, generate):
    def model(seen):
        if seen.images:
            return [str(Image.open(io.BytesIO(base64.b64decode(i))).getpixel((40, 24))[0] // 100) for i in seen.images]
        return "no-progress" if seen.tagged("earlier") == seen.tagged("later") else "progress"

    server.judge = model
    _, [row] = generate("keyframes", [{"id": 1, "video": make_video("a.mp4")}], writer="hosted_vllm/w")
    # Brightness is 20 + 20 t, so it passes 100 at 4 s and 200 at 9 s.
    assert (row["times"], row["captions"], row["video"]) == ([0.5, 4.5, 9.5], ["0", "1", "2"], "../a.mp4")
    assert {(seen.model, bool(seen.images)) for seen in server.requests} == {("a", True), ("w", False)}


def planner(seen):
    return ["Why?", "How?"] if seen.schema["properties"]["answer"]["type"] == "array" else "A summary."


@pytest.mark.parametrize("pipeline", ["plan-summary", "direct-summary"])
@pytest.mark.parametrize("inputs", [None, "video", "transcript"])
def test_a_test_time_summary_sees_its_inputs_and_never_the_reference(server, generate, pipeline, inputs):
    server.judge = planner
    talk = {"id": 1, "video": make_video("a.mp4"), "transcript": "SPOKEN", "reference": "SECRET summary."}
    _, [row] = generate(pipeline, [talk], inputs=inputs)
    assert {(len(seen.images), "SPOKEN" in seen.text) for seen in server.requests} == {
        (8 * (inputs != "transcript"), inputs != "video")
    }
    assert "SECRET" not in json.dumps([seen.body for seen in server.requests])
    assert server.requests[-1].tagged("questions") == ("Why?\nHow?" if pipeline == "plan-summary" else None)
    assert (
        row["candidate"] == "A summary." and framejury.score("run/generated.jsonl", "rouge-1").summary.value[0] == 0.5
    )


def test_a_summary_from_sound_alone(server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "unused")
    server.judge = planner
    rows = [{"id": 1, "video": make_video("a.mp4", sound=True)}]
    framejury.generate("direct-summary", rows, models="gemini/gemini-2.5-flash", api_base=server.url, inputs="audio")
    parts = server.requests[0].body["contents"][0]["parts"]
    assert [part["inline_data"]["mime_type"][:5] for part in parts if "inline_data" in part] == ["audio"]


def test_no_summary_is_written_from_nothing(server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "unused")
    server.judge, rows = planner, [{"id": 1, "video": make_video("a.mp4", sound=True)}]
    model = {"name": "gemini/gemini-2.5-flash", "api_base": server.url}
    with pytest.raises(InputError, match="--inputs audio"):
        framejury.generate("direct-summary", rows, models=model, inputs="audio", native="video")
    assert not server.requests


def test_a_writer_that_takes_every_step_from_the_models_is_warned_about(server, generate):
    server.judge = planner
    run, _ = generate("direct-summary", [{"id": 1, "transcript": "Hi."}], "ab", writer="hosted_vllm/w")
    assert {seen.model for seen in server.requests} == {"w"} and "--writer wrote" in " ".join(run.warnings)


def test_a_silver_plan_comes_from_the_reference_and_teaches_both_steps(server, generate):
    server.judge = planner
    _, [row] = generate("silver-plan", [{"id": 1, "transcript": "SPOKEN", "reference": "One thing. Another."}])
    assert (row["plan"], row["summary"]) == (["Why?", "How?"], "One thing. Another.") and "candidate" not in row
    lessons = [[turn["content"][-1]["text"] for turn in sft["messages"]] for sft in read_rows("run/sft.jsonl")]
    assert [answer for _, answer in lessons] == ["1. Why?\n2. How?", "One thing. Another."]
    assert all("SPOKEN" in prompt and "Another" not in prompt for prompt, _ in lessons)


SCRIPT = [
    "Ann: Shall we go home now?",
    "[SCENE_BREAK]",
    "Bo: I left the keys inside.",
    "Ann: Well, that is just great.",
]
CUES = [
    (0, 1, "shall we go"),
    (1, 2, "home now"),
    (3, 4, "[Music]"),
    (7, 8, "I left the keys"),
    (8, 9, "well that is just great"),
]


def episode(cues=CUES):
    captions = [dict(zip(("start", "end", "text"), cue, strict=True)) for cue in cues]
    return [{"id": 1, "video": make_video("a.mp4"), "transcript": SCRIPT, "closed_captions": captions}]


@pytest.mark.parametrize("switch", [{}, {"no_names": True}, {"no_visual_order": True}])
def test_a_silent_clip_is_captioned_and_set_among_the_lines(server, generate, switch):
    server.judge = lambda seen: "Bo pats his pockets." if seen.images else "They are locked out."
    _, [row] = generate("screenplay", episode(), gap=3, **switch)
    [kept], (clip, summary) = read_rows("run/screenplays.jsonl"), server.requests
    assert kept["screenplay"].split("\n") == [*SCRIPT[:2], "[Seen: Bo pats his pockets.]", *SCRIPT[2:]]
    assert kept["silent_clips"] == [[2, 7]] and summary.tagged("screenplay") == kept["screenplay"]
    assert ("Bo: I left" in clip.text) != ("no_names" in switch) and row["candidate"] == "They are locked out."
    assert ("Include these actions" in summary.text) != ("no_visual_order" in switch)


@pytest.mark.parametrize(("settings", "flags"), [({}, ["no-silent-clip"]), ({"inputs": "transcript", "gap": 3}, [])])
def test_without_a_silent_clip_nothing_is_seen(server, generate, settings, flags):
    server.judge = lambda seen: "A summary."
    _, [row] = generate("screenplay", episode(), **settings)
    assert row["flags"] == flags and [seen.tagged("screenplay") for seen in server.requests] == ["\n".join(SCRIPT)]


def test_a_screenplay_cannot_leave_out_the_transcript_and_says_so(server, generate):
    server.judge = lambda seen: "A summary."
    assert "reads the transcript" in " ".join(generate("screenplay", episode(), inputs="video")[0].warnings)


@pytest.mark.parametrize("cues", [[], [(0, 1, "and now the weather"), (5, 6, "rain is coming")]])
def test_a_transcript_that_does_not_align_gets_a_status_and_no_call(server, generate, cues):
    run, rows = generate("screenplay", episode(cues))
    assert list(run.scores.status) == ["unaligned"] and rows == server.requests == [] and "unaligned" in run.warnings[0]


def test_a_screenplay_past_the_context_gets_a_status(server, generate):
    server.judge = lambda seen: Fail(400, "This model's maximum context length is 10 tokens")
    run, rows = generate("screenplay", episode())
    assert list(run.scores.status) == ["too-long"] and rows == []


@given(st.lists(st.integers(3, 6), min_size=1, max_size=8), st.sets(st.integers(0, 8)))
def test_lines_get_their_own_captions_times_whatever_adverts_lie_between(lengths, adverts):
    lines, cues, expected = [], [], []
    for n, length in enumerate(lengths):
        cues += [{"start": len(cues), "end": len(cues) + 1, "text": "buy more soap"}] * (n in adverts)
        lines.append({"start": None, "end": None, "text": "Ann: " + " ".join(f"w{n}x{m}" for m in range(length))})
        expected.append(len(cues))
        cues.append({"start": len(cues), "end": len(cues) + 1, "text": lines[-1]["text"][5:]})
    assert [line["start"] for line in align(lines, cues).lines] == expected


def test_real_episodes_align_in_order(shared_data):
    for _, row in summscreen3d(shared_data / "summscreen3d"):
        transcript, captions = (fields.lines(name, row[name], Path()) for name in ("transcript", "closed_captions"))
        starts = [line["start"] for line in align(transcript, captions).lines if spoken(line["text"])]
        timed = [start for start in starts if start is not None]
        assert len(timed) >= 0.9 * len(starts) and timed == sorted(timed)


@pytest.mark.parametrize("inputs", [None, "video", "text"])
def test_each_level_is_written_from_sparser_frames_and_the_level_below(server, generate, inputs):
    def model(seen):
        level = re.search(r"frames of a (\w+)|describe the (\w+)'s", seen.text)
        return f"{level[1] or level[2]}:{len(seen.images)}:{len((seen.tagged('parts') or '').split())}"

    server.judge = model
    rows = [{"id": "v", "video": make_video("a.mp4"), "reference": "All."}]
    _, made = generate("recursive", rows, clip_seconds=2, segment_seconds=6, inputs=inputs)
    shown, read = 8 * (inputs != "text"), inputs != "video"
    assert [row["candidate"] for row in made] == [
        *["clip:4:0"] * 5, f"segment:{shown}:{3 * read}", f"segment:{shown}:{2 * read}", f"video:{shown}:{2 * read}"
    ]  # fmt: skip
    assert [(row["id"], "references" in row) for row in made[-2:]] == [("v:6:10", False), ("v", True)]
    files = sorted(Path("run").glob("sft-*.jsonl"))
    assert [[len(row["images"]) for row in read_rows(file)] for file in files] == [[4] * 5, [8] * 2, [8]]


def test_upper_levels_from_given_clips_and_no_video(server, generate):
    server.judge = lambda seen: Raw("x", "length") if "bad" in seen.text else f"({seen.tagged('parts')})"
    clips = [{"start": n * 4, "end": n * 4 + 4, "text": text} for n, text in enumerate(["cut", "fry", "bad", "bad"])]
    run, made = generate("recursive", [{"id": "v", "clips": clips}], segment_seconds=8, inputs="text")
    assert [(row["candidate"], row["flags"]) for row in made] == [("(cut\nfry)", []), ("((cut\nfry))", ["incomplete"])]
    assert any("level below missing" in warning for warning in run.warnings)


def test_an_edited_output_fails_the_replay_and_a_stray_option_is_refused(server, generate, cli):
    server.judge = planner
    generate("direct-summary", [{"id": 1, "transcript": "Hi."}])
    path = Path("run/generated.jsonl")
    path.write_text(path.read_text().replace("A summary", "A better summary"))
    assert "generated.jsonl, line 1" in cli("replay", "run").output
    assert "--gap does nothing" in cli("generate", "direct-summary", path, "--gap", 3, "-o", "x").stderr


@pytest.mark.parametrize("reply", [Raw("I'm unable to summarize this video."), "I'm sorry, I can't help with that."])
def test_a_refusal_is_not_written_as_the_summary(server, generate, reply):
    honest = "I'm sorry, I was wrong, Tom tells Mary."
    server.judge = lambda seen: reply if "Bang" in seen.text else honest
    run, made = generate("direct-summary", [{"id": 1, "transcript": "Bang."}, {"id": 2, "transcript": "Hi."}])
    assert list(run.scores.status) == ["refused", "ok"]
    assert [row["candidate"] for row in made] == [honest]


def test_a_labelled_model_generates(server):
    server.judge = lambda seen: "A greeting."
    rows, model = [{"id": 1, "transcript": "Hi."}], {"models": "hosted_vllm/a", "api_base": server.url}
    framejury.generate("direct-summary", rows, **model, label="tuned", out="written")
    assert [(vote["model"], vote["value"]) for vote in read_rows("written/votes.jsonl")] == [
        ("hosted_vllm/a@tuned", "A greeting.")
    ]
