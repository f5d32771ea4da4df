"""The warning that a judge will not hear a video's sound."""

import numpy as np
import pytest

import framejury
from support.manual_stand_ins import answer
from support.talks import music, silence, write

BLACK = np.zeros((48, 64, 3), np.uint8)


@pytest.fixture
def row():
    return {"id": "a", "candidate": "A band plays.", "video": str(write("loud.mp4", sound=music(1)))}


def warnings(rows, protocol="likert", **settings):
    checked = framejury.check(rows, protocol, **settings)
    assert checked.ok
    return checked.warnings


@pytest.mark.parametrize("protocol", ["likert", "grounding", "plan-summary"])
def test_rows_with_sound_and_no_transcript_get_one_warning(row, protocol):
    (warning,) = warnings([row | {"id": "told", "transcript": "Hello."}, row, row | {"id": "b"}], protocol)
    assert warning.startswith("data, row 2: 2 rows have a video with sound")
    assert "framejury transcribe" in warning


def test_no_warning_if_nothing_is_lost(row):
    quiet, mute = write("quiet.mp4", sound=silence(1)), "mute.mp4"
    write(mute, [BLACK] * 2)
    assert warnings([row | {"video": quiet}]) == warnings([row | {"video": mute}]) == []
    assert warnings([row | {"transcript": []}]) == warnings([row], native="audio") == []
    assert warnings([row | {"captions": ["One.", "Two."]}], "caption-matching") == warnings([row], "keyframes") == []


@pytest.mark.slow
def test_a_run_on_a_long_video_warns_once(row, judge, server, caplog):
    server.judge = answer
    video = write("long.mp4", [BLACK] * 150, 1, music(1))
    run = judge("likert", [row | {"video": video}])
    assert sum("no transcript" in warning for warning in run.warnings) == 1
    assert sum("a video with sound" in message for message in caplog.messages) == 1
