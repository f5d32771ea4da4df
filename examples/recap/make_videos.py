"""Draw synthetic videos of moving shapes, and write their captions at three levels."""

import argparse
import json
import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import av
from PIL import Image, ImageDraw

SIDE, FPS = 64, 4
PLACES = {"grass": "#2c5a24", "sand": "#b39b6b", "road": "#444444", "water": "#1d4666"}
THINGS = list(product(["red", "yellow", "blue", "white", "black", "magenta"], ["square", "circle", "triangle"]))
# The change in x, y and radius during a clip, in pixels.
ACTIONS = {
    "moves left": (-20, 0, 0), "moves right": (20, 0, 0), "rises": (0, -20, 0), "falls": (0, 20, 0),
    "grows": (0, 0, 10), "shrinks": (0, 0, -10),
}  # fmt: skip
Clip = tuple[str, str, str, str]  # colour, shape, action and place


def story(rng: random.Random) -> tuple[list[Clip], list[dict]]:
    """Three segments of five one-second clips. A segment's lead is in three clips, and two other things in one each."""
    clips, rows, leads = [], [], []
    for place in rng.choices(list(PLACES), k=3):
        lead, *others = rng.sample(THINGS, 3)
        own = [(*thing, rng.choice(list(ACTIONS)), place) for thing in rng.sample([lead] * 3 + others, 5)]
        first, _, last = (clip[2] for clip in own if clip[:2] == lead)
        leads.append(" ".join(lead))
        text = f"on the {place} the {leads[-1]} first {first} and finally {last}"
        rows.append({"level": "segment", "start": len(clips), "end": len(clips) + 5, "text": text})
        clips += own
    for second, clip in enumerate(clips):
        rows.append({"level": "clip", "start": second, "end": second + 1, "text": "a {} {} {} on the {}".format(*clip)})
    text = f"from the {clips[0][3]} to the {clips[-1][3]} we follow the {' then the '.join(leads)}"
    return clips, [*rows, {"level": "video", "text": text}]


def draw(clip: Clip, rng: random.Random) -> Iterator[Image.Image]:
    colour, shape, action, place = clip
    middle = rng.uniform(26, 38), rng.uniform(26, 38), rng.uniform(13, 17)
    for frame in range(FPS):
        x, y, r = (at + change * (frame / (FPS - 1) - 0.5) for at, change in zip(middle, ACTIONS[action], strict=True))
        pen = ImageDraw.Draw(image := Image.new("RGB", (SIDE, SIDE), PLACES[place]))
        if shape == "triangle":
            pen.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], colour)
        else:
            (pen.ellipse if shape == "circle" else pen.rectangle)((x - r, y - r, x + r, y + r), colour)
        yield image


def encode(path: Path, clips: list[Clip], rng: random.Random) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "threads": "1"}, width=SIDE, height=SIDE)
        for clip in clips:
            for image in draw(clip, rng):
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--train", type=int, default=1000, help="the number of training videos")
    parser.add_argument("--test", type=int, default=200, help="the number of held-out videos")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.folder.exists():
        parser.error(f"{args.folder} exists already. Name a new folder.")
    if min(args.train, args.test) < 1 or args.train + args.test > 50_000:  # there are 93,312 different summaries
        parser.error("--train and --test must each be at least 1, and together at most 50000.")
    (args.folder / "videos").mkdir(parents=True)
    rng, summaries = random.Random(args.seed), set()
    for split, total in ("train", args.train), ("test", args.train + args.test):
        with (args.folder / f"{split}.jsonl").open("w") as file:
            while len(summaries) < total:
                clips, rows = story(rng)
                if rows[-1]["text"] not in summaries:  # so no held-out summary can be recited from training
                    summaries.add(rows[-1]["text"])
                    encode(args.folder / (name := f"videos/{len(summaries):05}.mp4"), clips, rng)
                    file.writelines(json.dumps({"video": name} | row) + "\n" for row in rows)


if __name__ == "__main__":
    main()
