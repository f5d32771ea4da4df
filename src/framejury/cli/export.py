from pathlib import Path

import click

from framejury.cli import options, output


@click.command()
@click.argument("run", type=Path)
@click.option("-o", "--out", type=Path, required=True, metavar="FILE", help="A .csv or .parquet file.")
@click.option(
    "--table",
    type=click.Choice(["scores", "votes", "summary"]),
    default="scores",
    show_default=True,
    help="The table to write.",
)
@options.flag("--overwrite", "Replace FILE even if it was edited, or this command did not write it.")
@options.as_json
def export(run: Path, out: Path, table: str, overwrite: bool, as_json: bool) -> None:
    """Write a run's scores, votes or summary as CSV or Parquet."""
    from framejury.api.export import export

    rows = export(run, out, table=table, overwrite=overwrite)
    output.finish({"results": [], "rows": rows}, as_json, lambda _: f"Wrote {rows:,} rows to {out}.")
