"""Frames from video, on clips whose brightness tells the time."""

import base64
import io
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pytest import approx

import framejury
from framejury import InputError
from support.videos import make_video, shown, tenths


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mov", "libx264"),
        ("a.mkv", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mpeg4"),
        ("a.avi", "libx264"),
        ("a.ts", "libx264"),
    ],
)
def test_each_container_gives_the_frame_at_each_time(name, codec):
    row = {"video": make_video(name, codec=codec, sound=name == "a.mp4"), "times": [9.9, 0, 4.45, 4.5]}
    assert tenths(row) == approx([99, 0, 44, 45], abs=1.6)


def test_sampling_by_count_or_rate_within_a_span():
    row = {"video": make_video("a.mp4")}
    assert tenths(row, frames=2) == approx([25, 75], abs=1.1)
    assert tenths(row | {"start": "0:04", "end": "7,0"}, fps=1) == approx([45, 55, 65], abs=1.1)
    assert len(tenths(row)) == 8
    with pytest.raises(InputError, match="past the end"):
        tenths(row | {"times": [250]})


def test_a_variable_frame_rate_gives_the_frame_on_screen():
    row = {"video": make_video("a.mp4", [0, 1, 2, 40, 41, 90, 91]), "times": [3.5, 4.0, 8.9]}
    assert tenths(row) == approx([2, 40, 41], abs=1.1)


def test_a_phones_rotation_is_applied():
    [image] = shown({"video": make_video("a.mp4", rotation=-90), "times": [0]})
    assert image.size == (32, 64) and image.getpixel((29, 2))[0] > 200  # turned clockwise: top left goes to top right
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 32)).save("a.jpg", exif=exif)
    assert shown({"frames": "a.jpg"}, max_side=32)[0].size == (16, 32)


def test_a_tag_that_is_not_utf_8_does_not_keep_a_video_from_being_read():
    whole = Path(make_video("a.avi", codec="mpeg4")).read_bytes()
    assert whole.count(b"Lavf") == 1  # the name of the program that wrote it
    Path("a.avi").write_bytes(whole.replace(b"Lavf", "Café".encode("cp1252")))
    assert tenths({"video": "a.avi", "times": [4.5]}) == approx([45], abs=1.6)


def test_a_video_that_was_cut_short_is_found_before_any_call():
    whole = Path(make_video("a.mp4", options={"movflags": "faststart"})).read_bytes()
    Path("a.mp4").write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(InputError, match=r"a\.mp4 is cut short"):
        tenths({"video": "a.mp4"})


def test_a_folder_of_frames_is_in_natural_order_and_found_by_id():
    Path("media/clip").mkdir(parents=True)
    for n in (10, 2, 1):
        Image.new("RGB", (64, 32), (2 * n + 20,) * 3).save(f"media/clip/frame{n}.png")
    assert tenths({"frames": "media\\clip"}) == tenths({"video": "clip"}, media_root="media") == [1, 2, 10]
    assert tenths({}, media_root="media", frames=1) == [2]


def test_limits_on_pixels_and_frames():
    Image.new("1", (10_000, 9_000)).save("huge.png")
    with pytest.raises(InputError, match="the limit is 80,000,000 pixels"):
        shown({"frames": "huge.png"})
    with pytest.raises(InputError, match="a call takes 1 to 256"):
        shown({"frames": ["huge.png"] * 257})


def test_native_video_and_audio_go_only_to_gemini(server, judge, monkeypatch):
    for name in ("GEMINI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "unused")
    server.judge = lambda seen: 4
    row, gemini = {"id": 1, "candidate": "x", "video": make_video("a.mp4", sound=True)}, ["gemini/gemini-2.5-flash"]
    run = judge("alignment", [row], gemini, native="video")
    assert base64.b64decode(*server.requests[0].images) == Path("a.mp4").read_bytes()
    assert "frames:native-video" in run.signature and framejury.replay(run).ok
    judge("alignment", [row | {"start": 2, "end": 5}], gemini, native="audio", frames=2)
    *frames, sound = server.requests[1].images
    assert len(frames) == 2 and av.open(io.BytesIO(base64.b64decode(sound))).duration / 1e6 == approx(3, abs=0.25)
    with pytest.raises(InputError, match="not known to take --native video"):
        judge("alignment", [row], ["anthropic/claude-sonnet-4-5"], native="video")
    with pytest.raises(InputError, match="has no sound"):
        judge("alignment", [row | {"video": make_video("mute.mp4")}], gemini, native="audio")
    assert len(server.requests) == 2


def recorded(name, form, picture, sound):
    """Two seconds of picture and sound, whose clock starts at 10."""
    with av.open(name, "w", format=form) as file:
        video, audio = file.add_stream(picture, 25, width=64, height=48), file.add_stream(sound, 48_000)
        for n in range(50):
            frame = av.VideoFrame.from_image(Image.new("RGB", (64, 48), (5 * n, 0, 0)))
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 1920), "float32"), "flt", "mono")
            frame.pts, silence.pts, silence.sample_rate = 250 + n, (250 + n) * 1920, 48_000
            file.mux([*video.encode(frame), *audio.encode(silence)])
        file.mux([*video.encode(), *audio.encode()])
    return {"id": name, "candidate": "x", "video": name}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "kind", "mark"),
    [
        (("a.mkv", "matroska", "libx264", "aac"), "video/mp4", b"ftypisom"),
        (("a.ts", "mpegts", "libx264", "aac"), "video/mp4", b"ftypisom"),
        (("a.m4v", "mp4", "libx264", "aac"), "video/mp4", b"ftypisom"),
        (("a.mp4", "matroska", "libvpx", "libopus"), "video/webm", b"webm"),
        (("a.webm", "webm", "libvpx", "libopus"), "video/webm", b"webm"),
        (("a.mov", "mov", "libx264", "aac"), "video/mov", b"ftypqt"),
        (("a.flv", "flv", "libx264", "aac"), "video/x-flv", b"FLV"),
    ],
)
def test_native_video_has_a_listed_type_that_is_true_of_its_bytes(server, judge, monkeypatch, file, kind, mark):
    monkeypatch.setenv("GEMINI_API_KEY", "unused")
    server.judge = lambda seen: 4
    assert judge("alignment", [recorded(*file)], ["gemini/gemini-2.5-flash"], native="video").ok
    sent = server.requests[0].body["contents"][0]["parts"][0]["inline_data"]
    data = base64.b64decode(sent["data"])
    assert sent["mime_type"] == kind and mark in data[:64]
    with av.open(io.BytesIO(data)) as video:
        times = [frame.time for frame in video.decode(video=0)]
        assert len(times) == 50 and times == sorted(times) and video.streams.audio
        assert times[0] < 0.1 or data == Path(file[0]).read_bytes()


def test_native_video_that_no_listed_type_holds_is_refused_before_any_call(server, judge, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "unused")
    rows = [recorded("a.mp4", "mp4", "libx264", "aac"), recorded("b.mkv", "matroska", "ffv1", "aac")]
    with pytest.raises(InputError, match=r"b\.mkv holds aac and ffv1"):
        judge("alignment", rows, ["gemini/gemini-2.5-flash"], native="video")
    assert not server.requests


def test_the_real_clips_decode(shared_data):
    for path in (shared_data / "videos").iterdir():
        images = shown({"video": path})
        assert len(images) == 8 and len({image.tobytes() for image in images}) > 1
