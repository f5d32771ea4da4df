from typing import Any

import click

from framejury.cli import options, output


@click.command(short_help="Test whether a judge notices planted errors.")
@click.argument("protocol")
@click.argument("data", nargs=-1)
@options.folder
@options.calls
@options.judging
@options.data
def probe(protocol: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Test whether a judge notices errors that are added on purpose.

    PROTOCOL and DATA are as for run. Each row is judged as it is, and again with up to seven changes, such as a
    negation. That takes many calls, so start with --limit. You need no human labels.
    """
    from framejury.api.probe import probe

    probed = probe(protocol, data or None, **options.with_folder(settings, protocol))
    output.finish(probed.to_dict(), as_json, render)


def render(document: output.Document) -> str:
    if document.get("dry_run"):
        return output.run_summary(document)
    rows = [
        r | {"damage": r["metric"], "score": r["about"], "mean shift": output.number(r["shift"])}
        for r in document["results"]
    ]
    table = output.estimates(rows, "damage", "score", "expected", "mean shift")
    return "\n".join(
        [table, "", f"Signature: {document['signature']}", output.account(document), "", *document["notes"]]
    )
