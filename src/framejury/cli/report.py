from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output


@click.command(short_help="Write an HTML report, a table for a paper, or a plot.")
@click.argument("runs", metavar="[DATASET=]RUN...", nargs=-1, required=True)
@click.option(
    "-o", "--out", type=Path, metavar="FILE", default=Path("report.html"), show_default=True,
    help="The file to write. Its name must end in .html, .tex, .md, .pdf or .svg.",
)  # fmt: skip
@click.option(
    "--human", type=Path, metavar="FILE", help="People's ratings, to compare with the judges in an .html report."
)
@options.pairs("--column", "columns", "FIELD=PATH", "Read a field of --human from another column. Repeatable.")
@click.option("--baseline", metavar="SYSTEM", help="Test each system against this one only.")
@click.option("--table", type=Path, metavar="FILE", help="A TOML file whose [table] has the settings of the table.")
@click.option(
    "--show", multiple=True, metavar="COLUMN", help="A column of the table: [DATASET/]METRIC[/CATEGORY]. Repeatable."
)
@options.pairs("--name", "names", "NAME=TEXT", "Print a system, data set or column under this name. Repeatable.")
@click.option(
    "--frame-limit", metavar="N|all", type=lambda word: int(word) if word.isdecimal() else word,
    help="The most frames that an .html report holds. [default: 500]",
)  # fmt: skip
@click.option(
    "--cache", type=Path, metavar="DIR", help="Where thumbnails are cached. [default: the same cache as for run]"
)
@options.flag("--overwrite", "Replace FILE even if it was edited, or this command did not write it.")
@options.as_json
def report(
    runs: tuple[str, ...],
    out: Path,
    table: Path | None,
    show: tuple[str, ...],
    names: dict[str, str],
    as_json: bool,
    **settings: Any,
) -> None:
    """Write an HTML report, a table for a paper, or a plot.

    An .html report is one file that opens offline. A .tex or .md report has the table, the methods and the prompts.
    Give each run as DATASET=RUN to group the columns by data set.
    """
    from framejury.api.report import read_table, report

    chosen = read_table(table) if table else {}
    chosen |= options.given({"columns": show, "names": chosen.get("names", {}) | names})
    path = report(_by_dataset(runs), out, table=chosen or None, **options.given(settings))
    output.finish({"report": str(path)}, as_json, lambda document: f"Wrote {document['report']}.")


def _by_dataset(words: tuple[str, ...]) -> dict[str, list[str]] | list[str]:
    """A folder may have = in its own name, as in lr=0.1, and is then taken whole."""
    datasets: dict[str, list[str]] = {}
    for word in words:
        name, _, run = word.partition("=")
        plain = not (name and run) or "/" in name or Path(word).expanduser().exists()
        datasets.setdefault("" if plain else name, []).append(word if plain else run)
    if "" in datasets and len(datasets) > 1:
        raise click.UsageError(f"'{datasets[''][0]}' has no data set. Give every run as DATASET=RUN, or none.")
    return datasets.get("") or datasets
