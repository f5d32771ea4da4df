"""`transcribe`, with the real speech detector and whisper-tiny, on speech whose words and times are known."""

import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import framejury
from framejury.data.transcripts import read_lines
from framejury.transcription import recording
from framejury.transcription import speech as speech_detection
from framejury.transcription.folder import webvtt
from framejury.transcription.recording import Line, NotTranscribed, SoundReader, sound
from framejury.transcription.speech import Speech
from support.commands import read_rows, write_rows
from support.manual_stand_ins import answer
from support.talks import RATE, music, say, silence, write

pytest.importorskip("silero_vad")
pytest.importorskip("piper")

from framejury.transcription import whisper

TINY = "openai/whisper-tiny"
FIRST, SECOND = "The weather is cold this morning.", "Please open the window and close the door."


def words(text):
    return re.findall(r"[a-z']+", text.lower())


def transcribe(videos, out="out", **settings):
    outcome = framejury.transcribe(videos, out, model=TINY, **settings)
    return outcome, {row["id"]: row["transcript"] for row in read_rows(Path(out, "transcripts.jsonl"))}


def statuses(outcome):
    return dict(zip(outcome.summary["id"], outcome.summary["status"], strict=True))


def write_sound(name, codec, *tracks, layout="mono"):
    """A file with no picture. Each track has a row of samples for each channel."""
    with av.open(name, "w") as file:
        streams = [file.add_stream(codec, RATE, layout=layout) for _ in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.atleast_2d(track), "fltp", layout)
            frame.sample_rate, frame.pts = RATE, 0
            file.mux([*stream.encode(frame), *stream.encode()])
    return Path(name)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A folder with talk.mkv, which is in the cache beside it. Its sound starts 3 s after its picture.

    The sound is 4 s of music, the first sentence, 16 s of silence, and the second sentence.
    `killed` holds what was on the disk when the second piece began, which is all that a kill would leave.
    """
    home = tmp_path_factory.mktemp("talk")
    samples = np.concatenate([music(4), silence(1), say(FIRST), silence(16), say(SECOND), silence(1)])
    write(home / "talk.mkv", sound=samples, rate=44_100, layout="stereo", sound_from=3)
    read_piece = Speech._piece

    def copy_first(speech, reader, piece, language):
        for name in ("out", "cache") if piece.start > 20 else ():
            shutil.copytree(home / name, home / "killed" / name)
        return read_piece(speech, reader, piece, language)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Speech, "_piece", copy_first)
        transcribe(home / "talk.mkv", home / "out", cache=home / "cache")
    return home


@pytest.fixture
def cached(talk, monkeypatch):
    """videos/talk.mkv, for which Whisper need not and must not run."""
    monkeypatch.setenv("FRAMEJURY_CACHE", str(shutil.copytree(talk / "cache", Path("cache").resolve())))
    monkeypatch.setattr(whisper.Whisper, "hear", None)
    Path("videos").mkdir()
    return Path(shutil.copy(talk / "talk.mkv", "videos"))


def test_times_hold_after_a_late_start_music_and_silence(talk):
    first, second = read_rows(talk / "out/transcripts.jsonl")[0]["transcript"]
    assert (words(first["text"]), words(second["text"])) == (words(FIRST), words(SECOND))
    pause = 8 + len(say(FIRST)) / RATE
    assert [first["start"], first["end"], second["start"], second["end"]] == pytest.approx(
        [8, pause, pause + 16, pause + 16 + len(say(SECOND)) / RATE], abs=0.4
    )
    assert read_lines(talk / "out/talk.vtt") == [first, second]
    assert json.loads((talk / "out/transcribe.json").read_text())["videos"][0]["language"] == "en"


def test_real_clips_give_their_words_or_none(shared_data):
    clips = [shared_data / "videos" / name for name in ("friday.mp4", "flower.webm", "bigbuckbunny.mp4")]
    outcome, lines = transcribe(clips)
    assert outcome.ok
    assert statuses(outcome) == {"friday": "ok", "flower": "empty", "bigbuckbunny": "empty"}
    assert lines["flower"] == lines["bigbuckbunny"] == []
    assert "tell me is the lord of the" in " ".join(words(" ".join(line["text"] for line in lines["friday"])))
    last = lines["friday"][-1]  # its published subtitles have this from 4.3 s to 6 s
    assert last["text"].endswith("stolen the crown jewels.")
    assert (last["start"], last["end"]) == pytest.approx((4.3, 6), abs=0.5)


def test_a_sentence_longer_than_a_piece_loses_and_doubles_no_word(monkeypatch):
    text = "we walked along the river and then we climbed the hill behind the old church and waited there for the sun "
    text += "to rise over the city while the birds were singing in the trees"
    monkeypatch.setattr(speech_detection, "LONGEST_PIECE", 7.0)
    path = write("long.mp4", sound=say(text), rate=8000)
    assert len(speech_detection.find_pieces(Path(path))) > 1
    lines = transcribe(path, language="English")[1]["long"]
    assert Levenshtein.editops(words(text), words(" ".join(line["text"] for line in lines))).as_list() == []


def test_a_long_stretch_is_cut_at_its_pauses_and_a_long_pause_is_left_out():
    voice = np.ones(100 * 125 // 4, np.float32)  # 100 s, in windows of 32 ms
    voice[[400, 700]] = voice[620:630] = voice[1400:1410] = 0  # two stops within words; pauses at 20 s and 45 s
    pieces = speech_detection.cut([(1, 30), (31, 70), (90, 95)], voice)
    edges = [edge for piece in pieces for edge in piece[:2]]
    assert edges == pytest.approx([0.6, 20, 20, 45, 45, 70.4, 89.6, 95.4], abs=0.1)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("plain.mp4", {"rate": 48_000, "layout": "5.1"}, 2),
        ("late.mp4", {"rate": 11_025, "sound_from": 5}, 7),
        ("late.ts", {"rate": 44_100, "layout": "stereo", "sound_from": 5}, 7),
        ("early.mkv", {"picture_from": 1}, 2),
    ],
)
def test_sound_is_on_the_players_clock(name, options, expected):
    beep = np.sin(np.arange(RATE, dtype=np.float32) / 8) / 2
    path = Path(write(name, sound=np.concatenate([silence(2), beep, silence(1)]), **options))
    samples = np.concatenate(list(sound(path)))
    assert np.flatnonzero(abs(samples) > 0.1)[[0, -1]] / 16_000 == pytest.approx([expected, expected + 1], abs=0.06)
    reader = SoundReader(path)
    for start, end in [(0, 10), (5, 40_000), (39_000, 39_500), (50_000, 10**6), (10**6, 10**7)]:
        assert np.array_equal(reader.read(start, end), samples[start:end])


@pytest.mark.parametrize("sign", [1, 0, -1])
def test_two_channels_never_cancel_each_other(sign):
    beep = np.sin(np.arange(RATE, dtype=np.float32) / 8) / 2
    path = write_sound("beep.wav", "pcm_s16le", np.stack([beep, sign * beep]), layout="stereo")
    assert np.concatenate(list(sound(path))).max() == pytest.approx((1 + abs(sign)) / 2 / 2**0.5, abs=0.01)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.mp3", "mp3"), ("a.mkv", "aac")])
def test_half_a_sound_file_is_unreadable(name, codec):
    path = write_sound(name, codec, music(3))
    recording.check(path, needs_sound=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(NotTranscribed, match="cut short"):
        recording.check(path, needs_sound=True)


def test_a_sound_track_that_is_not_read_gets_a_warning():
    (warning,) = transcribe(write_sound("two.mkv", "aac", silence(1), silence(1)))[0].warnings
    assert warning.startswith("Only the main sound track was read in 1 of the files, such as two.mkv")


@pytest.mark.parametrize(
    ("said", "doubtful"),
    [
        ([Line(0, 4, "One."), Line(5, 9, "Two.")], []),
        ([Line(0, 3, "One."), Line(6, 9, "Two.")], [1]),
        ([Line(0, 4, "One."), Line(4, 9, "[Speaking in German]")], [1]),
        ([], [1]),
    ],
)
def test_speech_that_gives_no_words_is_doubtful(said, doubtful, monkeypatch):
    heard = whisper.Heard(None, 9.0, {"en": 1.0}, 0.1)
    model = SimpleNamespace(hear=lambda _: heard, read=lambda *_: whisper.Decoded(said))
    monkeypatch.setattr(whisper, "Whisper", lambda _: model)
    monkeypatch.setattr(speech_detection, "find_pieces", lambda _: [speech_detection.Piece(1, 10, [(1, 10)])])
    outcome, _ = transcribe(write_sound("talk.wav", "pcm_s16le", silence(10)))
    assert outcome.summary["doubtful"][0] == doubtful
    assert len(outcome.warnings) == len(doubtful)


def test_a_loop_is_cut_where_it_first_repeats():
    said = ["Good morning.", *["Oh, look!"] * 4]
    lines = [Line(n, n + 1, text) for n, text in enumerate(said)]
    assert whisper.before_loop(lines) == lines[:2]
    assert whisper.before_loop(lines[:4]) == whisper.before_loop([Line(0, 1, "No, no, no, no! 1000000000")]) == []
    assert whisper.without_loops([Line(0, 9, "It is " + "the end of " * 9 + "it")]) == [
        Line(0, 9, "It is the end of it")
    ]


def test_a_killed_job_goes_on_from_its_last_piece(talk, monkeypatch):
    shutil.copytree(talk / "killed", ".", dirs_exist_ok=True)
    heard, hear = [], whisper.Whisper.hear
    monkeypatch.setattr(whisper.Whisper, "hear", lambda *given: heard.append(1) or hear(*given))
    transcribe(talk / "talk.mkv", cache="cache")
    assert len(heard) == 1
    assert Path("out/talk.vtt").read_text() == (talk / "out/talk.vtt").read_text()


def test_a_bad_video_gets_a_status_and_the_rest_go_on(cached, cli):
    write("videos/mute.mp4", [np.zeros((48, 64, 3), np.uint8)] * 4)
    write("videos/music.mp4", sound=music(5))
    Path("videos/half.mkv").write_bytes(cached.read_bytes()[:50_000])
    Path("videos/text.mp4").write_text("Not found")
    rows = [{"id": "gone", "video": "gone.mp4"}, {"id": "alien", "video": str(cached), "language": "Klingon"}]
    done = cli("transcribe", "videos", write_rows("rows.jsonl", rows), "-m", TINY, "-o", "out", "--json")
    assert done.exit_code == 1
    assert {result["id"]: result["status"] for result in json.loads(done.stdout)["results"]} == {
        "half": "unreadable",
        "music": "empty",
        "mute": "no-audio",
        "talk": "ok",
        "text": "unreadable",
        "gone": "unreadable",
        "alien": "unknown-language",
    }
    assert sorted(path.name for path in Path("out").glob("*.vtt")) == ["music.vtt", "talk.vtt"]
    assert [row["id"] for row in read_rows("out/transcripts.jsonl") if row["transcript"] is not None] == [
        "music",
        "talk",
    ]


def test_an_unclear_language_gets_a_status(talk, monkeypatch):
    unclear = whisper.Heard(None, 5.0, {"en": 0.2, "cy": 0.25}, 0.1)
    monkeypatch.setattr(whisper.Whisper, "hear", lambda *_: unclear)
    outcome, _ = transcribe(talk / "talk.mkv")
    assert (outcome.ok, statuses(outcome)) == (False, {"talk": "unknown-language"})
    assert "'cy', at 25%" in outcome.summary["reason"][0]


def test_a_sound_file_has_no_screen():
    write_sound("tone.wav", "pcm_s16le", silence(1))
    assert statuses(transcribe("tone.wav")[0]) == {"tone": "empty"}
    assert statuses(framejury.transcribe("tone.wav", "slides", source="screen")) == {"tone": "no-picture"}


def test_what_is_refused_before_any_work(cached, cli, monkeypatch):
    def refusal(*words):
        done = cli("transcribe", *words, "-o", "out")
        assert done.exit_code == 2
        return done.stderr

    assert "would both have the id 'talk'" in refusal("videos", shutil.copy(cached, "talk.mp4"))
    assert "holds no video" in refusal("cache")
    assert "is for speech" in refusal("videos", "--from", "screen", "--model", "openai/whisper-tiny")
    assert "line 1: there is no 'video'" in refusal(write_rows("rows.jsonl", [{"id": 1, "clip": "talk.mp4"}]))
    backwards = {"id": 1, "video": "talk.mp4", "start": 20, "end": 5}
    assert "line 1: 'end' (5) must be after 'start' (20)" in refusal(write_rows("rows.jsonl", [backwards]))
    monkeypatch.setitem(sys.modules, "silero_vad", None)
    assert "pip install '.[transcribe]'" in refusal("videos")
    assert not Path("out").exists()


def test_any_id_gets_a_file_of_its_own_inside_the_folder(cached):
    ids = ["../up", "a/b", "a_b", "Talk", "talk", "CON", ".hidden", "x" * 300, "第1回"]
    outcome, lines = transcribe([{"id": key, "video": str(cached)} for key in ids])
    files = [Path(file) for file in outcome.summary["file"]]
    assert list(lines) == ids
    assert set(files) == set(Path("out").glob("[!.]*.vtt"))
    assert len({file.name.casefold() for file in files}) == len(ids)
    assert [file.stem for file in files if file.stem in ids] == ["a_b", "第1回"]


def test_a_segment_gets_its_own_lines(cached):
    rows = [{"id": "early", "group": "talk", "end": 20}, {"id": "late", "group": "talk", "start": 20}]
    _, lines = transcribe(rows, media_root="videos")
    assert [[words(line["text"]) for line in one] for one in lines.values()] == [[words(FIRST)], [words(SECOND)]]


def test_a_segment_past_the_end_is_not_taken_for_silence(cached):
    outcome, _ = transcribe([{"id": "talk", "video": str(cached), "start": 20_000}])
    assert statuses(outcome) == {"talk": "unreadable"}
    assert "'start' is 20000, but" in outcome.summary["reason"][0]


def test_earlier_files_stay_when_the_rows_were_moved_away(cached):
    transcribe("videos")
    Path("out/transcripts.jsonl").rename("moved.jsonl")
    outcome, _ = transcribe(write("other.mp4", sound=silence(1)))
    assert len(read_lines(Path("out/talk.vtt"))) == 2
    assert "no longer has a row for 1 of the ids that the folder had, such as 'talk'" in outcome.warnings[0]
    assert list(transcribe("videos")[1]) == ["other", "talk"]


def test_only_its_own_unchanged_files_are_replaced(cached):
    Path("videos/talk.vtt").write_text("mine")
    with pytest.raises(framejury.InputError, match=r"talk\.vtt was not written by"):
        transcribe("videos", "videos")
    assert Path("videos/talk.vtt").read_text() == "mine"

    transcribe("videos")
    write("other.mp4", sound=silence(1))
    assert list(transcribe("other.mp4")[1]) == list(transcribe("videos")[1]) == ["talk", "other"]
    with pytest.raises(framejury.InputError, match="made in another way"):
        framejury.transcribe("videos", "out", source="screen")
    with pytest.raises(framejury.InputError, match="another video with the id 'talk'"):
        transcribe(shutil.copy("other.mp4", "talk.mp4"))
    Path("out/talk.vtt").write_text("corrected")
    with pytest.raises(framejury.InputError, match="edited since"):
        transcribe("videos")
    assert list(transcribe("videos", overwrite=True)[1]) == ["talk", "other"]
    assert len(read_lines(Path("out/talk.vtt"))) == 2


@pytest.mark.parametrize(
    "command",
    ["run likert", "run mfactsum", "run grounding", *(f"generate {name}" for name in (
        "plan-summary", "direct-summary", "silver-plan", "screenplay"
    ))],
)  # fmt: skip
def test_the_rows_go_straight_into_judges_and_pipelines(command, cached, cli, server):
    server.judge = answer
    _, lines = transcribe("videos")
    write_rows("rows.jsonl", [{"id": "talk", "candidate": "It is cold.", "references": ["It is a cold morning."]}])
    done = cli(
        *command.split(), "rows.jsonl", "--references", "out/transcripts.jsonl", "--media-root", "videos",
        "-m", "hosted_vllm/a", "--api-base", server.url, "-o", "run", "--min-coverage", "0",
    )  # fmt: skip
    assert done.exit_code == 0, done.output
    # silver-plan asks about the reference alone, and puts the transcript in its training rows.
    prompts = [Path("run/sft.jsonl").read_text()] if "silver" in command else [seen.text for seen in server.requests]
    assert any(all(line["text"] in prompt for line in lines["talk"]) for prompt in prompts)
    assert {row["status"] for row in read_rows("run/scores.jsonl")} <= {"ok", "undefined"}


AWKWARD = ["-->", "<b>", "</i>", "&", "&amp;", "{\\an8}", "\\N", "00:01.500", "1:02:03,5", "42", "NOTE", "<v A>", "é"]


@given(st.lists(st.lists(st.sampled_from([*AWKWARD, " ", "\n"]), max_size=6).map("".join), min_size=1, max_size=2))
def test_any_text_survives_in_webvtt(texts):
    texts = ["\n".join(filter(None, map(str.strip, text.split("\n")))) or "x" for text in texts]
    lines = [Line(3599.5 + n, 3600.25 + n, f"{text}\n{n}") for n, text in enumerate(texts)]
    Path("any.vtt").write_text(webvtt(lines), "utf-8")
    assert read_lines(Path("any.vtt")) == [line._replace(text=" ".join(line.text.split()))._asdict() for line in lines]
