"""Reading data: 8 frames from an hour of video beside decoding all of it, and 200,000 rows in each format."""

import csv
import json
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from framejury.cache.store import Cache
from framejury.data import frames
from framejury.data.items import load_items
from framejury.schemas.item import Needs
from framejury.schemas.settings import DataSettings

ROWS, RATE, GOP = 200_000, 25, 250


def make_an_hour(path: Path) -> None:
    """Ten seconds of moving 320 x 240 H.264, encoded once and repeated."""
    picture = np.kron(np.random.default_rng(0).integers(0, 255, (30, 40, 3)), np.ones((8, 8, 1))).astype(np.uint8)
    with av.open(short := str(path.with_name("short.mp4")), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, width=320, height=240, options={"g": str(GOP)})
        for n in range(GOP):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, n, axis=1))))
        container.mux(stream.encode())
    with av.open(str(path), "w") as container:
        stream = None
        for repeat in range(360):
            with av.open(short) as source:
                stream = stream or container.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.dts is not None):
                    shift = int(repeat * GOP / RATE / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)


def timed(name: str, work) -> float:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{name}: {wall:.2f} s ({cpu:.2f} s of CPU)")
    return wall


with tempfile.TemporaryDirectory() as folder, Cache(Path(folder, "cache")) as cache:

    def load(data, **fields):
        return load_items(data, Needs("benchmark", fields), DataSettings(), cache.memo).checked().items

    make_an_hour(video := Path(folder, "hour.mp4"))
    row = [{"id": 1, "video": video}]
    ours = timed("8 frames, hashed, checked and decoded", lambda: frames.load(load(row, frames="images")[0].frames))
    everything = timed("decoding every frame", lambda: sum(1 for _ in av.open(str(video)).decode(video=0)))
    print(f"8 frames take 1/{everything / ours:.0f} of the time")

    rows = [
        [f"v{n}", f"A person does thing number {n} in a room.", f"Someone is doing thing {n}."] for n in range(ROWS)
    ]
    lines = (json.dumps({"id": id, "candidate": text, "references": [truth]}) + "\n" for id, text, truth in rows)
    Path(folder, "rows.jsonl").write_text("".join(lines))
    with Path(folder, "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "candidate", "reference"], *rows])
    del rows
    for name in ("rows.jsonl", "rows.csv"):
        timed(
            f"{ROWS:,} rows of {name}", lambda name=name: load(Path(folder, name), candidate="text", references="texts")
        )
