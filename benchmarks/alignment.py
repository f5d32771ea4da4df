"""Timing the SummScreen3D transcripts in FRAMEJURY_TEST_DATA against their closed captions.

There are no true times to check against. A line that shares no word with its captions is timed by the lines around it.
"""

import os
import time
from pathlib import Path

from framejury.data import fields
from framejury.data.readers.formats import summscreen3d
from framejury.pipelines.alignment import align, silent_clips, spoken

for _, row in summscreen3d(Path(os.environ["FRAMEJURY_TEST_DATA"], "summscreen3d")):
    transcript, captions = (fields.lines(name, row[name], Path()) for name in ("transcript", "closed_captions"))
    started = time.perf_counter()
    lines, confirmed = align(transcript, captions)
    seconds = time.perf_counter() - started
    dialogue = [line for line in lines if spoken(line["text"])]
    starts = [line["start"] for line in dialogue if line["start"] is not None]
    print(
        f"{row['id']}: {len(dialogue)} lines in {seconds:.2f} s; {len(starts) / len(dialogue):.0%} timed, "
        f"{'in' if starts == sorted(starts) else 'OUT OF'} order; "
        f"{sum(not line['guessed'] for line in dialogue) / len(dialogue):.0%} share a word with their captions; "
        f"{confirmed:.0%} of the longer ones share three in a row; {len(list(silent_clips(lines, 15)))} silent clips"
    )
