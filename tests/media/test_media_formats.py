"""Containers, codecs and bit depths, on videos whose frames carry their own number."""

import random
from bisect import bisect_right
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pytest import approx

import framejury
from framejury import InputError
from framejury.media import frames as pixels
from support.data_files import load
from support.videos import VISUAL, shown

X264 = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}
OPEN = {"x264-params": X264["x264-params"] + ":open-gop=1"}
X265 = {"x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"}
PLAIN, B_FRAMES = {"g": "12"}, {"g": "12", "bf": "2"}
KINDS = [
    *((ending, "libx264", one) for ending in ("mp4", "mov", "mkv", "flv", "avi", "ts", "mpg") for one in (X264, OPEN)),
    *((ending, "libx265", X265) for ending in ("mp4", "ts")),
    *((ending, "mpeg4", one) for ending in ("mp4", "avi") for one in (PLAIN, B_FRAMES)),
    *((ending, "mpeg2video", one) for ending in ("ts", "mpg") for one in (PLAIN, B_FRAMES)),
    ("webm", "libvpx-vp9", PLAIN),
    ("ogv", "libvpx", PLAIN),
    ("flv", "flv", PLAIN),
    ("wmv", "wmv2", PLAIN | {"qmax": "2"}),
    ("gif", "gif", {}),
]
each_kind = pytest.mark.parametrize(("ending", "codec", "options"), KINDS)


def numbered(name, ticks, codec="libx264", options=X264, sound=0, muxer=None):
    """Frame n starts at ticks[n] 25ths of a second, and shows n in binary, above some noise."""
    noise = np.random.default_rng(0)
    with av.open(name, "w", options=muxer or {}) as container:
        layout = "rgb8" if codec == "gif" else "yuv420p"
        stream = container.add_stream(codec, rate=25, width=128, height=32, pix_fmt=layout, options=dict(options))
        stream.thread_count = 1
        if sound:
            audio = container.add_stream("aac", rate=48_000, layout="mono")
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 48_000 * sound), np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            container.mux(audio.encode(samples) + audio.encode())
        for n, tick in enumerate(ticks):
            picture = noise.integers(118, 138, (48 if layout == "yuv420p" else 32, 128), np.uint8)
            picture[:16] = np.repeat([255 * (n >> bit & 1) for bit in range(8)], 16)
            frame = av.VideoFrame.from_ndarray(picture, layout)
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return name


def numbers(images):
    return [sum(2**bit for bit in range(8) if image.getpixel((16 * bit + 8, 8))[1] > 128) for image in images]


def frames_of(row, **settings):
    return load([{"id": 1, **row}], VISUAL, **settings).items[0].frames


@each_kind
@pytest.mark.parametrize("seed", range(2))
def test_every_time_gives_the_frame_on_screen(ending, codec, options, seed):
    rng = random.Random(f"{ending}{codec}{options}{seed}")
    varies = seed == 1 and ending not in ("mpg", "ogv")  # these two do not stamp every frame
    ticks = [0, *accumulate(rng.choice([1, 1, 2, 7]) if varies else 1 for _ in range(rng.randrange(30, 50)))]
    ticks += [ticks[-1] + 1, ticks[-1] + 2]  # with B-frames, AVI stores no time for the last two
    start = 50 if seed == 1 and ending not in ("avi", "gif", "ogv") else 0
    video = numbered(f"a.{ending}", [start + tick for tick in ticks], codec, options)
    moments = [0, ticks[-1], *(rng.randrange(ticks[-1]) for _ in range(5))]
    frames = frames_of({"video": video, "times": [(tick + rng.choice([0, 0.5])) / 25 for tick in moments]})
    expected = [bisect_right(ticks, tick) - 1 for tick in moments]
    assert numbers(pixels.load(frames)) == expected
    assert numbers(pixels.load([frame])[0] for frame in frames[1:4]) == expected[1:4]
    assert frames_of({"video": video}, frames=1)[0].time == approx((ticks[-1] + 1) / 50, abs=0.15 if varies else 0.03)


@each_kind
def test_a_truncated_video_is_refused_though_the_frame_is_there(ending, codec, options):
    muxer = {"movflags": "faststart"} if ending in ("mp4", "mov") else {}
    whole = Path(numbered(f"a.{ending}", range(60), codec, options, muxer=muxer)).read_bytes()
    part = whole[: len(whole) * 3 // 5 | 1]
    for name, data in {"cut": part, "reserved": part.ljust(len(whole), b"\0")}.items():
        Path(f"{name}.{ending}").write_bytes(data)
        with pytest.raises(InputError, match=rf"{name}\.{ending} is (cut short|not a readable)"):
            shown({"video": f"{name}.{ending}", "times": [0.1]})


@pytest.mark.parametrize("ending", ["mp4", "mkv", "flv", "ts"])
def test_times_are_a_players_when_the_sound_starts_first_and_ends_last(ending):
    row = {"video": numbered(f"a.{ending}", range(25, 75), sound=6)}
    assert numbers(shown(row | {"times": [0.5, 1.43, 2.95]})) == [0, 10, 48]
    assert numbers(shown(row, frames=2)) == [12, 37]


@pytest.mark.parametrize(("ending", "codec", "options"), [("mkv", "libx264", X264), ("webm", "libvpx", PLAIN)])
def test_a_live_recording_is_refused_only_if_it_is_cut(ending, codec, options):
    video = Path(numbered(f"a.{ending}", range(45), codec, options, muxer={"live": "1"}))
    assert numbers(shown({"video": video.name}, frames=3)) == [7, 22, 37]
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(InputError, match="is cut short"):
        shown({"video": video.name})


def test_an_empty_raw_stream_is_refused():
    Path("a.h264").touch()
    with pytest.raises(InputError, match="it is empty"):
        shown({"video": "a.h264"})


def test_an_edit_list_hides_the_frames_before_its_start():
    assert numbers(shown({"video": numbered("a.mp4", range(-5, 45)), "times": [0, 1, 1.79]})) == [5, 30, 49]


def test_spans_past_the_end_are_cut_and_counted():
    video = numbered("a.mp4", range(100))
    rows = [{"id": end, "video": video, "start": 2, "end": end} for end in (4, 5, 6)]
    loaded = load(rows, VISUAL, frames=2)
    assert [numbers(pixels.load(item.frames)) for item in loaded.items] == [[62, 87]] * 3
    [warning] = loaded.warnings
    assert "past the end of the video in 2 rows" in warning
    for start, end in [(5, 6), (4, 6), (0, 100), (0, 3000)]:
        with pytest.raises(InputError, match=r"'(start|end)' holds"):
            shown({"video": video, "start": start, "end": end})


@pytest.mark.parametrize(
    ("name", "kind", "value", "decoder"),
    [
        ("a.png", "<u2", 2**15, 1),
        ("a.pgm", "<i4", 2**15, 2),
        ("a.tif", ">u2", 2**15, 2),
        ("a.tif", "<i4", 2**15, 2),
        ("a.tif", "<i4", 2**30, 2),
        ("a.tif", "<f4", 0.5, 2),
        ("a.tif", "<f4", 128, 1),
    ],
)
def test_mid_grey_stays_mid_grey_at_any_depth(name, kind, value, decoder):
    Image.fromarray(np.full((16, 16), value, kind)).save(name)
    [frame] = frames_of({"frames": name})
    assert pixels.load([frame])[0].getpixel((8, 8)) == approx((128,) * 3, abs=1) and frame.decoder == decoder


# BT.2408 puts a grey card (26 cd/m²) at 38% in PQ and HLG, and white (203) at 58% and 75%.
# In sRGB, 26 / 203 is 100, and white, compressed to 0.75, is 225.
@pytest.mark.parametrize(
    ("transfer", "levels", "greys"),
    [(1, [0, 0.5, 1], [0, 128, 255]), (16, [0, 0.38, 0.58], [0, 100, 225]), (18, [0, 0.38, 0.75], [0, 100, 225])],
)
def test_ten_bit_and_hdr_video(transfer, levels, greys):
    options = {"color_trc": str(transfer), "colorspace": "9", "color_primaries": "9", "qp": "0"}
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=1, width=32, height=32, pix_fmt="yuv420p10le", options=options)
        for level in levels:
            frame = av.VideoFrame(32, 32, "yuv420p10le")
            for plane, value in zip(frame.planes, (round(64 + 876 * level), 512, 512), strict=True):
                plane.update(np.full(plane.buffer_size // 2, value, "<u2").tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    frames = frames_of({"video": "a.mp4"}, frames=3)
    assert [image.getpixel((8, 8))[1] for image in pixels.load(frames)] == approx(greys, abs=3)
    assert frames[0].decoder == (1 if transfer == 1 else 2)


@pytest.mark.parametrize(
    ("ending", "codec", "options"),
    [(ending, "libx264", X264) for ending in ("mkv", "ts", "avi")] + [("avi", "mpeg4", PLAIN), ("flv", "flv", PLAIN)],
)
def test_frames_keep_their_keys_unless_the_file_was_read_wrongly(ending, codec, options):
    video = numbered(f"a.{ending}", range(60), codec, options)
    new = frames_of({"video": video, "times": [n / 25 for n in range(30)]})
    try:
        was_right = numbers(pixels.load([replace(frame, decoder=1)])[0] for frame in new) == list(range(30))
    except InputError:
        was_right = False
    assert ("decoder" not in new[0].spec()) == was_right


def test_a_marked_run_replays_and_a_warm_one_opens_no_video(server, judge, monkeypatch):
    server.judge = lambda seen: 4
    rows = [{"id": 1, "candidate": "x", "video": numbered("a.avi", range(50))}]
    assert framejury.replay(judge("alignment", rows)).ok
    asked = len(server.requests)
    monkeypatch.setattr(av, "open", lambda *args, **options: pytest.fail("the video was opened"))
    judge("alignment", rows)
    assert len(server.requests) == asked
