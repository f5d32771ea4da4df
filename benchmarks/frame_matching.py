"""How many frames a vision judge matches to their own captions, on sequences that no default was tuned on.

FRAMEJURY_TEST_DATA=FOLDER python benchmarks/frame_matching.py [-m MODEL] [--split development]

The sequences, in frame_matching.jsonl, are model-written for the five clips in FOLDER/videos.
The default judge and its scoring were chosen on the development split. The held-out split has other frames and
captions, but of the same clips; do not tune on it. Exits 1 below the target.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import framejury

TARGET = 0.75


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", action="append", default=[], help="default: the embedded judge")
    parser.add_argument("--split", choices=["held-out", "development"], default="held-out")
    args = parser.parse_args()
    if not os.environ.get("FRAMEJURY_TEST_DATA"):
        parser.error("set FRAMEJURY_TEST_DATA to the folder that holds videos/")
    videos = Path(os.environ["FRAMEJURY_TEST_DATA"]).resolve() / "videos"
    rows = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]
    rows = [row | {"video": str(videos / row["video"])} for row in rows if row["system"] == args.split]
    frames = sum(len(row["times"]) for row in rows)

    with tempfile.TemporaryDirectory() as scratch:  # an empty cache, so that the model really runs
        start = time.perf_counter()
        run = framejury.run(
            "caption-matching", rows, models=args.model, out=Path(scratch, "run"), cache=Path(scratch, "cache")
        )
        seconds, summary = time.perf_counter() - start, run.summary
    print(summary.to_string(index=False))
    print(f"{len(rows)} sequences, {frames} frames, {seconds:.0f} s; chance is {len(rows) / frames:.2f}")
    return 0 if summary.set_index("metric").loc["frame-accuracy", "value"] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
