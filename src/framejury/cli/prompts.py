import json
from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output

_folder = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False)


@click.group()
def prompts() -> None:
    """List, render and audit prompts.

    A PROMPT is NAME (its newest shipped version), NAME.vN or a path. FOLDER defaults to the shipped prompts.
    """


@prompts.command("list")
@_folder
@options.as_json
def list_(folder: Path | None, as_json: bool) -> None:
    """List the prompts, with versions and hashes."""
    output.finish(_api().list_prompts(folder).to_dict(), as_json, _listing)


def _listing(document: output.Document) -> str:
    rows = [
        {"prompt": f"{p['name']}.v{p['version']}", "answer": p["answer"]["type"], "hash": p["sha256"][:8]}
        | {"asks": p.get("description", "")}
        for p in document["prompts"]
    ]
    return output.table(rows) or "No prompts."


@prompts.command()
@click.argument("prompt")
@options.as_json
def show(prompt: str, as_json: bool) -> None:
    """Print a prompt's file."""
    output.finish(_api().show_prompt(prompt).to_dict(), as_json, lambda shown: shown["source"].removesuffix("\n"))


@prompts.command()
@click.argument("prompt")
@click.argument("data", nargs=-1)
@click.option("--id", "row", metavar="ID", help="The row to show. [default: the first]")
@click.option("--system", metavar="SYSTEM", help="That row's system. [default: the first]")
@options.pairs("--set", "values", "INPUT=TEXT", "Give an input yourself. A list is a JSON array.")
@click.option(
    "--for", "user", metavar="PROTOCOL",
    help="The protocol or pipeline to read DATA for. [default: the first that uses the prompt and can read it]",
)  # fmt: skip
@options.data
@options.as_json
def render(
    prompt: str,
    data: tuple[str, ...],
    row: str | None,
    system: str | None,
    values: dict[str, str],
    user: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Show the text, frames and schema that are sent for one row.

    DATA holds the prompt's own inputs, or is the data of a protocol or pipeline that uses the prompt.
    """
    given = options.given(settings)
    found = _api().render_prompt(prompt, data or None, id=row, system=system, inputs=values, protocol=user, **given)
    output.finish(found.to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    lines = []
    for call in document["calls"]:
        lines.append(f"=== {': '.join(filter(None, [document['prompt'], call['subject']]))} ===")
        for frame in call["frames"]:
            moment = "" if frame["time"] is None else f" at {frame['time']:g} s"
            lines.append(f"[image: {frame['path']}{moment}, at most {frame['max_side']} px, {frame['sha256'][:8]}]")
        lines += [call["text"], "", "--- JSON schema of the reply ---", json.dumps(call["schema"]), ""]
    return "\n".join([*lines, *document["notes"]]).rstrip()


@prompts.command()
@click.argument("first")
@click.argument("second")
@options.as_json
def diff(first: str, second: str, as_json: bool) -> None:
    """Show how two prompts differ."""
    document = _api().diff_prompts(first, second).to_dict()
    output.finish(document, as_json, lambda _: document["diff"] or "The two prompts are the same.")


@prompts.command()
@click.argument("prompt")
@click.option("-m", "--model", required=True, metavar="MODEL", help="The model that rewords the prompt.")
@click.option("-n", type=int, default=3, metavar="N", help="How many rewordings to ask for. [default: 3]")
@click.option("-o", "--out", required=True, type=Path, metavar="FOLDER", help="Where to write the prompt files.")
@options.requests
@options.cache
@options.as_json
def vary(prompt: str, as_json: bool, **settings: Any) -> None:
    """Have a model reword a prompt, to test whether a result depends on its wording.

    The header and every placeholder are kept, and no file is replaced.
    """
    from framejury.engine.vary import vary_prompt

    output.finish(vary_prompt(prompt, **options.given(settings)).to_dict(), as_json, _varied)


def _varied(document: output.Document) -> str:
    lines = [
        f"Wrote {one['path']}" if one["path"] else f"Rewording {one['variant']} is not written: {one['reason']}"
        for one in document["results"]
    ]
    lines.append(f"Cost: {output.dollars(document['cost_usd'])}")
    if not document["ok"]:
        lines.append("For more rewordings, raise -n or name a larger model.")
    if document["commands"]:
        lines.append("\nRead each file, since a model can change the meaning. Then, with your run's folder as RUN:")
    return "\n".join([*lines, *(f"  {command}" for command in document["commands"])])


@prompts.command()
@_folder
@options.as_json
def check(folder: Path | None, as_json: bool) -> None:
    """Check prompts for mistakes, and for edits since they were locked."""
    output.finish(_api().check_prompts(folder).to_dict(), as_json, _audited)


@prompts.command()
@_folder
@options.as_json
def lock(folder: Path | None, as_json: bool) -> None:
    """Lock the prompts, so that a later edit to one is an error.

    Their hashes are written to prompts.lock.
    """
    output.finish(_api().lock_prompts(folder).to_dict(), as_json, _audited)


def _audited(document: output.Document) -> str:
    notes = [f"Locked {name}." for name in document["locked"]]
    notes += [f"{name} is not locked yet." for name in document["unlocked"]]
    return "\n".join(document["problems"] or [f"{document['sound']} prompts are sound.", *notes])


def _api() -> Any:
    """Imported late, so that --help stays quick."""
    from framejury.engine import prompts

    return prompts
