"""The commands that prepare data."""

from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output
from framejury.cli.runs import tiou


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--for",
    "protocol",
    required=True,
    metavar="PROTOCOL",
    help="What the data is for: a protocol, FILE.py:NAME, a prompt file, a pipeline, a metric, 'curate' or 'score'.",
)
@options.flag("--dense", "Read dense captions, as score --dense does.")
@tiou
@options.data
@options.as_json
def check(data: tuple[str, ...], protocol: str, as_json: bool, **settings: Any) -> None:
    """Show how DATA is read, and list its problems.

    Nothing is sent to a model. The exit status is 1 if there is a problem.
    """
    from framejury.engine.check import check

    output.finish(check(data, protocol, **options.given(settings)).to_dict(), as_json, _render_check)


def _render_check(document: output.Document) -> str:
    from framejury.engine.check import structure_text

    files = [
        {
            "file": file["name"],
            "format": file["format"],
            "rows": f"{file['rows']:,}",
            "columns": ", ".join(file["columns"]),
        }
        for file in document["files"]
    ]
    rows = ["\n".join(f"  {name}: {value!r:.100}" for name, value in row.items()) for row in document["first_rows"]]
    problems = document["problems"]
    ready = ", ".join(f"{count:,} of '{system}'" for system, count in document["systems"].items())
    blocks = {
        "Read": output.table(files),
        "First rows": "\n\n".join(rows),
        "Warnings": "\n".join(document["warnings"]),
        f"Problems ({len(problems):,})": "\n".join(problems),
        "Structure": structure_text(document),
    }
    return output.sections(
        blocks, [f"Rows ready for {document['for']}: {ready or 'none'}; {document['groups']:,} groups."]
    )


@click.command(short_help="Make transcripts from speech or from slides.")
@click.argument("videos", metavar="VIDEO_OR_DATA...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, required=True, metavar="FOLDER", help="The folder to write.")
@click.option(
    "--from",
    "source",
    type=click.Choice(["speech", "screen"]),
    help="Read what is said, or the text on the screen. [default: speech]",
)
@click.option(
    "-m", "--model", metavar="NAME", help="A Whisper model's hub id or folder. [default: openai/whisper-base]"
)
@click.option(
    "--language",
    metavar="CODE",
    help="The language spoken or shown, such as en. [default for speech: found for each video]",
)
@options.flag("--overwrite", "Replace files that were edited, or made in another way.")
@options.flag("--offline", "Never download the model.")
@options.data_format
@click.option(
    "--media-root",
    type=Path,
    metavar="DIR",
    help="The folder that paths to videos start from. [default: DATA's folder]",
)
@options.data_layout
@options.limit
@options.cache
@options.as_json
def transcribe(videos: tuple[str, ...], out: Path, as_json: bool, **settings: Any) -> None:
    """Write ID.vtt for each video, and transcripts.jsonl for --references.

    Give videos, folders of videos, or data files with the columns id and video. A bare video's id is its name
    without the ending. Exits 1 if any video could not be transcribed. The same command resumes.
    """
    from framejury.engine.transcribe import transcribe

    output.finish(transcribe(videos, out, **options.given(settings)).to_dict(), as_json, _render_transcripts)


def _render_transcripts(document: output.Document) -> str:
    results = document["results"]
    columns = ("id", "status", "language", "lines", "file")
    rows = [{name: "" if result[name] is None else str(result[name]) for name in columns} for result in results]
    failed = [f"{result['id']}: {result['reason']}" for result in results if result["reason"]]
    done = f"{len(results) - len(failed):,} of {len(results):,} transcribed, in {document['transcripts']}."
    return output.sections({"Videos": output.table(rows), "Failed": "\n".join(failed)}, [done])
