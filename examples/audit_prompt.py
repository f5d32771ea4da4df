"""Audit a prompt, and check that its revision helps.

python audit_prompt.py
python audit_prompt.py -m openai/gpt-5.4-2026-03-05
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

import framejury

HERE = Path(__file__).parent
SYSTEMS, REFERENCES = [HERE / "ours.jsonl", HERE / "baseline.jsonl"], HERE / "references.jsonl"
DRAFT, REVISED = HERE / "prompts/backed.v1.jinja", HERE / "prompts/backed.v2.jinja"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("-m", "--model", default="local/google/flan-t5-small")
parser.add_argument("-o", "--out", type=Path, default=Path("runs/audit"))
args = parser.parse_args()


def prompts(*words: str | Path) -> None:
    """Run `framejury prompts ...`, and print what you would see in a terminal."""
    print(subprocess.check_output([sys.executable, "-m", "framejury", "prompts", *words], text=True))


def judged(prompt: Path) -> framejury.Run:
    """The `support` protocol, with this prompt in place of its own."""
    settings = {"references": REFERENCES, "models": args.model, "prompts": {"support": prompt}, "overwrite": True}
    return framejury.run("support", SYSTEMS, out=args.out / prompt.stem, **settings)


def misjudged(run: framejury.Run) -> pd.DataFrame:
    """The rows whose score is not their rating."""
    both = run.scores.merge(pd.read_csv(HERE / "ratings.csv"), on=["id", "system", "metric"], suffixes=("", "_rated"))
    return both.loc[both.value != both.value_rated, ["id", "system", "value", "value_rated"]]


print("1. Where does the draft disagree with the ratings?")
draft = judged(DRAFT)
print(misjudged(draft).to_string(index=False), end="\n\n")

print("2. Read what the judge is sent. The draft cuts the reference short, so true claims lose their evidence.")
reference = pd.read_json(REFERENCES, lines=True).references[0][0]
prompts("render", DRAFT, "--set", f"evidence={reference}", "--set", "claim=She patches the tube.")

print("3. The fix is a new version. The lock keeps both from being edited.")
prompts("diff", DRAFT, REVISED)
prompts("check", DRAFT.parent)

print("4. Did it help? For a paper, ask this of rows that you did not read while revising.")
revised = judged(REVISED)
print(*framejury.compare(draft, revised).to_dict()["notes"], sep="\n")
print(f"Rows misjudged: {len(misjudged(draft))} with the draft, {len(misjudged(revised))} with the revision.")
