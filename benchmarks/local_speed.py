"""A local `support` judge beside a loop that asks the same model claim by claim, or beside an older checkout.

python benchmarks/local_speed.py FOLDER [-m HUB_ID] [--prompt FILE] [--rows N]
python benchmarks/local_speed.py FOLDER --old CHECKOUT [-m NAME] [--rows N] [--repeat N]

FOLDER holds paragraphs.jsonl, with `claims`. All are timed as whole processes, with the models downloaded. Beside a
checkout, the judge is claim-checker.v1, the two take turns, and each claim's verdict must be the same.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from measure import measure

from framejury.prompts import registry

HERE = Path(__file__).resolve().parent
COMMAND = Path(sys.executable).with_name("framejury")


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def judged(name, checkout, data, judge):
    """The cost of a run on an empty cache, and its folder."""
    folder = Path(tempfile.mkdtemp(dir=data.parent))
    command = [COMMAND, "run", "support", data, *judge, "-o", folder / "run", "--cache", folder / "cache"]
    return shown(name, measure(command, {"PYTHONPATH": str(checkout / "src")})), folder / "run"


def shown(name, took):
    print(f"{name}: {took.wall:.1f} s, {took.cpu:.1f} s of CPU, {took.peak_mb:.0f} MB", flush=True)
    return took


def beside_loop(data, args):
    model, prompt, rows = args.model or "google/flan-t5-base", registry.find(args.prompt), lines(data)
    asked = [{"evidence": "\n\n".join(row["references"]), "claim": claim} for row in rows for claim in row["claims"]]
    (questions := data.with_name("asked.json")).write_text(json.dumps([prompt.render(one).text for one in asked]))
    peer = shown("claim by claim", measure([sys.executable, HERE / "peers/claim_by_claim.py", model, questions]))
    ours, run = judged("framejury", HERE.parent, data, ["-m", f"local/{model}", "--prompt", f"support={args.prompt}"])
    scores = [one for one in lines(run / "scores.jsonl") if one["metric"] == "support-probability"]
    found, chances = {(one["id"], one["system"]): one["value"] for one in scores}, iter(json.loads(peer.output))
    gap = max(abs(found[row["id"], row["system"]] - fmean([next(chances) for _ in row["claims"]])) for row in rows)
    print(f"{model}, {prompt.ref}: {len(asked)} claims, {len(lines(run / 'calls.jsonl'))} distinct")
    print(f"{peer.wall / ours.wall:.2f} times as fast; a row's support-probability differs by at most {gap:.1e}")


def beside_checkout(data, args):
    if not (args.old / "src/framejury").is_dir():
        sys.exit(f"--old {args.old} has no src/framejury.")
    checkouts, judge = {"old": args.old.resolve(), "today": HERE.parent}, f"local/{args.model or 'claim-checker.v1'}"
    costs, replies = {name: [] for name in checkouts}, {}
    for turn in range(args.repeat):
        for name in sorted(checkouts, reverse=turn % 2 == 1):
            took, run = judged(name, checkouts[name], data, ["-m", judge])
            costs[name].append(took)
            replies[name] = {one["key"]: one["reply"] for one in lines(run / "calls.jsonl")}
    if replies["old"].keys() != replies["today"].keys():
        sys.exit("The cache keys differ.")
    pairs = [(reply, replies["today"][key]) for key, reply in replies["old"].items()]
    gap = max(abs(a["probabilities"]["answer"]["true"] - b["probabilities"]["answer"]["true"]) for a, b in pairs)
    changed = sum(a["text"] != b["text"] for a, b in pairs)
    print(f"{len(pairs)} distinct claims, same cache keys; {changed} verdicts differ, probabilities by {gap:.1e}")
    wall, cpu, peak = (min(one[n] for one in costs["old"]) / min(one[n] for one in costs["today"]) for n in range(3))
    print(f"Best runs: {wall:.2f} times as fast ({cpu:.2f} by CPU time), in {1 / peak:.2f} times the memory")
    sys.exit(1 if changed else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-m", "--model")
    parser.add_argument("--prompt", default="support-short", help="beside the loop")
    parser.add_argument("--rows", type=int, default=60, help="a multiple of the number of systems, 6 in YouCook2-Fact")
    parser.add_argument("--old", type=Path, help="the root of another checkout")
    parser.add_argument("--repeat", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "rows.jsonl")
        data.write_bytes(b"\n".join((args.folder / "paragraphs.jsonl").read_bytes().splitlines()[: args.rows]))
        (beside_checkout if args.old else beside_loop)(data, args)


if __name__ == "__main__":
    main()
