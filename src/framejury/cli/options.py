"""Options that several commands share. One that is not given is left out, so that a TOML file's value stands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Option = Callable[[Command], Command]


def group(*options: Option) -> Option:
    def decorate(command: Command) -> Command:
        for one in reversed(options):
            command = one(command)
        return command

    return decorate


def option(usage: str, text: str, kind: Any = None, name: str | None = None, **more: Any) -> Option:
    """`usage` is as --help shows it, such as "-o, --out FILE". `name` is the setting's, if that is not the option's."""
    words = usage.replace(", ", " ").split()
    metavar = None if words[-1].startswith("-") else words.pop()
    return click.option(*words, *filter(None, [name]), metavar=metavar, type=kind, help=text, **more)


def choice(usage: str, choices: list[str], text: str, **more: Any) -> Option:
    return option(usage, text, click.Choice(choices), **more)


def flag(name: str, text: str) -> Option:
    return click.option(name, is_flag=True, default=None, help=text)


def pairs(name: str, setting: str, form: str, text: str) -> Option:
    def split(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
        if wrong := [value for value in values if not all(value.partition("="))]:
            raise click.BadParameter(f"'{wrong[0]}' is not of the form {form}.")
        return dict(value.split("=", 1) for value in values)

    return click.option(name, setting, multiple=True, metavar=form, callback=split, help=text)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != () and value != {}}


def with_folder(options: dict[str, Any], protocol: str = "") -> dict[str, Any]:
    """The options that were given. On the command line a run must have a folder, from them or from its TOML file."""
    from framejury.engine.config import read_config

    merged = (read_config(Path(protocol)) if protocol.endswith(".toml") else {}) | given(options)
    if "out" not in merged and not merged.get("dry_run"):
        raise click.UsageError("Name the run folder to write, such as: -o runs/first")
    return given(options)


as_json = click.option("--json", "as_json", is_flag=True, help="Print only one JSON document.")
replace_file = flag("--overwrite", "Replace FILE even if it was edited, or this command did not write it.")
retry_failed = flag("--retry-failed", "Pay to ask again where a reply was unreadable, refused or cut off.")
cache = option("--cache DIR", "Where replies are kept. [default: $FRAMEJURY_CACHE, or the user's cache]", Path)
seed = option("--seed N", "The random seed for intervals, tests and shuffling. [default: 0]", int)
data_format = option(
    "--format NAME",
    "Read DATA as jsonl, json, csv, xlsx, parquet, lines, id-tab-text, text-folder, coco, karpathy, "
    "msr-vtt, vatex, charades, tvc, activitynet, youcook2, lmms-eval, progresscaptioner, vista, ego4d-hcap, "
    "summscreen3d, dream1k, salmonn2, ugc, video-chatgpt, daily-omni, vidcapbench, "
    "vdc or capability. [default: detected]",
)
data_layout = group(
    pairs("--column", "columns", "FIELD=PATH", "Read a field from another column, or by a JMESPath. Repeatable."),
    option("--rows PATH", "The JMESPath to the list or object that holds DATA's rows."),
)
missing = choice(
    "--missing",
    ["empty", "skip"],
    "Count the ids that a system lacks as empty texts, or leave them out. [default: empty for up to 5% of the "
    "test set; more is an error]",
)
limit = option("--limit N", "Use only the first N ids.", int)

data = group(
    option(
        "--references FILE",
        "A file of references or other ground truth, matched to DATA by id. Repeatable.",
        multiple=True,
    ),
    data_format,
    option("--references-format NAME", "Read --references as this format."),
    option("--media-root DIR", "Where paths to videos and images start. [default: DATA's folder]", Path),
    data_layout,
    pairs("--references-column", "references_columns", "FIELD=PATH", "Like --column, but only for --references."),
    option("--references-rows PATH", "Like --rows, but for --references."),
    option("--strip-from-ids TEXT", "When matching ids, ignore this start or end. Repeatable.", multiple=True),
    flag("--ignore-id-case", "When matching ids, ignore case."),
    limit,
    option("--frames N", "Frames to take, evenly spaced. [default: 8 of a video; every image]", int),
    option("--fps RATE", "Frames to take from each second, up to --frames.", float),
    option("--max-side PIXELS", "Shrink a frame's longer side to this. [default: 768]", int),
    choice(
        "--native", ["video", "audio"], "Gemini only: send the video file in place of frames, or its sound beside them."
    ),
    cache,
)

folder = group(
    option("-o, --out RUN", "The run folder to write.", Path),
    flag("--overwrite", "Replace a different run in that folder."),
    option("--min-coverage SHARE", "The share of rows that must get a score. [default: 0.95]", float),
    option("--breakdown COLUMN", "Also give figures for each value of this column or JMESPath."),
    option("--workers N", "Share the work among N local Dask workers.", int),
    option("--scheduler ADDRESS", "Use this Dask scheduler's workers."),
    seed,
    as_json,
)

requests = group(
    option("--api-base URL", "Send the calls to this server. The models must share a provider."),
    option("--api-key-env VARIABLE", "The environment variable with that server's key."),
    option("--label TEXT", "Say which model that server has, so that its cached replies are reused at any address."),
    option("--temperature T", "The sampling temperature. [default: 0, or none for a model that refuses it]", float),
    option("--max-tokens N", "The most tokens in a reply. Raising it repeats only cut-off calls.", int),
    option("--timeout SECONDS", "How long to wait for one request. [default: 120]", float),
    choice(
        "--schema",
        ["on", "off"],
        "'off' sends no JSON schema, and states the form of the answer in words. [default: on]",
    ),
    flag("--offline", "Use only cached replies, and send nothing."),
    option("--max-cost USD", "The most that the run may cost, over all its commands.", float),
    retry_failed,
)

calls = group(
    option(
        "-m, --model MODEL",
        "A litellm name, or local/HUB_ID_OR_FOLDER. Repeat it for a panel. [default: a small local model]",
        name="models",
        multiple=True,
    ),
    requests,
    pairs("--prompt", "prompts", "STEP=PROMPT", "Use NAME.vN, or a prompt file, for this step. Repeatable."),
    option("--concurrency N", "The most calls open at once. [default: 16]", int),
    flag("--dry-run", "Count the calls, tokens and cost, and send nothing."),
    flag("--batch", "Send batch jobs, at half price. The same command collects the replies."),
    flag("--no-wait", "With --batch: do not wait for the jobs."),
)

samples = option("--samples N", "How many times each model answers each question. [default: 1]", int)

judging = group(
    samples,
    option(
        "--decomposer MODEL",
        "The model that splits text into facts, or the rule 'clauses' or 'sentences'. [default: the first -m, "
        "in alphabetical order, that can write; or else a rule]",
    ),
    option("--pack N", "Ask about up to N claims, facts or questions in one call. [default: the protocol's own]", int),
    option("--baseline SYSTEM", "For pairwise: compare each system with this one only. [default: every pair]"),
    flag("--early-stop", "Skip votes that cannot change the verdict."),
    flag("--by-judge", "Also score each judge of the panel alone."),
    choice(
        "--scoring",
        ["vote", "weighted"],
        "'weighted' scores a scale by the mean of its values, weighted by the model's probabilities. [default: vote]",
    ),
    flag("--shuffle", "For caption-matching: put the captions in a random order, set by --seed."),
    flag("--rotations", "For caption-matching: ask once with each caption in each position."),
)
