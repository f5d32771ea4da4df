from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output


@click.command(short_help="Make every run of a paper, and its table, from one file.")
@click.argument("file", metavar="FILE.toml", type=Path)
@click.option("-o", "--out", type=Path, metavar="DIR", help="The folder to write. [default: the file's 'out']")
@options.flag("--dry-run", "Count the calls, tokens and cost of all the runs, and send nothing.")
@click.option(
    "--max-cost", type=float, metavar="USD", help="The most that all the runs together may spend, in US dollars."
)
@options.flag("--offline", "Use only cached replies, and send nothing.")
@options.flag("--retry-failed", "Ask again where a reply was unreadable, refused or cut off. The new calls cost money.")
@options.flag("--overwrite", "Replace files that were edited or that paper did not write, and runs with other replies.")
@options.cache
@options.as_json
def paper(file: Path, as_json: bool, **settings: Any) -> None:
    """Make a paper's table, with all its runs, from one TOML file.

    The folder gets runs/, results.tex, results.md, results.html and runs.zip. If a run fails, the other runs and
    the last good table are kept, and the exit status is 1. If a run only stopped early, the exit status is 3, and the
    same command resumes it.
    """
    from framejury.api.paper import paper

    document = paper(file, **options.given(settings)).to_dict()
    try:
        output.finish(document, as_json, _render)
    finally:
        if any(run["stopped"] for run in document["failed"]):
            raise SystemExit(3)


def _render(document: output.Document) -> str:
    if document.get("dry_run"):
        return output.run_summary(document)
    blocks = {"Results": output.figures(document["results"])}
    blocks["Failed"] = "\n".join(run["error"] for run in document["failed"])
    written = [f"Wrote {', '.join(document['files'])}."] if document["files"] else []
    if document["out_of_date"]:
        written.append(f"Kept from an earlier command, and out of date: {', '.join(document['out_of_date'])}.")
    return output.sections(blocks, [output.account(document), *written])
