"""Does each protocol's default judge prefer the right text to another row's text, and to gibberish?

python benchmarks/default_judges.py DATA [PROTOCOL...] [-m MODEL] [--rows N]

DATA holds change_pairs/, vdc/ and videos/. A tie, or a row with no score, is not a preference. With no PROTOCOL, this
measures all that have a default judge. Exits 1 if a share is under 85%. Replies go to the usual cache.

For the text protocols, the reference is a SugarCrepe++ caption and the right text is its paraphrase. `vdc` gets one of
VDC's questions and its answer. Frames and their model-written captions are from frame_matching.jsonl. Gibberish is
random letters, in words as long as the right text's, up to 60 characters. The manual's figures with frames are for
gibberish of full length, which was too long for SigLIP in 11 rows: had it won all 11, its share would be 70%.
"""

import argparse
import json
import random
import re
import string
import sys
from pathlib import Path
from typing import Any

import framejury
from framejury.judges.catalog import PROTOCOLS

Rows = list[dict[str, Any]]
NEEDED = 0.85


def read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


# Each row has the `text` that is right for it, and a `source`. The wrong text comes from another source.


def paraphrases(data: Path) -> Rows:
    pairs = [row["captions"] for row in read(data / "change_pairs" / "sugarcrepe.jsonl") if row["progress"] == [0]]
    return [{"source": first, "text": second, "references": [first]} for first, second in pairs]


def seen_and_heard(data: Path) -> Rows:
    """MFACTSUM needs both kinds of fact, so the transcript gives one of the two."""
    rows = paraphrases(data)
    return [
        {
            "source": seen["source"],
            "text": f"{seen['text'].rstrip('.')}.\n\n{heard['text']}",
            "facts": [seen["source"], heard["source"]],
            "transcript": heard["source"],
        }
        for seen, heard in zip(rows[::2], rows[1::2], strict=False)
    ]


def still_scenes(data: Path) -> Rows:
    """Nothing changes after the first caption, so the right second one says the same."""
    return [row | {"action": "the scene changing", "progress": [0]} for row in paraphrases(data)]


def questions(data: Path) -> Rows:
    firsts = [(video, asked[0]) for row in read(data / "vdc" / "detailed.jsonl") for video, asked in row.items()]
    return [
        {"source": video, "text": f"The video shows {one['answer']}."}
        | {"questions": [one["question"]], "answers": [one["answer"]]}
        for video, one in firsts
    ]


def sequences(data: Path) -> Rows:
    """The first two frames of each, so that any row's captions fit any other."""
    rows = read(Path(__file__).with_name("frame_matching.jsonl"))[:40]
    return [
        {"source": row["video"], "text": row["captions"][:2]}
        | {"video": str(data / "videos" / row["video"]), "times": row["times"][:2]}
        for row in rows
    ]


def frames(data: Path) -> Rows:
    return [row | {"text": row["text"][0], "times": row["times"][:1]} for row in sequences(data)]


CASES = {  # the score that is compared, the rows, and how many of them
    "support": ("support", paraphrases, 40),
    "prisma": ("prisma", paraphrases, 20),
    "mfactsum": ("mfactsum", seen_and_heard, 10),
    "autodq": ("autodq", paraphrases, 40),
    "progression": ("prog", still_scenes, 20),
    "caption-matching": ("frame-accuracy", sequences, 40),
    "alignment": ("alignment", frames, 10),
    "grounding": ("grounding", frames, 10),
    "vdc": ("vdc-accuracy", questions, 4),
}


def gibberish(text: Any, chance: random.Random) -> Any:
    """Random letters, in words of the same lengths. They take many tokens, so they are cut to fit SigLIP."""
    if isinstance(text, list):
        return [gibberish(one, chance) for one in text]
    return re.sub(r"\w", lambda _: chance.choice(string.ascii_lowercase), text)[:60]


def with_text(protocol: str, row: dict[str, Any], text: Any) -> dict[str, Any]:
    rest = {name: value for name, value in row.items() if name not in ("source", "text")}
    if protocol == "progression":
        return rest | {"captions": [*rest.pop("references"), text]}
    return rest | {"captions" if isinstance(text, list) else "candidate": text}


def measure(protocol: str, data: Path, models: list[str], size: int | None) -> bool:
    metric, make, usual = CASES[protocol]
    pool, chance, rows = make(data), random.Random(0), []
    chance.shuffle(pool)
    for n, row in enumerate(pool[: size or usual]):
        other = chance.choice([one for one in pool if one["source"] != row["source"]])
        texts = {"right": row["text"], "other": other["text"], "gibberish": gibberish(row["text"], chance)}
        rows += [with_text(protocol, row, text) | {"id": str(n), "system": kind} for kind, text in texts.items()]
    scores = framejury.run(protocol, rows, models=models, min_coverage=0).scores
    scores = scores[scores.metric == metric].pivot(index="id", columns="system", values="value")
    wins = {kind: scores.right > scores[kind] for kind in ("other", "gibberish")}
    cells = [
        f"{won.sum()} ({won.mean():.0%}), {(scores.right == scores[kind]).sum()} tied" for kind, won in wins.items()
    ]
    print(f"| `{protocol}` | `{metric}` | {len(scores)} | {' | '.join(cells)} |", flush=True)
    return all(won.mean() >= NEEDED for won in wins.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("protocols", nargs="*", metavar="PROTOCOL", help=f"from: {', '.join(CASES)}")
    parser.add_argument("-m", "--model", action="append", default=[], help="a judge to measure in place of the default")
    parser.add_argument("--rows", type=int, help="default: 4 to 40, fewer where the judge is slow")
    args = parser.parse_args()
    names = args.protocols or [name for name, one in PROTOCOLS.items() if one.asking.keyless_judge is not False]
    if unknown := set(names) - set(CASES):
        parser.error(f"no rows for: {', '.join(unknown)}")
    print("| Protocol | Score | Rows | Over another row's text | Over gibberish |\n|---|---|--:|---|---|")
    passed = [measure(name, args.data, args.model, args.rows) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
