from typing import Any

import click

from framejury.cli import options, output
from framejury.cli.run import checked


@click.command()
@click.argument("data", nargs=-1, required=True)
@options.folder
@options.calls
@options.samples
@options.flag("--shuffle", "Shuffle the captions that a frame is matched against, by --seed.")
@options.data
def curate(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Filter several systems' frame captions into training data.

    Rows with one id are the candidates for the same frames. Writes decisions.jsonl, sft.jsonl and dpo.jsonl.
    """
    from framejury.runs.produce import curate

    output.finish(curate(data, **checked("", settings)).to_dict(), as_json, output.run_summary)


@click.command()
@click.argument("pipeline")
@click.argument("data", nargs=-1, required=True)
@click.option("--writer", metavar="MODEL", help="Takes the steps that show no frames. [default: the same model]")
@click.option(
    "--by", type=click.Choice(["pair", "sequence", "frame"]), help="Frames captioned at once. [default: pair]"
)
@click.option("--inputs", metavar="A,B", help="Of video, audio and transcript; for recursive, of video and text.")
@click.option("--gap", type=float, metavar="SECONDS", help="screenplay: a longer pause is a silent clip. [default: 15]")
@options.flag("--no-names", "screenplay: describe clips without the dialogue or names.")
@options.flag("--no-visual-order", "screenplay: do not ask the summary to include what is seen.")
@click.option("--clip-seconds", type=float, help="recursive: the length of a clip. [default: 4]")
@click.option("--segment-seconds", type=float, help="recursive: the length of a segment. [default: 180]")
@options.folder
@options.calls
@options.data
def generate(pipeline: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write captions or summaries, as rows for run, score or curate.

    PIPELINE is frame-captions, keyframes, plan-summary, direct-summary, silver-plan, screenplay or recursive.
    Each -m is a system of its own. The rows go to RUN/generated.jsonl. Without -m, small local models are used:
    one captions frame by frame, and another writes.
    """
    from framejury.runs.produce import generate

    output.finish(generate(pipeline, data, **checked("", settings)).to_dict(), as_json, output.run_summary)
