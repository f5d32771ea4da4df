"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import logging
import os
import sys
from typing import Any

import click

from framejury.cli import cache, people, prompts, results, runs
from framejury.cli.output import say
from framejury.schemas.errors import FramejuryError
from framejury.schemas.versions import VERSION

_INTERRUPTED = "Interrupted. Every reply received is kept, and the same command resumes."


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message, status = _INTERRUPTED, 130
        except SystemExit as ending:
            if isinstance(ending.code, int) and ending.code > 128:  # after SIGTERM or SIGHUP
                say(_INTERRUPTED)
            raise
        except FramejuryError as error:
            message, status = f"Error: {error}", error.exit_status
        say(message)
        raise SystemExit(status)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="framejury")
def cli() -> None:
    """Evaluate video captions and summaries with LLM judges, in runs that anyone can reproduce.

    The exit status is 0 when all went well, 1 if a check failed or too few rows got a score, 2 for a wrong command or
    input, and 3 if the work stopped early.
    """


for _command in (
    runs.demo,
    runs.check,
    runs.run,
    runs.score,
    runs.paper,
    results.replay,
    runs.rejudge,
    results.compare,
    results.robustness,
    people.reliability,
    people.power,
    runs.probe,
    runs.curate,
    runs.generate,
    runs.transcribe,
    results.report,
    people.rate,
    results.export,
    prompts.prompts,
    cache.cache,
):
    cli.add_command(_command)


def main() -> None:
    # Runs make many short-lived objects and few cycles; collecting as often as Python does costs a fifth of the time.
    gc.set_threshold(50_000, 20, 20)
    # Before torch is imported: its threads otherwise spin, and run several times slower on a machine that is shared.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    log = logging.getLogger("framejury")
    log.addHandler(_Warnings())
    log.propagate = False
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="framejury")
    finally:
        gc.freeze()  # the collection at exit would walk every object of litellm or torch
