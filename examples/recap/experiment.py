"""Train a small Video ReCap and two ablations, caption the held-out videos, and score them with framejury."""

import argparse
import json
import random
from pathlib import Path

import torch
from backbones import Backbones
from inputs import Span, read_folder
from model import ReCap
from recursion import caption, curriculum, encode_clips, fit

import framejury

METRICS = ["cider-d", "rouge-l"]


def train_and_caption(train: list[Span], test: list[Span], steps: int, seed: int) -> dict[str, dict[Span, str]]:
    """The three systems share their frozen networks, their first weights and their batches."""
    torch.manual_seed(seed)
    rng = random.Random(seed)
    backbones = Backbones([span.text for span in train])
    backbones.pretrain(train, steps, rng)
    clips, ordered = encode_clips(backbones, train) | encode_clips(backbones, test), curriculum(train, steps, rng)
    systems = {
        "recap": (ordered, True),
        "no-captions": (ordered, False),
        "no-curriculum": (rng.sample(ordered, len(ordered)), True),
    }
    written = {}
    for name, (batches, recursive) in systems.items():
        torch.manual_seed(seed)
        fit(name, model := ReCap(backbones), train, batches, clips, recursive)
        written[name] = caption(model.eval(), test, clips, recursive)
    return written


def score(written: dict[str, dict[Span, str]], out: Path) -> None:
    """The group is the video, so intervals and tests resample whole videos."""
    with (out / "captions.jsonl").open("w") as file:
        for system, texts in written.items():
            for span, text in texts.items():
                row = {"id": f"{span.video}:{span.level}:{span.start}:{span.end}", "group": span.video}
                row |= {"level": span.level, "system": system, "candidate": text, "reference": span.text}
                print(json.dumps(row), file=file)
    run = framejury.score(out / "captions.jsonl", METRICS, tokenizer="whitespace", out=out / "scores")
    print(run.summary[["metric", "system", "value", "ci_low", "ci_high", "scored"]].round(3).to_string(index=False))
    print("\nEach ablation minus recap:")
    paired = framejury.compare(run, baseline="recap").summary.query("baseline == 'recap'")
    print(paired[["metric", "system", "value", "ci_low", "ci_high", "p_holm"]].round(4).to_string(index=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.jsonl and test.jsonl")
    parser.add_argument("out", type=Path, help="a new folder for the captions and their scores")
    parser.add_argument("--steps", type=int, default=1000, help="for each of the three stages")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists already. Name a new folder.")
    if args.steps < 4:
        parser.error("--steps must be at least 4.")
    try:
        train, test = read_folder(args.data)
    except framejury.InputError as error:
        parser.error(str(error))
    args.out.mkdir(parents=True)
    score(train_and_caption(train, test, args.steps, args.seed), args.out)


if __name__ == "__main__":
    main()
