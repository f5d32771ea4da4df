"""Krippendorff's alpha with a 1,000-resample interval, on 100,000 items by 5 raters.

Times it on an array, beside a bootstrap loop over the krippendorff package, which is timed on 50 resamples and scaled
to 1,000. Also times the whole `framejury reliability` command, which reads a file and computes every other figure too.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import krippendorff
import numpy as np
from measure import measure

from framejury.stats.agreement import krippendorff_alpha
from framejury.stats.resample import resample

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
resample(ratings, list(map(str, range(ITEMS))), lambda table, w: {0: krippendorff_alpha(table, w, "ordinal")}, seed=0)
ours = time.perf_counter() - started
started = time.perf_counter()
for _ in range(TIMED):
    krippendorff.alpha(ratings[dice.integers(ITEMS, size=ITEMS)].T, level_of_measurement="ordinal")
theirs = (time.perf_counter() - started) * 1000 / TIMED
print(f"alpha: {alpha['value']:.6f} here, {krippendorff.alpha(ratings.T, level_of_measurement='ordinal'):.6f} there")
print(f"framejury reliability: {done.wall:.1f} s, {done.peak_mb:.0f} MB")
print(f"Alpha and its interval: {ours:.1f} s. The loop: {theirs:.0f} s, {theirs / ours:.0f} times as long")
