from typing import Any

import click

from framejury.cli import options, output


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--metric", "metrics", multiple=True, required=True, metavar="NAME", help="Repeat it, or use commas.")
@options.folder
@options.data
def score(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Score DATA on overlap and embedding metrics. DATA is PATH or SYSTEM=PATH."""
    from framejury.runs.score import score

    if settings["out"] is None:
        raise click.UsageError("Name the run folder to write, such as: -o runs/first")
    output.finish(score(data, **options.given(settings)).to_dict(), as_json, output.run_summary)
