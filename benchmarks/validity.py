"""How well the keyless judges follow people, beside the best overlap metric. It runs only `framejury` commands.

python benchmarks/validity.py DATA [PART...] [-m MODEL]

DATA holds change_pairs/, realsumm/, flickr8k/, youcook2_fact/ and activitynet/. The judges were chosen on the
`tune` half of each set's groups, and these figures are from the `test` half. Replies go to the usual cache, so a
second run is quick.

The probes plant errors in REALSumm facts that people found supported, and in ActivityNet paragraphs that are judged
against another annotator's. Rows that already score 0 cannot fall, and are left out. Few facts (29) have a detail that
can be swapped, so that share is rough.
"""

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

Rows = list[dict[str, Any]]
Figure = dict[str, Any]  # a row of a command's results: value, ci_low, ci_high, and n or scored

OVERLAP = "bleu-1,bleu-4,meteor,rouge-1,rouge-l-coco,cider-d"
PROBED = slice(40, 120)  # the first 40 videos were for choosing


def framejury(*words: object) -> pd.DataFrame:
    done = subprocess.run([sys.executable, "-m", "framejury", *map(str, words), "--json"], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"framejury {words[0]} exited {done.returncode}: {done.stdout.decode()[-2000:]}")
    return pd.DataFrame(json.loads(done.stdout)["results"])


def read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def saved(rows: Rows) -> Path:
    path = Path(tempfile.mkdtemp(dir="."), "rows.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def in_test(row: dict[str, Any]) -> bool:
    """The rule of `--part`, so that the judge need not read the other half."""
    return hashlib.sha256(row.get("group", row["id"]).encode()).digest()[0] >= 128


def made(*words: object, rows: Rows) -> Path:
    """The folder of a new run."""
    data = saved(rows)
    framejury(*words, data, "-o", data.parent / "run")
    return data.parent / "run"


def agreement(source: Path, human: Path, figure: str) -> dict[str, Figure]:
    found = framejury("reliability", source, "--human", human, "--part", "test")
    return {row["about"]: row for row in found[found.metric == figure].to_dict("records")}


def best(figures: dict[str, Figure]) -> str:
    """The best on the test half itself, which favours the overlap metrics."""
    name = max(figures, key=lambda one: figures[one]["value"])
    return f"{name} {shown(figures[name])}"


def as_labels(pairs: Rows, labels: dict[str, int]) -> dict[str, Figure]:
    """Each overlap metric's balanced accuracy, with the threshold that does best on the tune half."""
    lines = (made("score", "--metric", OVERLAP, rows=pairs) / "scores.jsonl").read_text().splitlines()
    scores = pd.DataFrame(map(json.loads, lines)).pivot(index="id", columns="metric", values="value")
    group, truth = {row["id"]: row["group"] for row in pairs}, pd.Series(labels)[scores.index]
    tune = [row["id"] for row in pairs if not in_test(row)]
    ratings: Rows = []
    for metric in OVERLAP.split(","):
        own, yes = scores[metric][tune], truth[tune] == 1
        cut = max(sorted(set(own)), key=lambda at: (own[yes] >= at).mean() + (own[~yes] < at).mean())
        about = {"rater": "overlap", "metric": metric}
        ratings += [
            about | {"id": id, "group": group[id], "value": int(one >= cut)} for id, one in scores[metric].items()
        ]
    human = [{"id": id, "group": group[id], "rater": "people", "value": one} for id, one in labels.items()]
    return agreement(saved(ratings), saved(human), "balanced-accuracy")


def shown(figure: Figure) -> str:
    return f"{figure['value']:.3f} [{figure['ci_low']:.3f}, {figure['ci_high']:.3f}]"


def line(what: str, figure: Figure, target: float | None, beside: str = "") -> str:
    verdict = "" if target is None else f"{target:.3f}: {'met' if figure['value'] >= target else 'MISSED'}"
    return f"| {what} | {figure.get('n') or figure['scored']:.0f} | {shown(figure)} | {verdict} | {beside} |"


def first(table: pd.DataFrame, **where: str) -> Figure:
    return next(row for row in table.to_dict("records") if where.items() <= row.items())


def progression(data: Path, args: argparse.Namespace) -> Iterator[str]:
    for name, file, target in ("GEB+", "geb", 0.70), ("SugarCrepe++", "sugarcrepe", 0.85):
        rows = read(data / "change_pairs" / f"{file}.jsonl")
        found = framejury("run", "progression", saved([*filter(in_test, rows)]), *args.judge, "-o", file)
        pairs = [
            {"id": row["id"], "group": row["group"], "candidate": row["captions"][1], "references": row["captions"][:1]}
            for row in rows
        ]
        overlap = as_labels(pairs, {row["id"]: 1 - row["progress"][0] for row in rows})
        yield line(f"`progression`, {name}: balanced accuracy", first(found, metric="prog"), target, best(overlap))


def support(data: Path, args: argparse.Namespace) -> Iterator[str]:
    rows, human = read(data / "realsumm" / "rows.jsonl"), data / "realsumm" / "human.csv"
    run = made("run", "support", *args.judge, rows=[*filter(in_test, rows)])
    pairs = [
        {name: row[name] for name in ("id", "group", "references")} | {"candidate": row["claims"][0]} for row in rows
    ]
    overlap = as_labels(pairs, pd.read_csv(human).set_index("id").value.to_dict())
    found = agreement(run, human, "balanced-accuracy")["support"]
    yield line("`support`, REALSumm: balanced accuracy", found, 0.84, best(overlap))
    overlap = agreement(made("score", "--metric", OVERLAP, rows=pairs), human, "pearson")
    found = agreement(run, human, "pearson")["support-probability"]
    yield line("`support-probability`, REALSumm: r", found, 0.551, best(overlap))


def captions(data: Path, args: argparse.Namespace) -> Iterator[str]:
    rows, people = read(data / "flickr8k" / "rows.jsonl"), pd.read_csv(data / "flickr8k" / "human.csv")
    held_out = [*filter(in_test, rows)]
    sample = random.Random(0).sample(held_out, min(args.captions, len(held_out)))
    human = saved(people[people.id.isin([row["id"] for row in sample])].to_dict("records"))
    judged = made("run", "prisma", *args.judge, rows=sample)
    scored = made("score", "--metric", OVERLAP, rows=rows)  # all rows, as CIDEr's idf comes from them
    for name, figure in ("r", "pearson"), ("tau-c", "kendall-c"):
        overlap = agreement(scored, human, figure)
        found = agreement(judged, human, figure)["prisma-probability"]
        yield line(f"`prisma-probability`, Flickr8k: {name}", found, overlap["cider-d"]["value"], best(overlap))


def paragraphs(data: Path, args: argparse.Namespace) -> Iterator[str]:
    rows, human = read(data / "youcook2_fact" / "paragraphs.jsonl"), data / "youcook2_fact" / "human.csv"
    found = agreement(made("run", "support", *args.judge, rows=[*filter(in_test, rows)]), human, "pearson")
    overlap = best(agreement(made("score", "--metric", OVERLAP, rows=rows), human, "pearson"))
    yield line("`support-probability`, YouCook2-Fact: r", found["support-probability"], 0.665, overlap)
    yield line("`support`, YouCook2-Fact: r", found["support"], None, overlap)


def probe(data: Path, args: argparse.Namespace) -> Iterator[str]:
    """ActivityNet's annotators often tell of different things, so a damaged sentence may have no support to lose."""
    backed = set(pd.read_csv(data / "realsumm" / "human.csv").query("value == 1").id)
    facts = [row for row in read(data / "realsumm" / "rows.jsonl") if row["id"] in backed and in_test(row)]
    sets = {"ActivityNet": read(data / "activitynet" / "paragraphs.jsonl")[PROBED], "REALSumm's supported facts": facts}
    targets = {("support", "negation"): 0.85, ("support", "swapped-detail"): 0.70}
    for name, rows in sets.items():
        found = framejury("probe", "support", path := saved(rows), *args.judge, "-o", path.parent / "run")
        for one in found.query("n > 0 and metric != 'shuffled-order'").to_dict("records"):
            what = f"{name}: `{one['about']}` {one['expected']} under `{one['metric']}` (by {one['shift']:+.3f})"
            yield line(what, one, targets.get((one["about"], one["metric"])))


def main() -> None:
    parts = {part.__name__: part for part in (progression, support, captions, paragraphs, probe)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"from: {', '.join(parts)} (default: all)")
    parser.add_argument("-m", "--model", help="a local text judge to measure in place of the keyless ones")
    parser.add_argument("--captions", type=int, default=500, help="a seeded sample of so many from Flickr8k")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    args.judge = ["-m", args.model] if args.model else []
    print("| Figure | Rows | Keyless judge | Target | Best overlap metric |\n|---|--:|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in args.parts or parts:
            for row in parts[name](args.data, args):
                print(row, flush=True)


if __name__ == "__main__":
    main()
