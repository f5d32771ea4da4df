"""Talks whose words, slides and times are known: a Piper voice, and slides drawn here."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

RATE = 22_050  # the voices'
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
}


@cache
def _voice(name):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    model, config = (hf_hub_download("rhasspy/piper-voices", VOICES[name] + ending) for ending in ("", ".json"))
    return PiperVoice.load(model, config)


@cache
def say(text, voice="ljspeech"):
    """Samples at RATE, with no silence at either end. Without noise, the voice says it alike each time."""
    from piper import SynthesisConfig

    chunks = _voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks]) / 2
    loud = np.flatnonzero(abs(samples) > 0.01)
    return samples[loud[0] : loud[-1]]


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def music(seconds):
    """Plucked chords over a drum."""
    time, dice = np.arange(RATE // 2) / RATE, np.random.default_rng(0)
    beats = []
    for root in dice.choice([0, 2, 4, 5, 7, 9], int(seconds * 2)):
        pitches = [220 * 2 ** ((root + step) / 12) for step in (0, 4, 7)]
        chord = sum(np.sin(2 * np.pi * pitch * n * time) / n for pitch in pitches for n in range(1, 6))
        beats.append(0.08 * chord * np.exp(-3 * time) + 0.1 * dice.normal(size=len(time)) * np.exp(-40 * time))
    return np.concatenate(beats).astype(np.float32)


def slide(lines, size=(640, 360)):
    """A title and its lines, as an array."""
    image, unit = Image.new("RGB", size, "white"), size[1] / 360
    for n, line in enumerate(lines):
        font = ImageFont.load_default(unit * (18 if n else 26))
        ImageDraw.Draw(image).text((40 * unit, (25 + 45 * n) * unit), line, fill="black", font=font)
    return np.asarray(image)


def write(path, pictures=None, fps=2, sound=None, rate=RATE, layout="mono", sound_from=0.0, picture_from=0):
    """`pictures` are arrays, and `sound` has RATE; it is stored at `rate`. By default the picture is blank."""
    if pictures is None:
        pictures = [np.zeros((48, 64, 3), np.uint8)] * round((sound_from + len(sound) / RATE) * fps)
    with av.open(str(path), "w") as file:
        video = file.add_stream("libx264", fps, options={"preset": "ultrafast", "threads": "1"})
        audio = None if sound is None else file.add_stream("aac", rate, layout=layout, bit_rate=48_000)
        last = None
        for n, picture in enumerate(pictures):
            if picture is not last:
                last, frame = picture, av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p")
            if not n:
                video.height, video.width = picture.shape[:2]
            frame.pts, frame.time_base = n + picture_from * fps, Fraction(1, fps)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            for at in range(0, len(sound), RATE):
                frame = av.AudioFrame.from_ndarray(sound[None, at : at + RATE], "flt", "mono")
                frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(sound_from * RATE) + at
                file.mux(audio.encode(frame))
            file.mux(audio.encode())
    return path


if __name__ == "__main__":  # makes the manual's example
    parts = [
        (["Judging video summaries"], "Today I will show how we judge the summary of a video."),
        (
            ["Method", "Split it into claims", "Check each claim"],
            "We split the summary into claims, and check each one.",
        ),
        (["Result", "Close to human ratings"], "The scores are close to the ratings that people give."),
    ]
    spoken = [np.concatenate([silence(0.5), say(text), silence(5)])[: 5 * RATE] for _, text in parts]
    drawn = [picture for lines, _ in parts for picture in [slide(lines)] * 10]
    write(Path(__file__).parents[2] / "examples/talks/judging.mp4", drawn, sound=np.concatenate(spoken), rate=16_000)
