import json
from pathlib import Path
from typing import Any

import click

import framejury
from framejury.cli import options, output
from framejury.cli.options import option, pairs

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
    output.finish(framejury.list_prompts(folder), as_json, _listing)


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
    output.finish(framejury.show_prompt(prompt), as_json, lambda shown: shown["source"].removesuffix("\n"))


@prompts.command()
@click.argument("prompt")
@click.argument("data", nargs=-1)
@option("--id ID", "The row to show. [default: the first]")
@option("--system SYSTEM", "That row's system. [default: the first]")
@pairs("--set", "inputs", "INPUT=TEXT", "Give an input yourself. A list is a JSON array.")
@option(
    "--for PROTOCOL",
    "The protocol or pipeline to read DATA for. [default: the first that uses the prompt and can read it]",
    name="protocol",
)
@options.data
@options.as_json
def render(prompt: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Show the text, frames and schema that are sent for one row.

    DATA holds the prompt's own inputs, or is the data of a protocol or pipeline that uses the prompt.
    """
    output.finish(framejury.render_prompt(prompt, data or None, **options.given(settings)), as_json, _render)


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
    document = framejury.diff_prompts(first, second).to_dict()
    output.finish(document, as_json, lambda _: document["diff"] or "The two prompts are the same.")


@prompts.command()
@click.argument("prompt")
@option("-m, --model MODEL", "The model that rewords the prompt.", required=True)
@option("-n N", "How many rewordings to ask for. [default: 3]", int, default=3)
@option("-o, --out FOLDER", "Where to write the prompt files.", Path, required=True)
@options.requests
@options.cache
@options.as_json
def vary(prompt: str, as_json: bool, **settings: Any) -> None:
    """Have a model reword a prompt, to test whether a result depends on its wording.

    The header and every placeholder are kept, and no file is replaced.
    """
    output.finish(framejury.vary_prompt(prompt, **options.given(settings)), as_json, _varied)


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
    output.finish(framejury.check_prompts(folder), as_json, _audited)


@prompts.command()
@_folder
@options.as_json
def lock(folder: Path | None, as_json: bool) -> None:
    """Lock the prompts, so that a later edit to one is an error.

    Their hashes are written to prompts.lock.
    """
    output.finish(framejury.lock_prompts(folder), as_json, _audited)


def _audited(document: output.Document) -> str:
    notes = [f"Locked {name}." for name in document["locked"]]
    notes += [f"{name} is not locked yet." for name in document["unlocked"]]
    return "\n".join(document["problems"] or [f"{document['sound']} prompts are sound.", *notes])
