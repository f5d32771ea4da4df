import base64
import io

import pytest
from PIL import Image

from support.loopback import Raw

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
NONSENSE = Raw("Hmm.")


@pytest.fixture
def frames():
    for name, colour in COLOURS.items():
        Image.new("RGB", (32, 32), colour).save(f"{name}.png")
    return [f"{name}.png" for name in COLOURS]


def colour_of(seen):
    [image] = seen.images
    pixel = Image.open(io.BytesIO(base64.b64decode(image))).getpixel((0, 0))
    return list(COLOURS)[pixel.index(max(pixel))]


def match_by_colour(seen):
    return next((letter for letter, text in seen.options.items() if colour_of(seen) in text), max(seen.options))


def fact_judge(seen):
    """Facts are words. Those with "seen" are visual, and those with "heard" are in the transcript."""
    if sentence := seen.tagged("sentence"):
        return NONSENSE if "garbled" in sentence else sentence.rstrip(".").split()
    if claim := seen.tagged("claim"):
        return NONSENSE if "hard" in claim else claim.rstrip(".") in seen.tagged("text")
    if seen.tagged("transcript"):
        return NONSENSE if "odd" in seen.tagged("fact") else "heard" in seen.tagged("fact")
    return "visual" if "seen" in seen.tagged("fact") else "textual"


def episode(candidate, reference, **rest):
    return {"id": 1, "candidate": candidate, "references": [reference, "ignored"], "transcript": "Hi.", **rest}


REFERENCE = "seen1 seen2 seen3. heard1 heard2 heard3 heard4 heard5. told1 told2 told3 told4."
