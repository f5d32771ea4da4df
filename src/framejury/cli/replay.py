from pathlib import Path

import click

from framejury.cli import options, output

_SHOWN = 20


@click.command()
@click.argument("run", type=Path)
@click.option(
    "--protocol",
    metavar="FILE.py:NAME",
    help="If the run used a custom protocol: run this code, to check each row's score too.",
)
@options.as_json
def replay(run: Path, protocol: str | None, as_json: bool) -> None:
    """Check a stored run by computing its scores again.

    RUN is a run folder, a zip of one, or a paper's runs.zip. For one run in a zip of several, write FILE.zip/NAME. You
    need no network, key, cache or media. The exit status is 1 if anything differs from what is stored.
    """
    from framejury.api.replay import replay

    output.finish(replay(run, protocol=protocol).to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    lines = [output.figures(document["results"]), "", f"Signature: {document['signature']}", *document["not_checked"]]
    if changed := document["read_differently"]:
        rows = [{name: str(value)[:40] for name, value in vote.items()} for vote in changed[:_SHOWN]]
        lines += ["", f"This version's parser reads {len(changed):,} votes differently. The recorded ones were used."]
        lines += [output.table(rows), ""]
    if problems := document["problems"]:
        more = [f"... and {len(problems) - _SHOWN:,} more; --json lists all."] if len(problems) > _SHOWN else []
        return "\n".join([*lines, "", "The replay does NOT match the stored run:", *problems[:_SHOWN], *more])
    checked = ", ".join(
        f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in document["checked"].items()
    )
    return "\n".join([*lines, f"The replay matches the stored run: {checked}."])
