"""A local `support` judge beside a loop that asks the same model the same questions, claim by claim.

python benchmarks/local_speed.py FOLDER [-m HUB_ID] [--prompt FILE] [--rows N]

FOLDER holds paragraphs.jsonl, with `claims`. Both are timed as whole processes, with the model downloaded.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from measure import measure

from framejury.prompts import registry

COMMAND = Path(sys.executable).with_name("framejury")
PEER = Path(__file__).with_name("peers") / "claim_by_claim.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-m", "--model", default="google/flan-t5-base")
    parser.add_argument("--prompt", default="support-short")
    parser.add_argument("--rows", type=int, default=60)
    args = parser.parse_args()
    lines = (args.folder / "paragraphs.jsonl").read_bytes().splitlines(keepends=True)[: args.rows]
    rows, prompt = [json.loads(line) for line in lines], registry.find(args.prompt)
    asked = [{"evidence": "\n\n".join(row["references"]), "claim": claim} for row in rows for claim in row["claims"]]

    with tempfile.TemporaryDirectory() as scratch:
        data, questions, run, cache = (Path(scratch, name) for name in ("rows.jsonl", "asked.json", "run", "cache"))
        data.write_bytes(b"".join(lines))
        questions.write_text(json.dumps([prompt.render(one).text for one in asked]))
        peer = measure([sys.executable, PEER, args.model, questions])
        judge = ["-m", f"local/{args.model}", "--prompt", f"support={args.prompt}"]
        ours = measure([COMMAND, "run", "support", data, *judge, "-o", run, "--cache", cache, "--json"])
        scores = [json.loads(line) for line in (run / "scores.jsonl").read_bytes().splitlines()]

    found = {(one["id"], one["system"]): one["value"] for one in scores if one["metric"] == "support-probability"}
    chances = iter(json.loads(peer.output))
    gap = max(abs(found[row["id"], row["system"]] - fmean([next(chances) for _ in row["claims"]])) for row in rows)
    print(f"{args.model}, {prompt.ref}: {len(asked)} claims, {json.loads(ours.output)['calls']['sent']} distinct")
    for name, one in {"claim by claim": peer, "framejury": ours}.items():
        print(f"{name}: {one.wall:.0f} s, {one.cpu:.0f} s of CPU, {one.peak_mb:.0f} MB")
    print(f"{peer.wall / ours.wall:.2f} times as fast; a row's support-probability differs by at most {gap:.1e}")


if __name__ == "__main__":
    main()
