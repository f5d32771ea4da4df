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

from framejury.cli import cli, options

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    "README.md",
    "examples/README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]
# The command-line page lists each option under the first of these that has it.
GROUPS = {
    "Data": options.data,
    "Output": options.folder,
    "Request": options.requests,
    "Model": options.calls,
    "Judging": options.judging,
}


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


def common_cache(tmp_path_factory):
    """One cache for the pages and the examples, and for all of xdist's workers, so that a model answers once."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "common-cache"


def share_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FRAMEJURY_CACHE", str(shared := common_cache(tmp_path_factory)))
    return shared


def commands(group=cli, path=("framejury",)):
    """Every command and group, by the words that call it."""
    yield " ".join(path), group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


def cli_page():
    """Options that several commands take alike are listed once, so that each command shows only what is its own."""
    records = {name: _options(command) for name, command in commands()}
    groups = {}
    for title, group in GROUPS.items():
        listed = set(chain(*groups.values()))
        groups[title] = [one for one in _options(click.command()(group(lambda: None))) if one not in listed]
    grouped = list(chain(*groups.values()))
    counts, flags = Counter(chain(*records.values())), set(map(_flag, grouped))
    others = [one for one in counts if counts[one] > 1 and _flag(one) not in flags]  # so that a flag has one meaning
    shared = grouped + others

    lines = ["# Command line", "", "<!-- Generated from the commands' help by: python tests/support/manual.py -->"]
    for name, command in commands():
        pieces = command.collect_usage_pieces(click.Context(command, info_name=name))
        usage = " ".join([name, *pieces[1:]])  # the first piece is [OPTIONS]
        lines += ["", f"## `{usage}`"] * (command is not cli)
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            lines += ["", _escaped(paragraph.replace("\b\n", ""))]
        lines += _list([record for record in records[name] if record not in shared])
        whole = [title for title, group in groups.items() if set(group) <= set(records[name])]
        covered = list(chain(*(groups[title] for title in whole)))
        rest = [one for one in records[name] if one in shared and one not in covered]
        taken = [f"[{title.lower()} options](#{title.lower()}-options)" for title in whole]
        if taken := taken + [f"`{_flag(one)}`" for one in rest]:
            lines += ["", f"Also: {', '.join(taken)}."]
    for title, group in (groups | {"Other shared": others}).items():
        lines += ["", f"## {title} options", *_list(group)]
    return "\n".join(lines) + "\n"


def _options(command):
    context = click.Context(command)
    return [one.get_help_record(context) for one in command.params if isinstance(one, click.Option)]


def _flag(record):
    return record[0].split(", ")[-1].split()[0]


def _list(records):
    return ["", *(f"- `{option}`: {_escaped(text)}" for option, text in records)] * bool(records)


def _escaped(text):
    return " ".join(text.split()).replace("<", r"\<").replace("$", r"\$").replace("*", r"\*")


if __name__ == "__main__":
    (ROOT / "docs/cli.md").write_text(cli_page(), "utf-8")
