from typing import Any

import click

from framejury.cli import options, output


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--metric", "metrics", multiple=True, required=True, metavar="NAME", help="Repeat it, or use commas.")
@click.option(
    "--tokenizer",
    type=click.Choice(["ptb", "whitespace", "unicode"]),
    help="For overlap metrics; 'unicode' suits any script. [default: each metric's standard]",
)
@options.flag("--stem", "ROUGE: stem the words, as rouge-score's use_stemmer does.")
@options.flag("--rouge-detail", "ROUGE: also report precision and recall.")
@options.flag("--dense", "Dense captions: pair each video's segments by time, and average over videos.")
@options.folder
@options.data
def score(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Score DATA on overlap and embedding metrics. DATA is PATH or SYSTEM=PATH."""
    from framejury.runs.score import score

    if settings["out"] is None:
        raise click.UsageError("Name the run folder to write, such as: -o runs/first")
    output.finish(score(data, **options.given(settings)).to_dict(), as_json, output.run_summary)
