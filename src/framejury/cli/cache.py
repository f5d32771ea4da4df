from dataclasses import asdict
from pathlib import Path

import click

from framejury.cli import options, output
from framejury.cli.options import flag, option
from framejury.schemas.errors import counted

_SHOWN = 10


@click.group()
def cache() -> None:
    """Inspect, export and merge the cache of raw replies."""


@cache.command()
@options.cache
@options.as_json
def stats(cache: Path | None, as_json: bool) -> None:
    """Show what the cache holds, by model."""
    from framejury.cache.exchange import statistics
    from framejury.cache.store import Cache

    with Cache(cache) as opened:
        models = statistics(opened)
    size = sum(path.stat().st_size for path in (opened.folder / "calls").iterdir())
    calls = sum(model["calls"] for model in models)
    rows = [
        {
            "model": model["model"],
            **{name.replace("_", " "): f"{model[name]:,}" for name in ("calls", "input_tokens", "output_tokens")},
            "known cost": output.dollars(model["cost_usd"]),
            "calls of unknown cost": str(model["unpriced"] or ""),
        }
        for model in models
    ]
    text = f"{output.table(rows)}\n\n{counted(calls, 'calls')}, {size / 1e6:,.1f} MB, in {opened.folder}".strip()
    document = {"results": [], "folder": str(opened.folder), "calls": calls, "bytes": size, "models": models}
    output.finish(document, as_json, lambda _: text)


@cache.command()
@click.argument("file", type=Path, required=False)
@option("-o, --out FILE", "Another way to give FILE.", Path)
@flag("--overwrite", "Replace FILE if it exists.")
@options.cache
@options.as_json
def export(file: Path | None, out: Path | None, overwrite: bool, cache: Path | None, as_json: bool) -> None:
    """Write every cached call to FILE, as JSON Lines."""
    from framejury.cache import exchange
    from framejury.cache.store import Cache

    if not (file := file or out):
        raise click.UsageError("Name the file to write, such as replies.jsonl.")
    if file.exists() and not overwrite:
        raise click.UsageError(f"{file} exists, and may hold replies that this cache lacks. Pass --overwrite.")
    with Cache(cache) as opened:
        count = exchange.export(opened, file)
    output.finish({"results": [], "exported": count}, as_json, lambda _: f"Wrote {counted(count, 'calls')} to {file}.")


@cache.command("import")
@click.argument("sources", nargs=-1, required=True, type=Path)
@options.cache
@options.as_json
def import_(sources: tuple[Path, ...], cache: Path | None, as_json: bool) -> None:
    """Merge exports, run folders or their zips into the cache.

    In a conflict, the cache keeps its own reply.
    """
    from framejury.cache.exchange import Merged, file_lines, merge
    from framejury.cache.store import Cache
    from framejury.runs.files import archive_of, runs_in
    from framejury.runs.stored import Damaged, StoredRun

    total = Merged()
    with Cache(cache) as opened:
        for source in (one for given in sources for one in runs_in(given)):
            is_run = source.is_dir() or archive_of(source)
            if is_run and StoredRun(source, check=False).manifest.rules is None:
                continue  # a run of `score` has no calls, and a paper's zip holds both kinds
            # Each call has its own checksum, so the sound ones of a damaged run are still worth having.
            calls = StoredRun(source, check=False).lines("calls.jsonl") if is_run else file_lines(source)
            merged = merge(opened, calls)
            if is_run and not merged.rejected:
                try:
                    next(StoredRun(source).lines("calls.jsonl"), None)
                except Damaged as error:  # whole lines may be gone
                    total.rejected.append(str(error))
            total.added, total.present = total.added + merged.added, total.present + merged.present
            total.conflicts += merged.conflicts
            total.rejected += [f"{source}, {problem}" for problem in merged.rejected]
    lines = [
        f"{total.added:,} added, {total.present:,} already there, {len(total.conflicts):,} in conflict, "
        f"{len(total.rejected):,} rejected.",
        *(f"Conflict: the cache keeps its own, different reply for {key}" for key in total.conflicts[:_SHOWN]),
        *(f"Rejected: {problem}" for problem in total.rejected[:_SHOWN]),
    ]
    output.finish({"results": [], "ok": not total.rejected, **asdict(total)}, as_json, lambda _: "\n".join(lines))
