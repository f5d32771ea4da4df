"""`paper` again, after a change to its table alone, beside the first time. Each is a whole process.

python benchmarks/paper_again.py ACTIVITYNET_FOLDER [--earlier SRC]

The folder holds val_N.json and bmt_val_N.json. The paper has 4 systems, 2,457 videos and 4 metrics. `--earlier` is the
src folder of an earlier commit. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import measure

FRAMEJURY = Path(sys.executable).with_name("framejury")
VIDEOS = 2457
PAPER = """out = "paper"
[datasets.ActivityNet]
references = "references.jsonl"
data = { person = "person.jsonl", start = "start.jsonl", bmt1 = "bmt1.jsonl", bmt2 = "bmt2.jsonl" }
metrics = ["bleu-4", "meteor", "rouge-l", "cider-d"]
[table]
"""
CHANGES = {"a new name": 'names = { person = "Another person" }\n', "a new baseline": 'baseline = "bmt1"\n'}


def write_rows(data: Path, folder: Path) -> None:
    """The systems are the second annotation, its first two sentences, and BMT's paragraphs on either split."""
    first, second = (json.loads((data / f"val_{n}.json").read_text()) for n in (1, 2))
    bmt = {f"bmt{n}": json.loads((data / f"bmt_val_{n}.json").read_text())["results"] for n in (1, 2)}
    ids = [one for one in first if all(one in other for other in (second, *bmt.values()))][:VIDEOS]
    texts = {name: [[part["sentence"] for part in own[one]] for one in ids] for name, own in bmt.items()}
    texts |= {"references": [first[one]["sentences"] for one in ids]}
    texts |= {"person": [second[one]["sentences"] for one in ids]}
    texts |= {"start": [sentences[:2] for sentences in texts["person"]]}
    for name, own in texts.items():
        field = "reference" if name == "references" else "candidate"
        rows = ({"id": one, field: " ".join(sentences)} for one, sentences in zip(ids, own, strict=True))
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def cpu(label: str, table: str, folder: Path, env: dict[str, str]) -> float:
    (folder / "paper.toml").write_text(PAPER + table)
    run = measure([FRAMEJURY, "paper", "paper.toml"], env, folder)
    print(f"{label:<32}{run.wall:8.2f} s{run.cpu:8.2f} s CPU{run.peak_mb:7.0f} MB", flush=True)
    return run.cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--earlier", type=Path)
    args, missed = parser.parse_args(), False
    trees = {"today": {}} | ({"earlier": {"PYTHONPATH": str(args.earlier.resolve())}} if args.earlier else {})
    for tree, env in trees.items():
        with tempfile.TemporaryDirectory() as name:
            write_rows(args.data, folder := Path(name))
            env["FRAMEJURY_CACHE"] = str(folder / "cache")
            # METEOR's index and compiled code are made once for a machine, and are no part of the first time.
            start = ["score", "start.jsonl", "--references", "references.jsonl", "--metric", "meteor", "--limit", 20]
            measure([FRAMEJURY, *start, "-o", "start"], env, folder)
            first = cpu(f"{tree}, the first time", "", folder, env)
            for change, table in list(CHANGES.items())[: 1 if tree == "earlier" else None]:
                share = cpu(f"{tree}, {change}", table, folder, env) / first
                if tree == "today":
                    missed |= share > 0.2
                    print(f"  {'MISSED' if share > 0.2 else 'met'}: {share:.2f} of the first time (at most 0.2)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
