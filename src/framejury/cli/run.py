from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output


@click.command()
@click.argument("protocol")
@click.argument("data", nargs=-1)
@options.folder
@options.calls
@options.judging
@options.data
def run(protocol: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Judge DATA by a protocol.

    PROTOCOL is caption-matching, progression, likert, mfactsum, support, prisma or alignment; a prompt file;
    or a TOML file of settings, which the options override. DATA is PATH or SYSTEM=PATH.
    """
    from framejury.runs.api import run

    output.finish(run(protocol, data or None, **checked(protocol, settings)).to_dict(), as_json, output.run_summary)


def checked(protocol: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The options that were given. On the command line a run must have a folder, from them or from its TOML file."""
    from framejury.runs.config import read_config

    settings = options.given(settings)
    merged = (read_config(Path(protocol)) if protocol.endswith(".toml") else {}) | settings
    if "out" not in merged and not merged.get("dry_run"):
        raise click.UsageError("Name the run folder to write, such as: -o runs/first")
    return settings
