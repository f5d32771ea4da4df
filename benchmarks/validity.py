"""How well the metrics and the keyless `support` judge follow people, on YouCook2-Fact. It uses only the public API.

python benchmarks/validity.py FOLDER [table|trials|probe] [--videos N]

FOLDER holds paragraphs.jsonl (with `claims`) and human.csv. In the order of their ids, the first half of the videos
is for making choices, and the second is held out. `trials` sees only the first half. Replies go to the
usual cache, so a second run is quick. `probe` needs no human.csv, and takes any other paragraphs.jsonl with one row
for each video: its first third is for making choices.
"""

import argparse
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

import framejury

Rows = list[dict[str, Any]]

PUBLISHED = {"bleu-4": 0.197, "cider-d": 0.150, "rouge-l-coco": 0.361, "meteor": 0.411, "bertscore": 0.426}
TRIAL_VIDEOS, PROBED_VIDEOS = 15, 120
DEFAULT = "support-short"
LEADERS = (DEFAULT, "support", "entailment", "support-tagged")
BASE, LARGE = "local/google/flan-t5-base", "local/google/flan-t5-large"
ENTAILMENT = "cross-encoder/nli-deberta-v3-base"


def pearson(scores: Any, human: pd.DataFrame) -> dict[str, str]:
    found = framejury.reliability(scores, human=human).summary.query("metric == 'pearson' and status == 'ok'")
    return {row.about: f"{row.value:.3f} [{row.ci_low:.3f}, {row.ci_high:.3f}]" for row in found.itertuples()}


def asking(prompt: str) -> dict[str, Any]:
    file = Path(__file__).with_name("prompts") / f"{prompt}.v1.jinja"
    return {"support": file if file.exists() else prompt}


def table(rows: Rows, human: pd.DataFrame, videos: list[str]) -> None:
    half = len(videos) // 2
    splits = {"all": videos, "first half": videos[:half], "held out": videos[half:]}
    runs = framejury.score(rows, list(PUBLISHED)), framejury.run("support", rows)
    columns = {
        name: {metric: r for run in runs for metric, r in pearson(run, human[human.id.isin(ids)]).items()}
        for name, ids in splits.items()
    }
    print(pd.DataFrame(columns | {"published": PUBLISHED}).to_string(na_rep=""))


def trials(rows: Rows, human: pd.DataFrame, videos: list[str]) -> None:
    """Everything is tried on a few videos, and the prompts that lead there on the whole first half."""

    def attempt(ids: list[str], prompt: str, models: Sequence[str] = (BASE,), protocol: Any = "support") -> None:
        own = [row for row in rows if row["id"] in ids]
        run = framejury.run(protocol, own, models=list(models), prompts=asking(prompt))
        print(len(ids), "videos:", prompt, *models, pearson(run, human[human.id.isin(ids)]), flush=True)

    half = videos[: len(videos) // 2]
    few = half[:TRIAL_VIDEOS]
    for prompt in (*LEADERS, "support-mentions", "support-happens"):
        attempt(few, prompt)
    for models in ([LARGE], [BASE, LARGE]):
        attempt(few, DEFAULT, models)
    for prompt in LEADERS:
        attempt(half, prompt)
    attempt(half, DEFAULT, protocol=pooled)
    ratings = entailed([row for row in rows if row["id"] in few])
    print(len(few), "videos:", ENTAILMENT, pearson(ratings, human[human.id.isin(few)]))


async def pooled(panel: framejury.Panel, item: framejury.Item) -> dict[str, float]:
    claims, evidence = item["claims"], "\n\n".join(item.references)
    chances = [(await panel.ask("support", evidence=evidence, claim=claim)).votes[0].probability for claim in claims]
    return {
        "by-words": fmean(chances, [len(claim.split()) for claim in claims]),
        "geometric": math.exp(fmean(map(math.log, chances))),
        "log-odds": fmean(math.log(p / (1 - p)) for p in chances),
        "least": min(chances),
    }


def entailed(rows: Rows) -> pd.DataFrame:
    """An entailment classifier's mean probabilities, as ratings: with its neutral class, and without."""
    from transformers import pipeline

    classify, ratings = pipeline("text-classification", ENTAILMENT, top_k=None, batch_size=8), []
    for row in rows:
        pairs = [{"text": "\n\n".join(row["references"]), "text_pair": claim} for claim in row["claims"]]
        found = [{one["label"]: one["score"] for one in labels} for labels in classify(pairs)]
        values = {
            "entailment": fmean(p["entailment"] for p in found),
            "against-contradiction": fmean(p["entailment"] / (p["entailment"] + p["contradiction"]) for p in found),
        }
        about = {"id": row["id"], "system": row["system"], "rater": ENTAILMENT}
        ratings += [about | {"metric": metric, "value": value} for metric, value in values.items()]
    return pd.DataFrame(ratings)


def probe(rows: Rows) -> None:
    """The leading prompts on the first third of the videos, and the two that are shipped on the rest."""
    third = len(rows) // 3
    for split, own, prompts in (("first third", rows[:third], LEADERS), ("held out", rows[third:], LEADERS[:2])):
        for prompt in prompts:
            found = framejury.probe("support", own, prompts=asking(prompt)).summary
            print(f"{split}, {len(own)} videos: {prompt}", found.round(3).to_string(index=False), sep="\n", flush=True)


def main() -> None:
    parts = {"table": table, "trials": trials}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", nargs="?", choices=[*parts, "probe"], default="table")
    parser.add_argument("--videos", type=int, help="use only the first few")
    args = parser.parse_args()
    logging.getLogger("framejury").setLevel(logging.ERROR)
    rows = [json.loads(line) for line in (args.folder / "paragraphs.jsonl").read_bytes().splitlines()]
    if args.part == "probe":
        probe(rows[: args.videos or PROBED_VIDEOS])
        return
    videos = sorted({row["id"] for row in rows})[: args.videos]
    human = pd.read_csv(args.folder / "human.csv", dtype={"id": str})
    parts[args.part]([row for row in rows if row["id"] in videos], human[human.id.isin(videos)], videos)


if __name__ == "__main__":
    main()
