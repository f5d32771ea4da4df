from typing import Any

import click

from framejury.cli import options, output


@click.command()
@click.argument("data", nargs=-1, required=True)
@options.folder
@options.calls
@options.samples
@click.option("--decomposer", metavar="MODEL", help="The model that compares captions. [default: the judges]")
@options.flag("--shuffle", "Show the judge the captions in a random order, set by --seed.")
@options.data
def curate(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Filter several systems' frame captions into training data.

    Rows with the same id are rival captions for the same frames. The run folder gets decisions.jsonl, sft.jsonl and
    dpo.jsonl.
    """
    from framejury.api.produce import curate

    output.finish(curate(data, **options.with_folder(settings)).to_dict(), as_json, output.run_summary)


@click.command(short_help="Write captions or summaries with a model.")
@click.argument("pipeline")
@click.argument("data", nargs=-1, required=True)
@click.option("--writer", metavar="MODEL", help="The model for steps that show no frames. [default: each -m]")
@click.option(
    "--by",
    type=click.Choice(["pair", "sequence", "frame"]),
    help="frame-captions, keyframes: the frames that one call captions. [default: pair; frame without -m]",
)
@click.option(
    "--inputs",
    metavar="A,B",
    help="What the model gets: any of video, audio and transcript. For recursive, choose from video and text. "
    "[default: all that a row has, except audio]",
)
@click.option(
    "--gap",
    type=float,
    metavar="SECONDS",
    help="screenplay: a pause in the dialogue that is longer than this counts as a silent clip. [default: 15]",
)
@options.flag("--no-names", "screenplay: describe clips without the dialogue or names.")
@options.flag("--no-visual-order", "screenplay: do not ask the summary to include what is seen.")
@click.option("--clip-seconds", type=float, metavar="SECONDS", help="recursive: the length of a clip. [default: 4]")
@click.option(
    "--segment-seconds", type=float, metavar="SECONDS", help="recursive: the length of a segment. [default: 180]"
)
@options.folder
@options.calls
@options.data
def generate(pipeline: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write captions or summaries with a model, to use as baselines.

    PIPELINE is frame-captions, keyframes, plan-summary, direct-summary, silver-plan, screenplay or recursive. Each -m
    model becomes one system. The texts go to RUN/generated.jsonl, which run, score and curate can read. Without -m,
    small local models are used.
    """
    from framejury.api.produce import generate

    output.finish(generate(pipeline, data, **options.with_folder(settings)).to_dict(), as_json, output.run_summary)
