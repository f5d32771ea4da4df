from typing import Any

import click

from framejury.cli import options, output
from framejury.cli.score import tiou


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--for",
    "protocol",
    required=True,
    metavar="PROTOCOL",
    help="What the data is for: a protocol, FILE.py:NAME, a prompt file, a pipeline, a metric, 'curate' or 'score'.",
)
@options.flag("--dense", "Read dense captions, as score --dense does.")
@tiou
@options.data
@options.as_json
def check(data: tuple[str, ...], protocol: str, as_json: bool, **settings: Any) -> None:
    """Show how DATA is read, and list its problems.

    Nothing is sent to a model. The exit status is 1 if there is a problem.
    """
    from framejury.api.check import check

    output.finish(check(data, protocol, **options.given(settings)).to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    from framejury.api.check import structure_text

    files = [
        {
            "file": file["name"],
            "format": file["format"],
            "rows": f"{file['rows']:,}",
            "columns": ", ".join(file["columns"]),
        }
        for file in document["files"]
    ]
    rows = ["\n".join(f"  {name}: {value!r:.100}" for name, value in row.items()) for row in document["first_rows"]]
    problems = document["problems"]
    ready = ", ".join(f"{count:,} of '{system}'" for system, count in document["systems"].items())
    blocks = {
        "Read": output.table(files),
        "First rows": "\n\n".join(rows),
        "Warnings": "\n".join(document["warnings"]),
        f"Problems ({len(problems):,})": "\n".join(problems),
        "Structure": structure_text(document),
    }
    return output.sections(
        blocks, [f"Rows ready for {document['for']}: {ready or 'none'}; {document['groups']:,} groups."]
    )
