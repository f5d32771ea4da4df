"""Speed, errors and memory of `framejury transcribe`, on talks that are made here, so that their text is known.

    python benchmarks/transcribe.py [speech] [talk] [music] [slides] [hour] [--folder DIR]

Each command is a whole process with an empty cache. The peer for speech is the plain transformers pipeline.
"""

import argparse
import json
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import measure
from rapidfuzz.distance import Levenshtein

HERE = Path(__file__).parent
SENTENCES = """\
Good morning, and thank you all for coming to this session on the evaluation of video summaries.
A model watches a lecture, a cooking show or a football match, and writes a short account of what happened.
The hard question is whether that account is true, and whether it leaves out anything that matters.
For many years we answered it by counting the words that the summary shares with a reference.
That method is cheap and easy to repeat, but it rewards a fluent mistake and punishes an honest paraphrase.
Asking people is far better, although it takes weeks and few laboratories can afford to do it twice.
So we asked whether a language model could stand in for those readers.
Our method has three steps, and I will go through them in order.
First we split each summary into simple claims, such as the chef adds butter to the pan.
Then we show every claim to several judges, together with frames from the video and the words that were spoken.
Finally the judges vote, and the score is the share of claims that a majority supports.
When a judge fails to answer, we report the failure instead of guessing.
We collected lectures on chemistry, history, medicine and economics from public archives.
Some speakers read from their notes, while others wander around the stage and take questions from the audience.
The recordings differ in quality, and a few have an echo that makes them difficult to follow.
Each summary was also rated by students who had watched the whole lecture.
The judges agreed with those students about as often as the students agreed with each other.
They were weakest on the order of events, and on claims about things that never appeared.
Longer summaries received slightly higher marks, even when the extra sentences added nothing new.
Swapping the position of two candidates changed the winner more often than we had expected.
A panel drawn from different families of models reduced both effects without removing them.
There are limits to what we can conclude from a single collection in a single language.
We have not yet tried films, where the plot depends on faces, gestures and long silences.
Nor do we know how the scores will drift when the providers update their models.
For that reason we publish every question and every reply, so that anyone can check our arithmetic.
I would like to thank my colleagues for their patience, and I am happy to take your questions.""".splitlines()
SLIDES = [
    [f"Part {n + 1} of the talk", *(" ".join(SENTENCES[(n + step) % len(SENTENCES)].split()[:8]) for step in range(4))]
    for n in range(20)
]
REPEATS = {"speech": 1, "talk": 4}  # of the sentences. In a short recording, start-up is much of the time.
SLIDE_SECONDS, FPS, SIZE = 30, 25, (1280, 720)


def make(part, path):
    """In a process of its own, since a command's peak memory is never measured as less than ours."""
    sys.path.insert(0, str(HERE.parent / "tests"))
    import numpy as np

    from support.talks import RATE, VOICES, music, say, silence, slide, write

    if part in REPEATS:
        voices = [list(VOICES)[2 * n // len(SENTENCES)] for n in range(len(SENTENCES))]
        spoken = [one for pair in zip(SENTENCES, voices, strict=True) for one in (say(*pair), silence(0.4))]
        write(path, sound=np.concatenate(spoken * REPEATS[part]), rate=44_100, layout="stereo")
    elif part == "music":
        write(path, sound=np.concatenate([music(40), silence(20)]))
    elif part == "hour":  # a new slide and a sentence every five minutes
        spoken = [np.concatenate([say(text), silence(300)])[: 300 * RATE] for text in SENTENCES[:12]]
        pictures = (picture for lines in SLIDES[:12] for picture in [slide(lines, SIZE)] * 300)
        write(path, pictures, 1, np.concatenate(spoken))
    else:
        write(path, lively([slide(lines, SIZE) for lines in SLIDES]), FPS)


def lively(slides):
    """With a film in one corner and a pointer that moves and rests. Both change five times a second."""
    import av
    import numpy as np

    with av.open(HERE.parent / "src/framejury/demo/bunny.mp4") as clip:
        film = [frame.to_ndarray(format="rgb24", width=320, height=180) for frame in clip.decode(video=0)]
    dice, pointer = np.random.default_rng(0), np.tri(20, dtype=bool)[:, :14] & np.tri(20, k=8, dtype=bool)[::-1, :14]
    for n in range(len(slides) * SLIDE_SECONDS * 5):
        picture = slides[n // (SLIDE_SECONDS * 5)].copy()
        picture[530:710, 950:1270] = film[n * 2 % len(film)]
        if n % 35 < 10:
            x, y = dice.integers(40, 900), dice.integers(40, 680)
        picture[y : y + 20, x : x + 14][pointer] = 0
        yield from [picture] * (FPS // 5)


def words(text):
    return re.findall(r"[a-z\d']+", text.lower())


def error_rate(said, heard):
    errors = Levenshtein.distance(words(said), words(heard))
    return f"word error rate {errors / len(words(said)):.1%} ({errors} of {len(words(said))})"


def ours(video, *options):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "framejury", "transcribe", video, "-o", out, "--cache", f"{out}/cache"]
        cold, warm = measure([*command, *options]), measure([*command, *options])
        return cold, json.loads(Path(out, "transcripts.jsonl").read_text())["transcript"], warm


def show(name, measured, seconds, note):
    speed = f"{seconds / measured.wall:.1f} x real time"
    print(f"{name}: {measured.wall:.1f} s ({speed}), {measured.cpu:.1f} s of CPU, {measured.peak_mb:,.0f} MB; {note}")


def report(part, video, model, beams):
    import av

    with av.open(video) as file:
        seconds = file.duration / av.time_base
    print(f"\n{part}: {seconds:.0f} s", flush=True)
    if part != "slides":
        said = " ".join(SENTENCES[:12] if part == "hour" else SENTENCES * REPEATS.get(part, 0))

        def note(heard):
            return error_rate(said, heard) if said else f"{len(words(heard))} words, of none spoken"

        cold, lines, warm = ours(video, "--model", model)
        show("framejury", cold, seconds, f"{note(' '.join(line['text'] for line in lines))}; again {warm.wall:.1f} s")
        if part != "hour":
            peer = measure([sys.executable, HERE / "peers/whisper_pipeline.py", model, video, beams])
            show(f"transformers pipeline, num_beams={beams}", peer, seconds, note(peer.output))
    if part in ("slides", "hour"):
        slides, apart = (SLIDES, SLIDE_SECONDS) if part == "slides" else (SLIDES[:12], 300)
        cold, lines, warm = ours(video, "--from", "screen")
        errors = error_rate(" ".join(map(" ".join, slides)), " ".join(line["text"] for line in lines))
        late = max(abs(line["start"] - apart * round(line["start"] / apart)) for line in lines)
        found = f"{len(lines)} texts for {len(slides)} slides, starts within {late:g} s"
        show("framejury --from screen", cold, seconds, f"{found}, {errors}; again {warm.wall:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["speech", "slides"], help="default: speech slides")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--beams", type=int, default=1, help="the peer's; we use 1, and its own default is 5")
    parser.add_argument("--folder", type=Path, help="keep the videos here, and use those that are there")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*REPEATS, "music", "slides", "hour"}:
        parser.error(f"there is no part '{unknown.pop()}'")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        for part in options.parts:
            if not (video := folder / f"{part}.mp4").exists():
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(make, part, video).result()
            report(part, video, options.model, options.beams)


if __name__ == "__main__":
    main()
