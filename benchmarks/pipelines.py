"""Every pipeline with real local models, on the clips in FRAMEJURY_TEST_DATA: run, run again, scored, and trained on.

    python benchmarks/pipelines.py FOLDER [CASE...]

A later case may read an earlier one's output in FOLDER. The references and captions here are model-written.

This shows that the pipelines work, and not how well: each case is one or two short clips.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pysubs2

DATA = Path(os.environ["FRAMEJURY_TEST_DATA"]).resolve()
TRAIN = Path(__file__).resolve().parents[1] / "examples" / "train.py"
SHORT = "--frames 2 --max-tokens 200"
SMALL = "--writer local/HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "frame-captions": "generate frame-captions pairs.jsonl --max-tokens 200",
    "curate": "curate written.jsonl frame-captions/generated.jsonl",
    "keyframes": f"generate keyframes flower.jsonl --fps 0.4 --max-tokens 200 {SMALL}",
    "direct-summary": f"generate direct-summary flower.jsonl {SHORT}",
    "plan-summary": f"generate plan-summary flower.jsonl {SHORT}",
    "silver-plan": f"generate silver-plan friday.jsonl --inputs transcript {SHORT}",
    "screenplay": f"generate screenplay friday.jsonl --gap 1 {SHORT}",
    "recursive": "generate recursive flower.jsonl --clip-seconds 2.5 --frames 1 --max-tokens 200",
    "train": "silver-plan/sft.jsonl recursive/sft-1-clip.jsonl curate/sft.jsonl -o model --steps 2 --batch 1",
    "tuned": "generate frame-captions pairs.jsonl --limit 1 -m local/model --by pair --max-tokens 200",
}
QUESTIONS = "Who arrives at the office? What mood is the boss in?"


def save(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_inputs():
    flower = {"id": "flower", "video": str(DATA / "videos/flower.webm")}
    save("flower.jsonl", [flower | {"reference": "A red flower bud opens into full bloom, showing its yellow centre."}])
    pairs = [
        flower | {"times": [0.2, 4.6]},
        {"id": "bottles", "video": str(DATA / "videos/bottle-detection.mp4"), "times": [3.2, 18.2]},
    ]
    save("pairs.jsonl", pairs)
    captions = [
        ["A red flower bud is tightly closed.", "The red flower is wide open, showing its yellow centre."],
        ["Three water bottles stand in a row.", "A single bottle stands on the right."],
    ]
    save(
        "written.jsonl",
        [
            pair | {"system": system, "captions": texts[::step]}
            for pair, texts in zip(pairs, captions, strict=True)
            for system, step in (("right", 1), ("swapped", -1))
        ],
    )
    # The clip has no pause, so one is made by leaving a line out of the untimed transcript.
    subtitles = DATA / "subtitles/friday.vtt"
    lines = [cue.plaintext for n, cue in enumerate(pysubs2.load(str(subtitles))) if n != 2]
    friday = {"id": "friday", "video": str(DATA / "videos/friday.mp4"), "closed_captions": str(subtitles)}
    reference = (
        "Hildy arrives at the office and greets two telephone operators. They say that the boss is in a bad mood."
    )
    save("friday.jsonl", [friday | {"transcript": "\n".join(lines), "reference": reference}])


def framejury(command):
    program = Path(sys.executable).with_name("framejury")
    done = subprocess.run([program, *command.split(), "--json", "--overwrite"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"framejury {command} exited {done.returncode}:\n{done.stdout[-1500:]}{done.stderr[-1500:]}")
    return json.loads(done.stdout)


def score(case):
    """Show what was written, and score it."""
    rows = [json.loads(line) for line in Path(case, "generated.jsonl").read_text(encoding="utf-8").splitlines()]
    for row in rows:
        print("  ", {name: row[name] for name in ("id", "plan", "captions", "candidate", "flags") if row.get(name)})
    if case in ("frame-captions", "tuned"):
        matcher = "local/google/siglip-base-patch16-224"
        return framejury(f"run caption-matching {case}/generated.jsonl -m {matcher} --cache cache -o {case}-scored")
    if case == "silver-plan":
        rows = [{"id": row["id"], "candidate": " ".join(row["plan"]), "references": [QUESTIONS]} for row in rows]
    if case in ("silver-plan", "recursive"):  # only the top level has a reference
        save(f"{case}.jsonl", [row for row in rows if "references" in row])
        return framejury(f"score {case}.jsonl --metric rouge-1 -o {case}-scored")
    return framejury(f"score {case}/generated.jsonl --metric rouge-1 -o {case}-scored")


def run(case):
    if case == "train":
        subprocess.run([sys.executable, TRAIN, *CASES[case].split()], check=True)
        return
    cold, warm = (framejury(f"{CASES[case]} --cache cache -o {case}") for _ in range(2))
    print(f"{case}: calls {cold['calls']}, and then {warm['calls']}")
    if warm["calls"]["sent"]:
        sys.exit("The rerun made a call.")
    for result in (cold if case == "curate" else score(case))["results"]:
        print("  ", result["system"], result["metric"], result["value"])


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(CASES):
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    sys.stdout.reconfigure(line_buffering=True)
    write_inputs()
    for name in sys.argv[2:] or CASES:
        run(name)
