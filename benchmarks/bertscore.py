"""BERTScore beside bert-score 0.3.13: speed with the models loaded, agreement on every row, and peak memory.

    python benchmarks/bertscore.py DATA/activitynet/paragraphs.jsonl

Each case runs in a process of its own, with no row cached. Both tools use a GPU if there is one: there, pass
`--rows 4885 --cases bert-score,fp16`. With --keep, cases can be run a few at a time. On a CPU, `--cases fp32`
gives the share of the matrix rate in under two minutes, and `--rows 48 --cases bert-score,fp32` the agreement.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from operator import call
from pathlib import Path

import numpy as np
from measure import measure

CASES = "bert-score,fp32,int8,fp32-idf,fp16"
PARTS = ("bertscore-precision", "bertscore-recall", "bertscore")
BOUNDS = {"fp32": 1e-5, "fp32-idf": 1e-5, "fp16": 1e-3}
INT8_CORRELATION = 0.99
ROWS, INNER, COLUMNS = 512, 1024, 4096  # a batch of tokens through one of roberta-large's linear layers


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "load": os.getloadavg()[0]}


def peer(rows, args):
    import bert_score
    import torch

    scorer = bert_score.BERTScorer(model_type=args.encoder, num_layers=args.layer)
    candidates, references = [row["candidate"] for row in rows], [row["references"] for row in rows]
    scorer.score(candidates[:1], references[:1])
    # The untimed pass with idf is handed the encoder's outputs from the timed one, which idf does not change.
    encode, outputs = bert_score.utils.bert_encode, []

    def recording(*given, **named):
        outputs.append(encode(*given, **named))
        return outputs[-1]

    if reuse := scorer.device == "cpu":
        bert_score.utils.bert_encode = recording
    plain, cost = timed(lambda: scorer.score(candidates, references))
    if reuse:
        bert_score.utils.bert_encode = lambda *_, **__: outputs.pop(0)
    scorer._idf, scorer.nthreads = True, 0
    scorer.compute_idf([text for listed in references for text in listed])
    weighted = scorer.score(candidates, references)
    return cost | {"scores": torch.stack(plain, 1).tolist(), "idf": torch.stack(weighted, 1).tolist()}


def ours(rows, args):
    """The metric from text to row scores, cache writes included."""
    from framejury.metrics.embedding.bertscore import BertScore
    from framejury.metrics.embedding.onnx_engine import _cores
    from framejury.schemas.item import Item
    from framejury.schemas.settings import ScoreSettings

    precision, _, idf = args.case.partition("-")
    given = {"encoder": args.encoder, "layer": args.layer, "precision": precision, "idf": bool(idf)}
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder)
        family = BertScore(["bertscore"], ScoreSettings(metrics="bertscore", **given), list(map(Item, rows)), cache)
        family.engine.run(ids=np.full((1, 8), 5), mask=np.ones((1, 8), np.int64))
        texts = family.texts
        scored, cost = timed(family.score)
    columns = {metric.name: [score.value for score in column] for metric, column in scored.scores.items()}
    distinct = {text.strip() for row in rows for text in (row["candidate"], *row["references"])}
    config = family._source.config
    width, inner = config.get("hidden_size", 0), config.get("intermediate_size", 0)
    lengths = np.array([len(texts[text].ids) for text in distinct], float)
    # Two operations for each multiply-add of the linear layers and of attention. Padding earns nothing.
    operations = 2 * args.layer * (lengths * (4 * width**2 + 2 * width * inner + 2 * width * lengths)).sum()
    if args.case == "fp32" and family._runtime.backend == "onnx-cpu":
        cores = _cores()
        cost |= {"operations": operations, "cores": cores, "matrix_rates": matrix_rates(cores)}
    return cost | {
        "scores": list(zip(*(columns[name] for name in PARTS), strict=True)),
        "signature": ",".join(family.signature().details["bertscore"]),
    }


def products():
    """For each library, a function that makes one fp32 product of ROWS x INNER x COLUMNS on one thread."""
    import onnx
    import onnxruntime
    import torch

    left, right = np.ones((ROWS, INNER), np.float32), np.ones((INNER, COLUMNS), np.float32)
    text = '<ir_version: 8, opset_import: ["": 17]> product (float[m, k] a) => (float[m, n] c) {c = MatMul(a, b)}'
    model, options = onnx.parser.parse_model(text), onnxruntime.SessionOptions()
    model.graph.initializer.append(onnx.numpy_helper.from_array(right, "b"))
    options.intra_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    torch.set_num_threads(1)
    inputs, weights = torch.from_numpy(left).to_mkldnn(), torch.ones(COLUMNS, INNER).to_mkldnn()
    return {
        "NumPy": lambda: left @ right,
        "ONNX Runtime": lambda: session.run(None, {"a": left}),
        "oneDNN": lambda: torch.nn.functional.linear(inputs, weights),
    }


def matrix_rates(cores):
    """Each library's operations a second on each core: at best with one core at work and with all, then on average.

    One library is not enough, as its build may lack this processor's widest instructions. Cores that are two threads of
    one physical core share its multipliers, which shows as a lower rate with all at work. On a shared machine the best
    try is one that no neighbour disturbed, so the average over a second is what a long run can expect.
    """
    from threadpoolctl import threadpool_limits

    def rates(product, threads):
        with ThreadPoolExecutor(threads) as pool:
            tries = [timed(lambda: list(pool.map(call, [product] * threads)))[1]["wall"] for _ in range(40)]
        return [2 * ROWS * INNER * COLUMNS / seconds for seconds in (min(tries), np.mean(tries[1:]))]

    found = products()
    with threadpool_limits(1):
        return {name: [rates(product, 1)[0], *rates(product, cores)] for name, product in found.items()}


def memory(args):
    """The whole command, on a tenth of the rows and on all of them. It doubles as the check with idf."""
    peaks = {}
    for count in (args.rows // 10, args.rows):
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("framejury"), "score", args.data, "--metric", "bertscore"]
            command += ["--encoder", args.encoder, "--layer", args.layer, "--precision", "fp32", "--idf"]
            took = measure([*command, "--limit", count, "--cache", f"{folder}/cache", "-o", f"{folder}/run"])
            lines = [json.loads(line) for line in Path(folder, "run/scores.jsonl").read_text().splitlines()]
        peaks[count] = round(took.peak_mb)
    scores = list(zip(*([line["value"] for line in lines if line["metric"] == name] for name in PARTS), strict=True))
    return {"wall": took.wall, "cpu": took.cpu, "load": os.getloadavg()[0], "scores": scores, "peaks": peaks}


def report(found):
    """Prints the figures, and says whether the scores agree as closely as the docs promise."""
    theirs, agreed = found.get("bert-score"), True
    for case, result in found.items():
        line = f"{case:11}{len(result['scores']):5} rows {result['wall']:7.1f} s wall {result['cpu']:7.1f} s CPU"
        line += f"  load {result['load']:.1f}"
        if theirs and result is not theirs:
            mine = np.array(result["scores"])
            expected = np.array(theirs["idf" if "idf" in case else "scores"])[: len(mine)]
            gap = np.abs(mine - expected).max()
            correlation = min(np.corrcoef(mine[:, n], expected[:, n])[0, 1] for n in range(3))
            agreed &= gap <= BOUNDS[case] if case in BOUNDS else correlation >= INT8_CORRELATION
            line += f"  off by {gap:.1e}, r {correlation:.4f}"
            if len(mine) == len(theirs["scores"]) and "peaks" not in result:
                line += f"  {theirs['wall'] / result['wall']:.2f} times as fast"
                line += f" ({theirs['cpu'] / result['cpu']:.2f} by CPU time)"
        if "operations" in result:
            rates, reached = result["matrix_rates"], result["operations"] / result["wall"] / result["cores"]
            line += f"\n  {reached / 1e9:.0f} GFLOP/s on each of {result['cores']} cores"
            line += f" ({result['operations'] / result['cpu'] / 1e9:.0f} by CPU time)"
            for n, label in enumerate(("one core at work", "all cores at work", "all cores, on average")):
                listed = ", ".join(f"{name} {rate[n] / 1e9:.0f}" for name, rate in rates.items())
                best = max(rate[n] for rate in rates.values())
                line += f"\n  {reached / best:.0%} of the best matrix rate with {label} ({listed})"
        if "peaks" in result:
            line += f"  (whole command) peak MB by rows: {result['peaks']}"
        print(line)
    return agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--encoder", default="FacebookAI/roberta-large")
    parser.add_argument("--layer", type=int, default=17)
    parser.add_argument("--cases", default=CASES, help=f"default: {CASES}")
    parser.add_argument("--fp16-rows", type=int, help="fewer rows for half precision, which is slow on a CPU")
    parser.add_argument("--keep", type=Path, help="a JSON file in which results are gathered")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        rows = [json.loads(line) for line in args.data.read_text("utf-8").splitlines()[: args.rows]]
        rows = rows[: args.fp16_rows] if args.case == "fp16" else rows
        print(json.dumps((peer if args.case == "bert-score" else ours)(rows, args)))
        return
    found = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    for case in filter(None, args.cases.split(",")):
        if case == "fp32-idf":
            found[case] = memory(args)
        else:
            command = [sys.executable, __file__, *sys.argv[1:], "--case", case]
            found[case] = json.loads(measure(command, {"HF_HUB_DISABLE_TELEMETRY": "1"}).output.splitlines()[-1])
        if args.keep:
            args.keep.write_text(json.dumps(found))
    sys.exit(0 if report(found) else "The scores do not agree within the stated bounds.")


if __name__ == "__main__":
    main()
