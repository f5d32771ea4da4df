"""Checks each model that can run on CUDA against its values on the CPU, and times BERTScore beside bert-score.

    python benchmarks/gpu_check.py [--paragraphs DATA/activitynet/paragraphs.jsonl]

It needs the `embed` extra and bert-score, and downloads about 23 GB of models. VideoScore is 17 GB of that, and needs
32 GB of memory on the CPU: `--skip videoscore` leaves it out. It exits 1 if there is no GPU, if a case did not use the
GPU, if a value is too far from the CPU's, or if BERTScore misses its target.

If several GPUs are visible, the judges are spread over them. Run it again with CUDA_VISIBLE_DEVICES=0 to check one.
It does not check recovery from running out of GPU memory, Dask workers or training.

`--device cpu` only shows that this script works: it runs the same PyTorch code on the CPU, and says nothing about CUDA.
"""

import argparse
import gc
import json
import logging
import math
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import framejury
from framejury.metrics.embedding.backends import Runtime, has_gpu

HERE = Path(__file__).resolve().parent
EXAMPLES, DEMO = HERE.parent / "examples", Path(framejury.__file__).parent / "demo"
SPEED_TARGET = 30
MODELS = {
    "bertscore": "FacebookAI/roberta-large",
    "clip": "openai/clip-vit-base-patch16",
    "siglip": "google/siglip-base-patch16-224",
    "videoscore": "TIGER-Lab/VideoScore-v1.1",
    "claim-checker": "claim-checker.v1",
    "classifier": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "encoder-decoder": "google/flan-t5-base",
    "decoder": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "vision": "HuggingFaceTB/SmolVLM-256M-Instruct",
}
# The largest difference allowed from float32 on the CPU, for each precision. None is the metric's default on a GPU.
# No GPU has been measured, so these come from the number formats. VideoScore's scale is from 1 to 4.
METRIC_BOUNDS = {"float32": 1e-4, "float16": 2e-3}
VIDEOSCORE_BOUNDS = {None: 0.1}
JUDGE_BOUNDS = {"float32": 1e-3, "bfloat16": 0.1}
SAME_TEXT = {"float32": 0}
WRITING = "---\ninputs: {candidate: text}\nanswer: {type: text}\n---\nSay this in fewer words: {{ candidate }}\n"


class Case(NamedTuple):
    model: str  # its name in MODELS
    values: object  # a function from the model, the precision, a scratch folder and the arguments to named values
    bounds: dict


def metric(names, data, model, precision, folder, args, **options):
    if names == "videoscore":  # any prompt will do to compare two devices
        (prompt := folder / "prompt.txt").write_text("Rate how well the video shows: {text_prompt}")
        options["videoscore_prompt"] = prompt
    if names == "bertscore":
        options["layer"] = args.layer
    run = framejury.score(
        data, names, encoder=model, precision=precision, limit=args.limit, cache=folder, progress=False, **options
    )
    return {f"{row.id} {row.system} {row.metric}": row.value for row in run.scores.itertuples()}


def against_video(names, model, precision, folder, args, **options):
    references = [json.loads(line) for line in (EXAMPLES / "clips.jsonl").read_text("utf-8").splitlines()]
    rows = [
        row | {"system": other["id"], "candidate": other["references"][0], "video": str(EXAMPLES / row["video"])}
        for row in references
        for other in references[:2]
    ]
    return metric(names, rows, model, precision, folder, args, frames=2, **options)


def judge(protocol, data, model, precision, folder, args, **options):
    """The probabilities in each reply, or else its text."""
    if protocol == "writing":
        (protocol := folder / "writing.v1.jinja").write_text(WRITING)
    models = [{"name": f"local/{model}", "precision": precision}]
    run = framejury.run(protocol, data, models=models, limit=args.limit, cache=folder, progress=False, **options)
    values = {}
    for call in map(json.loads, (run.path / "calls.jsonl").read_bytes().splitlines()):
        asked = json.dumps([call["request"][part] for part in ("messages", "answer", "sample", "attempt")])
        if found := call["reply"].get("probabilities"):
            values |= {f"{asked} {part} {option}": p for part in found for option, p in found[part].items()}
        else:
            values[asked] = call["reply"]["text"]
    return values


SUPPORT = partial(judge, "support", DEMO / "support.jsonl")
MATCHING = partial(judge, "caption-matching", DEMO / "caption-matching.jsonl")
WRITE = partial(judge, "writing", DEMO / "support.jsonl", max_tokens=12)
CASES = {
    "bertscore": Case("bertscore", partial(metric, "bertscore", DEMO / "support.jsonl"), METRIC_BOUNDS),
    "factvc-clip": Case("clip", partial(against_video, "factvc,emscore", mode="VT"), METRIC_BOUNDS),
    "factvc-siglip": Case("siglip", partial(against_video, "factvc,emscore", word_alone=True), METRIC_BOUNDS),
    "videoscore": Case("videoscore", partial(against_video, "videoscore"), VIDEOSCORE_BOUNDS),
    "claim-checker": Case("claim-checker", SUPPORT, JUDGE_BOUNDS),
    "classifier": Case("classifier", partial(judge, "progression", DEMO / "progression.jsonl"), JUDGE_BOUNDS),
    "encoder-decoder": Case("encoder-decoder", SUPPORT, JUDGE_BOUNDS),
    "encoder-decoder-writing": Case("encoder-decoder", WRITE, SAME_TEXT),
    "decoder": Case("decoder", SUPPORT, JUDGE_BOUNDS),
    "decoder-sampling": Case("decoder", partial(WRITE, temperature=0.7), SAME_TEXT),
    "vision": Case("vision", MATCHING, JUDGE_BOUNDS),
    "matching-siglip": Case("siglip", MATCHING, JUDGE_BOUNDS),
}


def one_side(args):
    """In a process of its own: the values of each case at each precision, or the reason that it has none."""
    import torch

    def allocations():
        return sum(torch.cuda.memory_stats(n).get("allocation.all.allocated", 0) for n in range(gpus))

    logging.getLogger("framejury").setLevel(logging.ERROR)
    tested, found = args.side == "tested", {}
    gpus = torch.cuda.device_count() if tested and args.device == "cuda" else 0
    with ExitStack() as stack:
        for module in ("bertscore", "factvc") if tested and not gpus else ():  # or they would take ONNX Runtime
            target = f"framejury.metrics.embedding.{module}.choose_runtime"
            stack.enter_context(mock.patch(target, partial(Runtime, "torch-cpu")))
        for name in args.cases:
            case = CASES[name]
            for precision in case.bounds if tested else ["float32"]:
                print(f"{args.side}: {name}, {precision or 'default'}", file=sys.stderr, flush=True)
                before = allocations()
                try:
                    with tempfile.TemporaryDirectory() as folder:
                        values = case.values(args.models[case.model], precision, Path(folder), args)
                except Exception as error:  # the other cases are still worth knowing
                    values = f"{type(error).__name__}: {error}"
                unused = gpus and isinstance(values, dict) and allocations() == before
                found[f"{name} {precision}"] = "it did not use the GPU" if unused else values
                gc.collect()
                torch.cuda.empty_cache()
    args.out.write_text(json.dumps(found))


def problem(expected, found, bound):
    """What is wrong, or None; and the largest difference."""
    for side, values in (("on the CPU", expected), ("on the device", found)):
        if isinstance(values, str) or not values:
            return f"{side}, {values or 'it gave no values'}", math.nan
    if expected.keys() != found.keys():
        return "the two sides answered different questions", math.nan
    gaps = [difference(value, found[name]) for name, value in expected.items()]
    if not all(gap <= bound for gap in gaps):  # NaN fails too
        return f"{sum(not gap <= bound for gap in gaps)} of {len(gaps)} values differ by over {bound:g}", max(gaps)
    return None, max(gaps)


def difference(one, other):
    return float(one != other) if isinstance(one, str) or isinstance(other, str) else abs(one - other)


def check_values(args, folder):
    sides = {}
    for side in ("reference", "tested"):
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if side == "reference" or args.device == "cpu" else {}
        command = [sys.executable, __file__, *sys.argv[1:], "--side", side, "--out", folder / side]
        if status := subprocess.run(command, env=os.environ | hidden, check=False).returncode:
            sys.exit(f"The {side} process ended with status {status}. If memory ran out, try --skip videoscore.")
        sides[side] = json.loads((folder / side).read_text())
    passed = True
    for name in args.cases:
        for precision, bound in CASES[name].bounds.items():
            expected, found = sides["reference"][f"{name} float32"], sides["tested"][f"{name} {precision}"]
            wrong, gap = problem(expected, found, bound)
            outcome = f"FAILED: {wrong}" if wrong else f"ok, {len(found)} values within {bound:g}"
            print(f"{name:<25}{precision or 'default':<10}off by {gap:<9.1e}{outcome}", flush=True)
            passed &= not wrong
    return passed


def made_up_paragraphs(path, count):
    """Paragraphs of about 50 words, drawn from the words of the examples."""
    rows = map(json.loads, (EXAMPLES / "references.jsonl").read_text("utf-8").splitlines())
    words, draw = [word for row in rows for word in row["references"][0].split()], random.Random(0)
    with path.open("w") as file:
        for n in range(count):
            candidate, reference = (" ".join(draw.choices(words, k=draw.randint(20, 80))) for _ in range(2))
            print(json.dumps({"id": str(n), "candidate": candidate, "references": [reference]}), file=file)
    return path


def check_speed(args, folder):
    data, kept = args.paragraphs or made_up_paragraphs(folder / "paragraphs.jsonl", args.rows), folder / "speed.json"
    print(f"BERTScore on {args.paragraphs or 'made-up paragraphs'}:", flush=True)
    options = ["--rows", str(args.rows), "--encoder", args.models["bertscore"], "--layer", str(args.layer)]
    command = [sys.executable, HERE / "bertscore.py", data, *options, "--cases", "bert-score,fp16", "--keep", kept]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if args.device == "cpu" else {}
    if subprocess.run(command, env=os.environ | hidden, check=False).returncode:
        return False
    found = json.loads(kept.read_text())
    ratio = found["bert-score"]["wall"] / found["fp16"]["wall"]
    if args.device == "cuda":
        print(f"{'met' if ratio >= SPEED_TARGET else 'MISSED'}: {ratio:.1f} times bert-score; at least {SPEED_TARGET}")
    return args.device == "cpu" or ratio >= SPEED_TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [*CASES, "speed"]
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="CASE", help=", ".join(names))
    parser.add_argument("--skip", nargs="+", choices=names, default=[], metavar="CASE")
    parser.add_argument("--model", nargs="+", default=[], metavar="NAME=MODEL", help=f"for: {', '.join(MODELS)}")
    parser.add_argument("--layer", type=int, default=17, help="BERTScore's")
    parser.add_argument("--limit", type=int, help="compare the values of only this many videos")
    parser.add_argument("--paragraphs", type=Path, help="rows to time BERTScore on; by default, made-up ones")
    parser.add_argument("--rows", type=int, default=4885, help="how many of them")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.models = MODELS | dict(one.partition("=")[::2] for one in args.model)
    if args.models.keys() != MODELS.keys() or not all(args.models.values()):
        parser.error(f"--model takes NAME=MODEL, where NAME is one of {', '.join(MODELS)}")
    if not (chosen := [name for name in args.only if name not in args.skip]):
        parser.error("no case is left to check")
    args.cases = [name for name in chosen if name in CASES]
    if args.side:
        return one_side(args)
    if args.device == "cuda" and not has_gpu():
        sys.exit("PyTorch finds no CUDA GPU, so nothing was checked. To try only this script, pass --device cpu.")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        passed = not args.cases or check_values(args, Path(folder))
        passed &= "speed" not in chosen or check_speed(args, Path(folder))
    if left := [name for name in names if name not in chosen]:
        print(f"Not checked: {', '.join(left)}.")
    if args.device == "cpu":
        print("This ran on the CPU alone. No CUDA path was checked.")
    return sys.exit(0 if passed else "Some checks failed.")


if __name__ == "__main__":
    main()
