"""Each spoken line arrives once, and a segment gets only its own."""

import json
from pathlib import Path

import pytest

from framejury.data.items import load_items
from framejury.data.transcripts import read_lines
from framejury.schemas.errors import InputError
from framejury.schemas.item import Needs
from framejury.schemas.settings import DataSettings

SAID = [(0, 2, '"Stop," she said'), (2, 4, "why"), (4, 6, "it is red")]
WHISPER = [{"start": start, "end": end, "text": f" {text}"} for start, end, text in SAID]
REQUIRED = Needs("test", {"transcript": "text"})


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return name


def read(name, content):
    return [(line["start"], line["end"], line["text"]) for line in read_lines(Path(save(name, content)))]


def subtitles(form, cues):
    blocks = [f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n" for start, end, text in cues]
    if form == "vtt":
        return "\n".join(["WEBVTT\n", *blocks])
    return "\n".join(f"{n}\n{block.replace('.', ',', 2)}" for n, block in enumerate(blocks, 1))


def load(rows, needs=REQUIRED, **given):
    rows = [{"id": n, "transcript": save("talk.json", WHISPER)} | row for n, row in enumerate(rows)]
    return load_items(rows, needs, DataSettings(**given), None).checked()  # no media, so nothing to remember


@pytest.mark.parametrize("form", ["vtt", "srt"])
@pytest.mark.parametrize("held", [True, False])
def test_rolling_captions_give_each_line_as_often_as_it_is_said(form, held):
    said = ["we go on", "row the boat", "row the boat", "2020", "the end"]
    cues = []
    for n, (before, line) in enumerate(zip([" ", *said], said, strict=False)):
        timed = line.replace(" ", "<00:00:01.000><c> </c>") if form == "vtt" else line
        cues.append((n, n + 0.99, f"{before}\n{timed}"))
        if held:
            cues.append((n + 0.99, n + 1, f"{line}\n "))
    assert read(f"auto.{form}", subtitles(form, cues)) == [(n, n + 0.99, line) for n, line in enumerate(said)]


def test_ordinary_subtitles_keep_their_repeats():
    texts = ["No!", "No!", "No!\nNot that.", "Why\nnot?", "Because."]
    found = read("film.srt", subtitles("srt", [(n, n + 1, text) for n, text in enumerate(texts)]))
    assert [text for *_, text in found] == ["No!", "No!", "No! Not that.", "Why not?", "Because."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("whisper.json", {"text": "all of it", "segments": WHISPER}),
        (
            "cpp.json",
            {"transcription": [{"offsets": {"from": a * 1000, "to": b * 1000}, "text": t} for a, b, t in SAID]},
        ),
        ("pipeline.json", {"text": "all of it", "chunks": [{"timestamp": [a, b], "text": t} for a, b, t in SAID]}),
        ("api.json", [{"start": a, "duration": 6 - a, "text": t} for a, _, t in SAID]),
        (
            "auto.json3",
            {
                "events": [{"tStartMs": 0, "id": 1}, {"tStartMs": 0, "segs": [{"utf8": "\n"}]}]
                + [
                    {"tStartMs": a * 1000, "dDurationMs": 6000 - a * 1000, "segs": [{"utf8": t[:2]}, {"utf8": t[2:]}]}
                    for a, _, t in SAID
                ]
            },
        ),
        ("whisper.tsv", "start\tend\ttext\r\n" + "".join(f"{a * 1000}\t{b * 1000}\t{t}\r\n" for a, b, t in SAID)),
    ],
)
def test_recognisers_files(name, content):
    assert read(name, content) == SAID


def test_speakers_an_open_end_and_silence():
    assert read("x.json", {"segments": [WHISPER[1] | {"speaker": "SPEAKER_01"}]}) == [(2, 4, "SPEAKER_01: why")]
    assert read("x.json", {"chunks": [{"timestamp": [4.0, None], "text": " so"}]}) == [(4, 4, "so")]
    assert read("x.json", {"text": "", "segments": []}) == []
    assert read("x.json", {"text": " Hello."}) == [(None, None, "Hello.")]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.json", {"words": ["a"]}, r"What is there: words\[\]"),
        ("x.json", {"segments": [{"start": "soon", "text": "a"}]}, "entry 1: 'start' holds 'soon'"),
        ("x.json", [{"start": 1}], "entry 1 has no text"),
        ("x.tsv", "start\tend\ttext\n0\t2.5\ta\n", "look like seconds"),
        ("x.tsv", "a\tb\n", "the columns start, end and text"),
    ],
)
def test_other_files_are_refused(name, content, words):
    with pytest.raises(InputError, match=words):
        read(name, content)


@pytest.mark.parametrize(("edge", "first"), [(2.9, 1), (3, 1), (3.1, 2), ("0:04", 2)])
def test_neighbouring_segments_share_no_line(edge, first):
    texts = [text for *_, text in SAID]
    items = load([{"until": edge}, {"start": edge}, {}], columns={"end": "until"}).items
    assert [item.transcript.split("\n") for item in items] == [texts[:first], texts[first:], texts]


def test_a_segment_with_no_speech():
    loaded = load([{"start": 7, "end": 9}], Needs("test", {"transcript": "text"}, ("transcript",)))
    assert loaded.items[0].transcript == "" and "1 row has no speech" in loaded.warnings[0]
    with pytest.raises(InputError, match="no line of 'transcript' is between"):
        load([{"start": 7, "end": 9}])


def test_an_untimed_transcript_is_sent_whole_with_a_warning():
    loaded = load([{"transcript": "a\nb", "start": 1, "end": 2}])
    assert loaded.items[0].transcript == "a\nb" and "transcript with no times" in loaded.warnings[0]


def test_rolling_captions_in_a_span_are_read_once():
    rolling = save("auto.srt", subtitles("srt", [(0, 1, "a"), (1, 1.01, "a"), (1.01, 2, "a\nb")]))
    rows = [{"transcript": rolling, "start": 1, "end": 2}]
    assert load(rows).items[0].transcript == "b"


@pytest.mark.parametrize(
    "times", [[(0, 14), (14, 29), (0, 12)], [(0, 29), (0.5, 25)], [(0, 14), (27, 1)], [(40, 50), (20, 25)]]
)
@pytest.mark.parametrize("form", ["chunks", "srt", "inline"])
def test_a_clock_that_starts_again_is_refused_where_times_are_used(times, form):
    transcript = {
        "chunks": save("a.json", {"chunks": [{"timestamp": pair, "text": str(pair)} for pair in times]}),
        "srt": save("a.srt", subtitles("srt", [(*pair, str(pair)) for pair in times])),
        "inline": [{"start": start, "end": end, "text": "words"} for start, end in times],
    }[form]
    with pytest.raises(InputError, match="the clock of 'transcript' goes back"):
        load([{"transcript": transcript, "start": 0, "end": 14}])
    with pytest.raises(InputError, match="the clock of 'transcript' goes back"):
        load([{"transcript": transcript}], Needs("test", {"transcript": "segments"}))
    assert len(load([{"transcript": transcript}]).items[0]["transcript"].splitlines()) == len(times)


def test_speakers_may_overlap():
    lines = [{"start": 3, "end": 8, "text": "one"}, {"start": 2, "end": 6, "text": "two"}]
    assert load([{"transcript": lines, "end": 9}]).items[0]["transcript"] == "one\ntwo"
