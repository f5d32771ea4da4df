from typing import Any

import click

from framejury.cli import options, output
from framejury.judges.protocols import NAMES

_HELP = f"""Judge captions or summaries with one or more models.

PROTOCOL is the method of judging. Give a name from the list below, a prompt file, or your own function as FILE.py:NAME.
You can also give a TOML file of settings, which the options override.

DATA is a file of the texts to judge. To name the system that wrote them, write SYSTEM=PATH.

The shipped protocols are {", ".join(NAMES)}.
"""


@click.command(help=_HELP)
@click.argument("protocol")
@click.argument("data", nargs=-1)
@options.folder
@options.calls
@options.judging
@options.data
def run(protocol: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    from framejury.api.run import run

    judged = run(protocol, data or None, **options.with_folder(settings, protocol))
    output.finish(judged.to_dict(), as_json, output.run_summary)
