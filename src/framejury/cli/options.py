"""Options that several commands share. One that is not given is left out, so that a TOML file's value stands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Option = Callable[[Command], Command]


def group(*options: Option) -> Option:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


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
cache = click.option(
    "--cache", type=Path, metavar="DIR", help="Where replies are kept. [default: $FRAMEJURY_CACHE, or the user's cache]"
)
seed = click.option(
    "--seed", type=int, metavar="N", help="The random seed for intervals, tests and shuffling. [default: 0]"
)
data_format = click.option(
    "--format",
    metavar="NAME",
    help="Read DATA as jsonl, json, csv, xlsx, parquet, lines, id-tab-text, text-folder, coco, karpathy, "
    "msr-vtt, vatex, charades, tvc, activitynet, youcook2, lmms-eval, progresscaptioner, vista, ego4d-hcap, "
    "summscreen3d, dream1k, salmonn2, ugc, video-chatgpt, daily-omni, vidcapbench, "
    "vdc or capability. [default: detected]",
)
data_layout = group(
    pairs("--column", "columns", "FIELD=PATH", "Read a field from another column, or by a JMESPath. Repeatable."),
    click.option("--rows", metavar="PATH", help="The JMESPath to the list or object that holds DATA's rows."),
)
missing = click.option(
    "--missing",
    type=click.Choice(["empty", "skip"]),
    help="Count the ids that a system lacks as empty texts, or leave them out. [default: empty for up to 5% of the "
    "test set; more is an error]",
)
limit = click.option("--limit", type=int, metavar="N", help="Use only the first N ids.")

data = group(
    click.option(
        "--references",
        multiple=True,
        metavar="FILE",
        help="A file of references or other ground truth, matched to DATA by id. Repeatable.",
    ),
    data_format,
    click.option("--references-format", metavar="NAME", help="Read --references as this format."),
    click.option(
        "--media-root",
        type=Path,
        metavar="DIR",
        help="Where paths to videos and images start. [default: DATA's folder]",
    ),
    data_layout,
    pairs("--references-column", "references_columns", "FIELD=PATH", "Like --column, but only for --references."),
    click.option("--references-rows", metavar="PATH", help="Like --rows, but for --references."),
    click.option(
        "--strip-from-ids",
        multiple=True,
        metavar="TEXT",
        help="When matching ids, ignore this start or end. Repeatable.",
    ),
    flag("--ignore-id-case", "When matching ids, ignore case."),
    limit,
    click.option(
        "--frames", type=int, metavar="N", help="Frames to take, evenly spaced. [default: 8 of a video; every image]"
    ),
    click.option("--fps", type=float, metavar="RATE", help="Frames to take from each second, up to --frames."),
    click.option("--max-side", type=int, metavar="PIXELS", help="Shrink a frame's longer side to this. [default: 768]"),
    click.option(
        "--native",
        type=click.Choice(["video", "audio"]),
        help="Gemini only: send the video file in place of frames, or its sound beside them.",
    ),
    cache,
)

folder = group(
    click.option("-o", "--out", type=Path, metavar="RUN", help="The run folder to write."),
    flag("--overwrite", "Replace a different run in that folder."),
    click.option(
        "--min-coverage",
        type=float,
        metavar="SHARE",
        help="The share of rows that must get a score. [default: 0.95]",
    ),
    click.option(
        "--breakdown",
        metavar="COLUMN",
        help="Also give figures for each value of this column or JMESPath.",
    ),
    click.option("--workers", type=int, metavar="N", help="Share the work among N local Dask workers."),
    click.option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers."),
    seed,
    as_json,
)

requests = group(
    click.option("--api-base", metavar="URL", help="Send the calls to this server. The models must share a provider."),
    click.option("--api-key-env", metavar="VARIABLE", help="The environment variable with that server's key."),
    click.option(
        "--label",
        metavar="TEXT",
        help="Say which model that server has, so that its cached replies are reused at any address.",
    ),
    click.option(
        "--temperature",
        type=float,
        metavar="T",
        help="The sampling temperature. [default: 0, or none for a model that refuses it]",
    ),
    click.option(
        "--max-tokens",
        type=int,
        metavar="N",
        help="The most tokens in a reply. Raising it repeats only cut-off calls.",
    ),
    click.option("--timeout", type=float, metavar="SECONDS", help="How long to wait for one request. [default: 120]"),
    click.option(
        "--schema",
        type=click.Choice(["on", "off"]),
        help="'off' sends no JSON schema, and states the form of the answer in words. [default: on]",
    ),
    flag("--offline", "Use only cached replies, and send nothing."),
    click.option(
        "--max-cost",
        type=float,
        metavar="USD",
        help="The most that the run may cost, over all its commands.",
    ),
    retry_failed,
)

calls = group(
    click.option(
        "-m",
        "--model",
        "models",
        multiple=True,
        metavar="MODEL",
        help="A litellm name, or local/HUB_ID_OR_FOLDER. Repeat it for a panel. [default: a small local model]",
    ),
    requests,
    pairs("--prompt", "prompts", "STEP=PROMPT", "Use NAME.vN, or a prompt file, for this step. Repeatable."),
    click.option("--concurrency", type=int, metavar="N", help="The most calls open at once. [default: 16]"),
    flag("--dry-run", "Count the calls, tokens and cost, and send nothing."),
    flag("--batch", "Send batch jobs, at half price. The same command collects the replies."),
    flag("--no-wait", "With --batch: do not wait for the jobs."),
)

samples = click.option(
    "--samples", type=int, metavar="N", help="How many times each model answers each question. [default: 1]"
)

judging = group(
    samples,
    click.option(
        "--decomposer",
        metavar="MODEL",
        help="The model that splits text into facts, or the rule 'clauses' or 'sentences'. [default: the first -m, "
        "in alphabetical order, that can write; or else a rule]",
    ),
    click.option(
        "--pack",
        type=int,
        metavar="N",
        help="Ask about up to N claims, facts or questions in one call. [default: the protocol's own]",
    ),
    click.option(
        "--baseline",
        metavar="SYSTEM",
        help="For pairwise: compare each system with this one only. [default: every pair]",
    ),
    flag("--early-stop", "Skip votes that cannot change the verdict."),
    flag("--by-judge", "Also score each judge of the panel alone."),
    click.option(
        "--scoring",
        type=click.Choice(["vote", "weighted"]),
        help="'weighted' scores a scale by the mean of its values, weighted by the model's probabilities. [default: "
        "vote]",
    ),
    flag("--shuffle", "For caption-matching: put the captions in a random order, set by --seed."),
    flag("--rotations", "For caption-matching: ask once with each caption in each position."),
)
