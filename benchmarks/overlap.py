"""The overlap metrics: framejury beside pycocoevalcap, each as a whole process, with its children.

python benchmarks/overlap.py ACTIVITYNET_FOLDER [speed] [scorer] [each] [scale] [long] [dense] [soda]

The folder holds pairs.jsonl, paragraphs.jsonl, val_N.json and bmt_val_N.json. `speed` and `scorer`
need Java. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median_low

from measure import Measured, measure

HERE = Path(__file__).resolve().parent
FRAMEJURY = Path(sys.executable).with_name("framejury")
PARTS = ("speed", "scorer", "each", "scale", "long", "dense", "soda")
COCO = "bleu-1,bleu-2,bleu-3,bleu-4,meteor,rouge-l-coco,cider-d"
PUBLISHED = {"bleu-3": 4.63, "bleu-4": 1.99, "meteor": 10.90}  # BMT's, on true segments: the mean of both splits
LONG_ROWS = 200


def figures(run: Measured) -> dict[str, float]:
    return {result["metric"]: result["value"] for result in json.loads(run.output)["results"]}


class Bench:
    def __init__(self, data: Path, folder: Path, cache: Path) -> None:
        self.data, self.folder, self.cache, self.missed = data, folder, cache, False
        self.pairs = data / "pairs.jsonl"

    def time(self, label: str, *commands: list[object]) -> Measured:
        run = median_low(measure(command, together=True) for command in commands)
        load = os.getloadavg()[0]
        print(f"{label:<44}{run.wall:8.2f} s{run.cpu:8.2f} s CPU{run.peak_mb:7.0f} MB  load {load:.1f}", flush=True)
        return run

    def score(self, label: str, rows: Path, metrics: str, *more: object, repeats: int = 1) -> Measured:
        """Each run has a new folder, as a finished one would not be computed again."""
        command = [FRAMEJURY, "score", rows, "--metric", metrics, *more, "--cache", self.cache, "--json", "-o"]
        return self.time(label, *([*command, Path(tempfile.mkdtemp(dir=self.folder), "run")] for _ in range(repeats)))

    def target(self, text: str, met: bool) -> None:
        self.missed |= not met
        print(f"  {'met' if met else 'MISSED'}: {text}", flush=True)

    def speed(self) -> None:
        theirs = self.time("pycocoevalcap", [sys.executable, HERE / "peers/coco_eval.py", self.pairs])
        ours = self.score("framejury score", self.pairs, COCO, repeats=3)
        ratios = f"{theirs.wall / ours.wall:.1f} times as fast ({theirs.cpu / ours.cpu:.1f} by CPU time)"
        self.target(f"{ratios}; at least 12", theirs.wall >= 12 * ours.wall)
        self.target(f"{ours.peak_mb:.0f} MB in both processes together; under 600", ours.peak_mb < 600)
        for name, value in figures(theirs).items():
            gap, limit = abs(figures(ours)[name] - value), 5e-4 if name == "meteor" else 1e-4
            self.target(f"{name} differs by {gap:.1e}; at most {limit:g}", gap <= limit)

    def scorer(self) -> None:
        """The median of 20 batches of 256. pycocoevalcap's CPU time leaves out its Java."""
        for metrics in ("cider-d,bleu-4", "bleu-4,meteor,rouge-l-coco,cider-d"):
            command = [sys.executable, HERE / "scorer_batches.py", self.pairs, metrics, self.cache]
            found = json.loads(measure(command).output)
            print(f"Scorer, {metrics}: prepared in {found['prepare']:.2f} s")
            for label, (wall, cpu) in {"pycocoevalcap": found["theirs"], "Scorer": found["ours"]}.items():
                print(f"  {label:<42}{1000 * wall:7.1f} ms{1000 * cpu:7.1f} ms CPU for a batch")
            print(f"  peak {found['peaks'][0]:.0f} MB, and {found['peaks'][1]:.0f} after {found['more']} more batches")
            ratio = found["theirs"][0] / found["ours"][0]
            self.target(f"{ratio:.1f} times as fast; at least 5", ratio >= 5)

    def each(self) -> None:
        rouges = "rouge-1,rouge-2,rouge-l,rouge-lsum"
        for metrics in ("bleu-4", "cider-d", "meteor", "meteor-2005", "sacrebleu", rouges):
            self.score(metrics, self.pairs, metrics)

    def scale(self) -> None:
        """Each copy's texts end in a word of its own, so that the copies share no text."""
        runs = []
        for copies in (1, 10):
            with (path := self.folder / "copies.jsonl").open("w") as file:
                for copy in range(copies):
                    for row in map(json.loads, self.pairs.read_bytes().splitlines()):
                        row |= {name: f"{row[name]} copy{copy}" for name in ("id", "group", "candidate")}
                        row["references"] = [f"{text} copy{copy}" for text in row["references"]]
                        print(json.dumps(row), file=file)
            runs.append(self.score(f"{copies} x the pairs", path, COCO))
        self.target(f"{runs[1].wall / runs[0].wall:.1f} times the time; at most 11", runs[1].wall <= 11 * runs[0].wall)

    def long(self) -> None:
        """Both sides of the paragraphs, joined end to end and cut into summaries."""
        rows = [json.loads(line) for line in (self.data / "paragraphs.jsonl").read_bytes().splitlines()]
        ours = cycle(word for row in rows for word in row["candidate"].split())
        theirs = cycle(word for row in rows for word in row["references"][0].split())
        for words in (100, 1000):
            with (path := self.folder / "long.jsonl").open("w") as file:
                for n in range(LONG_ROWS):
                    candidate, reference = (" ".join(islice(side, words)) for side in (ours, theirs))
                    print(json.dumps({"id": n, "candidate": candidate, "references": [reference]}), file=file)
            self.score(f"{LONG_ROWS} summaries of {words:,} words", path, COCO)

    def dense(self) -> None:
        splits = []
        for split in ("val_1", "val_2"):
            truth = "--references", self.data / f"{split}.json", "--dense"
            splits.append(figures(self.score(split, self.data / f"bmt_{split}.json", ",".join(PUBLISHED), *truth)))
        for name, published in PUBLISHED.items():
            ours = 50 * (splits[0][name] + splits[1][name])
            self.target(f"{name} {ours:.3f}; within 0.05 of {published:.2f}", abs(ours - published) <= 0.05)

    def soda(self) -> None:
        truth = "--references", self.data / "val_1.json", "--dense"
        meteor, soda = (
            self.score(f"--dense --metric {name}", self.data / "bmt_val_1.json", name, *truth, repeats=3)
            for name in ("meteor", "soda-c")
        )
        for what, ratio in {"CPU time": soda.cpu / meteor.cpu, "memory": soda.peak_mb / meteor.peak_mb}.items():
            self.target(f"soda-c takes {ratio:.2f} times METEOR's {what}; at most 2", ratio <= 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART")
    parser.add_argument("--cache", type=Path, help="A cache that already has METEOR's index.")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part '{min(unknown)}'")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(given.data, Path(folder), given.cache or Path(folder, "cache"))
        bench.score("a first start: METEOR on 10 rows", bench.pairs, "meteor", "--limit", 10)
        bench.score("a later start", bench.pairs, "meteor", "--limit", 10)
        for part in given.parts:
            getattr(bench, part)()
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
