"""Krippendorff's alpha with a 1,000-resample interval, on 100,000 items by 5 raters.

Times the whole `framejury reliability` command, which computes every other figure too, beside a bootstrap loop over
the krippendorff package. The loop is timed on 50 resamples and scaled to 1,000, without its start-up or file reading.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import krippendorff
import numpy as np
from measure import measure

ITEMS, RATERS, TIMED = 100_000, 5, 50

dice = np.random.default_rng(0)
ratings = np.clip(dice.integers(1, 6, (ITEMS, 1)) + dice.integers(-1, 2, (ITEMS, RATERS)), 1, 5).astype(float)
ratings[dice.random(ratings.shape) < 0.1] = np.nan

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "ratings.csv")
    rows = (f"{item},r{rater},{value:g}\n" for (item, rater), value in np.ndenumerate(ratings) if value == value)
    path.write_text("id,rater,value\n" + "".join(rows))
    done = measure([sys.executable, "-m", "framejury", "reliability", path, "--json"])

alpha = json.loads(done.output)["results"][0]
started = time.perf_counter()
for _ in range(TIMED):
    krippendorff.alpha(ratings[dice.integers(ITEMS, size=ITEMS)].T, level_of_measurement="ordinal")
theirs = (time.perf_counter() - started) * 1000 / TIMED
print(f"alpha: {alpha['value']:.6f} here, {krippendorff.alpha(ratings.T, level_of_measurement='ordinal'):.6f} there")
print(f"framejury reliability: {done.wall:.1f} s, {done.peak_mb:.0f} MB")
print(f"The loop: {theirs:.0f} s, {theirs / done.wall:.0f} times as long")
