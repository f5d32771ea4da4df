"""What a judge call costs: framejury beside a bare litellm loop and Inspect AI, each as a whole process.

python benchmarks/judge_calls.py [speed] [warm] [scale] [memory] [workers] [million] [--inspect-python PYTHON]
    [--earlier SRC]

Each row is one call to a loopback server that answers in 50 ms. Exits 1 if a target is missed.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from importlib.resources import files
from itertools import product
from pathlib import Path
from statistics import median_low
from urllib.request import ProxyHandler, build_opener

from measure import Measured, measure

HERE = Path(__file__).resolve().parent
FRAMEJURY = Path(sys.executable).with_name("framejury")
PARTS = ("speed", "warm", "scale", "memory", "workers", "million")
IN_FLIGHT, FRAMES, IMAGES, QUICK_REPEATS = 64, 8, 400, 5
QUESTION = "Does this summary describe one activity from start to end?\n\n<summary>\n{}\n</summary>"
WORDS = ["a", "the", "cook", "slices", "stirs", "pours", "onion", "sauce", "pan", "bowl", "then", "slowly", "into"]


class Bench:
    def __init__(self, folder: Path, origin: str) -> None:
        self.folder, self.origin, self.missed = folder, origin, False

    def counts(self) -> dict[str, int]:
        with build_opener(ProxyHandler({})).open(self.origin) as response:
            return json.load(response)

    def time(self, label: str, command: list[object], requests: int, repeats: int = 1, **env: str) -> Measured:
        """The median run. Each must make just `requests` requests, and read every reply as true."""
        runs = []
        for _ in range(repeats):
            before = self.counts()["requests"]
            runs.append(measure(command, {"INSPECT_CACHE_DIR": str(self.folder / "inspect"), **env}, self.folder))
            made, result = self.counts()["requests"] - before, json.loads(runs[-1].output)
            means = {figure["value"] for figure in result["results"]} if isinstance(result, dict) else {result}
            if made != requests or means != {1}:
                sys.exit(f"{label}: {made} requests and a mean of {means}; expected {requests} and 1.")
        run = median_low(runs)
        print(f"{label:<44}{run.wall:8.2f} s{run.cpu:8.2f} s CPU{run.peak_mb:7.0f} MB", flush=True)
        return run

    def target(self, text: str, met: bool) -> None:
        self.missed |= not met
        print(f"  {'met' if met else 'MISSED'}: {text}", flush=True)

    def run_command(self, name: str, rows: list[dict[str, object]]) -> list[object]:
        """Write the rows and their prompt. The run has a cache of its own, so its first time is cold."""
        inputs = "candidate: text" + ", frames: images" * ("frames" in rows[0])
        header = f"---\ninputs: {{{inputs}}}\nanswer: {{type: bool}}\n---\n"
        (self.folder / f"{name}.v1.jinja").write_text(header + QUESTION.format("{{ candidate }}"))
        (self.folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        model = ["-m", "hosted_vllm/judge", "--api-base", f"{self.origin}/v1", "--concurrency", IN_FLIGHT]
        places = ["-o", name, "--cache", f"{name}-cache", "--json"]
        return [FRAMEJURY, "run", f"{name}.v1.jinja", f"{name}.jsonl", *model, *places]


def text_rows(count: int) -> list[dict[str, object]]:
    words = random.Random(0)
    return [{"id": n, "candidate": f"Clip {n}: {' '.join(words.choices(WORDS, k=60))}."} for n in range(count)]


def frame_rows(folder: Path, count: int, systems: int) -> list[dict[str, object]]:
    """Each id has its own set of frames, which its systems share. They are the demo's footage at 768 x 432."""
    import av

    with av.open(str(files("framejury") / "demo" / "bunny.mp4")) as video:
        footage = list(video.decode(video=0))
    for n in range(IMAGES):
        image = footage[n * len(footage) // IMAGES].to_image()
        # A crop of its own makes each file distinct, however short the clip.
        image.resize((768, 432), box=(n % 20, n // 20, *image.size)).save(folder / f"{n}.jpg", quality=90)
    rows = text_rows(count)
    for n, row in enumerate(rows):
        chosen = random.Random(n // systems).sample(range(IMAGES), FRAMES)
        row |= {"id": n // systems, "system": f"s{n % systems}", "frames": [f"{one}.jpg" for one in chosen]}
    return rows


def speed(bench: Bench, count: int, inspect_python: str) -> None:
    rows = text_rows(count)
    (bench.folder / "questions.json").write_text(json.dumps([QUESTION.format(row["candidate"]) for row in rows]))
    peer = ["questions.json", f"{bench.origin}/v1", IN_FLIGHT]
    ours, inspect = bench.run_command("text", rows), [inspect_python, HERE / "peers" / "inspect_eval.py", *peer]
    bare = bench.time("bare litellm loop", [sys.executable, HERE / "peers" / "bare_litellm.py", *peer], count)
    cold = bench.time("framejury run, cold", ours, count)
    bench.target(f"{cold.wall / bare.wall:.2f} times the bare loop (at most 1.3)", cold.wall <= 1.3 * bare.wall)
    bench.time("Inspect AI, cold", inspect, count)
    cached = bench.time("Inspect AI, from its cache", inspect, 0)
    for label, command in {"run, warm": ours, "replay": [FRAMEJURY, "replay", "text", "--json"]}.items():
        ratio = cached.wall / bench.time(f"framejury {label}", command, 0, QUICK_REPEATS).wall
        bench.target(f"{ratio:.1f} times faster than Inspect from its cache (at least 20)", ratio >= 20)


def warm(bench: Bench, count: int, earlier: Path | None) -> None:
    """Ten times `count` rows from a cache that is filled directly, beside the bare loop's time for as many calls.

    That time is scaled up from `count` calls, with the loop's start-up counted only once. A new folder is also
    made by the `earlier` source tree, in turns with today's.
    """
    rows, loops = text_rows(10 * count), []
    for calls in (1, count):
        questions = [QUESTION.format(row["candidate"]) for row in rows[:calls]]
        (bench.folder / "questions.json").write_text(json.dumps(questions))
        loop = [sys.executable, HERE / "peers" / "bare_litellm.py", "questions.json", f"{bench.origin}/v1", IN_FLIGHT]
        loops.append(bench.time(f"bare litellm loop, {calls:,} of the rows", loop, calls)[:2])
    wall, cpu = (one + (many - one) * (len(rows) - 1) / (count - 1) for one, many in zip(*loops, strict=True))
    command = [*bench.run_command("again", rows), "--temperature", 1]  # the temperature of the replies in fill_cache.py
    measure([sys.executable, HERE / "fill_cache.py", "again", 1], cwd=bench.folder)
    measure(command, cwd=bench.folder)
    again = bench.time(f"framejury run, the same again, {len(rows):,} rows", command, 0, QUICK_REPEATS)
    ratios = f"{wall / again.wall:.0f} times as fast as the bare loop's {wall:.0f} s, and {cpu / again.cpu:.0f} by CPU"
    bench.target(f"{ratios} (at least 80)", wall >= 80 * again.wall)
    trees = {"today": {}} | ({"earlier": {"PYTHONPATH": str(earlier.resolve())}} if earlier else {})
    runs: dict[str, list[Measured]] = {name: [] for name in trees}
    for turn, (name, env) in product(range(3), trees.items()):
        runs[name].append(bench.time(f"a new folder, {name}", [*command, "-o", f"{name}{turn}"], 0, **env))
    today, *then = map(median_low, runs.values())
    print(f"  a new folder is {wall / today.wall:.0f} times as fast as the bare loop")
    for old in then:
        ratios = f"{today.wall / old.wall:.2f} times the earlier tree's time, and {today.cpu / old.cpu:.2f} by CPU"
        bench.target(f"{ratios} (at most 1)", today.wall <= old.wall)


def scale(bench: Bench, count: int) -> None:
    walls = []
    for rows in (count, 10 * count):
        ours, replay = bench.run_command(f"rows{rows}", text_rows(rows)), [FRAMEJURY, "replay", f"rows{rows}", "--json"]
        runs = {"run, cold": (ours, rows), "run, warm": (ours, 0), "replay": (replay, 0)}
        walls.append({name: bench.time(f"framejury {name}, {rows:,} rows", *run).wall for name, run in runs.items()})
    for name, wall in walls[0].items():
        bench.target(f"{name}: {walls[1][name] / wall:.1f} times the time (at most 11)", walls[1][name] <= 11 * wall)


def memory(bench: Bench, count: int, systems: int) -> None:
    command, before = bench.run_command("frames", frame_rows(bench.folder, count, systems)), bench.counts()["bytes"]
    peak = bench.time(f"framejury run, cold, {count:,} x {FRAMES} frames", command, count).peak_mb
    each = (bench.counts()["bytes"] - before) / count / 1e3
    bench.target(f"{peak:.0f} MB, with requests of {each:.0f} kB (under 1,500 MB)", peak < 1500)


def workers(bench: Bench, count: int) -> None:
    rows = text_rows(count)
    (bench.folder / "questions.json").write_text(json.dumps([QUESTION.format(row["candidate"]) for row in rows]))
    shared = bench.time("framejury run --workers 2", [*bench.run_command("shared", rows), "--workers", 2], count)
    alone = bench.time("framejury run", bench.run_command("alone", rows), count)
    loop = [sys.executable, HERE / "peers" / "bare_litellm.py", "questions.json", f"{bench.origin}/v1", IN_FLIGHT]
    bare = bench.time("bare litellm loop", loop, count)
    bench.target(f"{alone.wall / shared.wall:.2f} times one process (at least 1.4)", alone.wall >= 1.4 * shared.wall)
    bench.target(f"{bare.wall / shared.wall:.2f} times the bare loop (over 1)", bare.wall > shared.wall)


def million(bench: Bench, count: int, samples: int = 5) -> None:
    """The cache is filled directly, as buying a million replies here would take hours."""
    command = [*bench.run_command("million", text_rows(count // samples)), "--samples", samples, "--temperature", 1]
    measure([sys.executable, HERE / "fill_cache.py", "million", samples], cwd=bench.folder)
    peak = bench.time(f"framejury run, warm, {count:,} calls", command, 0).peak_mb
    bench.target(f"{peak:.0f} MB (under 2,000 MB)", peak < 2000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--rows", type=int, default=2000, help="warm, scale and memory go to ten times as many")
    parser.add_argument("--systems", type=int, default=10, help="memory: how many rows share a set of frames")
    parser.add_argument("--inspect-python", default=sys.executable, help="a Python that has inspect-ai and openai")
    parser.add_argument("--earlier", type=Path, help="warm: the src folder of an earlier commit")
    args = parser.parse_args()
    if unknown := set(parts := args.parts or PARTS) - set(PARTS):
        parser.error(f"no part is named '{min(unknown)}'")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            bench = Bench(Path(folder), server.stdout.readline().strip())
            if "speed" in parts:
                speed(bench, args.rows, args.inspect_python)
            if "warm" in parts:
                warm(bench, args.rows, args.earlier)
            if "scale" in parts:
                scale(bench, args.rows)
            if "memory" in parts:
                memory(bench, 10 * args.rows, args.systems)
            if "workers" in parts:
                workers(bench, 5 * args.rows)
            if "million" in parts:
                million(bench, 500 * args.rows)
        finally:
            server.terminate()
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
