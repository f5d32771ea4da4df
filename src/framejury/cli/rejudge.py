from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output, probe

# Of the options of `run`, those that choose the judge or read DATA. The others are the stored run's.
_OF_RUN = {
    "out", "overwrite", "min_coverage", "workers", "scheduler", "as_json", "cache",
    "samples", "early_stop", "by_judge", "scoring", "format", "columns", "rows",
}  # fmt: skip


def _some_of_run(command: Any) -> Any:
    shared = click.command()(options.group(options.folder, options.judging, options.data)(lambda: None))
    command.params += [option for option in shared.params if option.name in _OF_RUN]
    return command


@_some_of_run
@click.command()
@click.argument("run", type=Path)
@click.argument("data", nargs=-1)
@options.calls
@click.option(
    "--decomposer",
    metavar="MODEL",
    help="The model that splits text into facts. To keep the run's facts, name the model that wrote them. "
    "[default: one of the new judges]",
)
@click.option("--protocol", metavar="FILE.py:NAME", help="The function that made the run, if it is not shipped.")
@click.option("--media-root", type=Path, metavar="DIR", help="Look for the run's media in and under this folder.")
@click.option(
    "--strip-from-ids",
    multiple=True,
    metavar="TEXT",
    help="When matching DATA's ids to the run's, ignore this start or end of an id. Repeatable.",
)
@options.flag("--ignore-id-case", "When matching DATA's ids to the run's, ignore upper and lower case.")
def rejudge(run: Path, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Judge a stored run again, with another panel or prompt.

    RUN is a run folder or its zip. DATA, as PATH or SYSTEM=PATH, adds systems of your own. An option that you leave out
    keeps the value that it had in RUN, and not the default shown below. So without -m, the judges stay the same.
    """
    from framejury.api.rejudge import rejudge

    document = rejudge(run, data or None, **options.with_folder(settings)).to_dict()
    output.finish(document, as_json, probe.render if "notes" in document else output.run_summary)
