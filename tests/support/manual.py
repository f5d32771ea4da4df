"""Reading the manual's pages, and writing the one that is generated: `python tests/support/manual.py`."""

import contextlib
import inspect
import io
import os
import runpy
import sys
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click
from markdown_it import MarkdownIt

from framejury.cli import cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    "README.md",
    "examples/README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]


class Block(NamedTuple):
    place: str
    language: str
    title: str  # the file that it shows, from an opening line such as ```toml title=main.toml
    text: str
    shown: str | None  # the ```text block that comes next, which is what this one prints


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page):
    found = []
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            language, _, title = token.info.partition(" title=")
            language = language or "sh" * token.content.startswith("framejury ")
            if language == "text" and not title and found and found[-1].shown is None:
                found[-1] = found[-1]._replace(shown=token.content)
            else:
                found.append(Block(f"{page}:{token.map[0] + 1}", language, title, token.content, None))
    return found


def run_script(words):
    """`python WORDS` in this process, which has paid for the imports already. Gives the exit status and the output."""
    words, printed = [str(word) for word in words], io.StringIO()
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.object(sys, "path", [str(Path(words[0]).resolve().parent), *sys.path]),
        contextlib.redirect_stdout(printed),
    ):
        try:
            runpy.run_path(words[0], run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0, printed.getvalue()
    return 0, printed.getvalue()


def share_cache(monkeypatch, tmp_path_factory):
    """One cache for the pages and the examples, and for all of xdist's workers, so that a model answers once."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "manual-cache"
    monkeypatch.setenv("FRAMEJURY_CACHE", str(shared))
    return shared


def commands(group=cli, path=("framejury",)):
    """Every command and group, by the words that call it."""
    yield " ".join(path), group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


def cli_page():
    """Options that several commands take alike are listed once, so that each command shows only what is its own."""
    records = {}
    for name, command in commands():
        context = click.Context(command, info_name=name)
        records[name] = [one.get_help_record(context) for one in command.params if isinstance(one, click.Option)]
    shared = [record for record, count in Counter(chain(*records.values())).items() if count > 2]

    lines = [
        "# Command line",
        "",
        "<!-- Generated from the commands' help. To change it, edit that and run: python tests/support/manual.py -->",
    ]
    for name, command in commands():
        context = click.Context(command, info_name=name)
        usage = " ".join([name, *command.collect_usage_pieces(context)])
        lines += ["", f"## {name}"] * (command is not cli) + ["", f"`{usage}`"]
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            lines += ["", _escaped(paragraph.replace("\b\n", ""))]
        lines += _table([record for record in records[name] if record not in shared])
        if common := [f"`{record[0].split(', ')[-1].split()[0]}`" for record in records[name] if record in shared]:
            lines += ["", f"[Shared options](#shared-options): {', '.join(common)}."]
    lines += ["", "## Shared options", *_table(shared)]
    return "\n".join(lines) + "\n"


def _table(records):
    cells = [[cell.replace("|", r"\|") for cell in (f"`{option}`", _escaped(text))] for option, text in records]
    rows = [f"| {option} | {text} |" for option, text in cells]
    return ["", "| Option | Meaning |", "|---|---|", *rows] * bool(rows)


def _escaped(text):
    return " ".join(text.split()).replace("<", r"\<").replace("$", r"\$").replace("*", r"\*")


if __name__ == "__main__":
    (ROOT / "docs/cli.md").write_text(cli_page(), "utf-8")
