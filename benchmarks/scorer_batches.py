"""`Scorer` and pycocoevalcap on the same random batches, in turns. overlap.py runs this and prints the result.

python scorer_batches.py ROWS.jsonl METRICS CACHE

pycocoevalcap is given every text already tokenized, and its Java METEOR stays running. Scorer tokenizes the candidates
inside the timed call.
"""

import json
import random
import resource
import sys
import time
from pathlib import Path
from statistics import median

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from framejury import Scorer
from framejury.metrics.overlap.corpus import ptb

SIZE, WARM_UP, TIMED, MORE = 256, 10, 20, 200
PEERS = {"bleu-4": Bleu, "meteor": Meteor, "rouge-l-coco": Rouge, "cider-d": Cider}


def timed(work, *given):
    wall, cpu = time.perf_counter(), time.process_time()
    work(*given)
    return time.perf_counter() - wall, time.process_time() - cpu


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def coco(peers, truth, said):
    for peer in peers:
        peer.compute_score(truth, said, **({"verbose": 0} if isinstance(peer, Bleu) else {}))


def main(path, metrics, cache):
    rows = [json.loads(line) for line in Path(path).read_bytes().splitlines()]
    peers, draw = [PEERS[name]() for name in metrics.split(",")], random.Random(0)
    start = time.perf_counter()
    scorer = Scorer(metrics, {row["id"]: row["references"] for row in rows}, cache=cache)
    found = {"prepare": time.perf_counter() - start}
    times = {"ours": [], "theirs": []}
    for _ in range(WARM_UP + TIMED):
        batch = draw.sample(rows, SIZE)
        times["ours"].append(timed(scorer, [row["id"] for row in batch], [row["candidate"] for row in batch]))
        truth = {row["id"]: [" ".join(ptb(text)) for text in row["references"]] for row in batch}
        said = {row["id"]: [" ".join(ptb(row["candidate"]))] for row in batch}
        times["theirs"].append(timed(coco, peers, truth, said))
    for tool, taken in times.items():
        found[tool] = [median(column) for column in zip(*taken[WARM_UP:], strict=True)]
    found["peaks"] = [peak_mb()]
    for step in range(MORE):  # with candidates that it has never seen
        batch = draw.sample(rows, SIZE)
        scorer([row["id"] for row in batch], [f"{row['candidate']} step{step}" for row in batch])
    print(json.dumps(found | {"peaks": [*found["peaks"], peak_mb()], "more": MORE}))


if __name__ == "__main__":
    main(*sys.argv[1:])
