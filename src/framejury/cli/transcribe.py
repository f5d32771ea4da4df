from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output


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
    from framejury.api.transcribe import transcribe

    output.finish(transcribe(videos, out, **options.given(settings)).to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    results = document["results"]
    columns = ("id", "status", "language", "lines", "file")
    rows = [{name: "" if result[name] is None else str(result[name]) for name in columns} for result in results]
    failed = [f"{result['id']}: {result['reason']}" for result in results if result["reason"]]
    done = f"{len(results) - len(failed):,} of {len(results):,} transcribed, in {document['transcripts']}."
    return output.sections({"Videos": output.table(rows), "Failed": "\n".join(failed)}, [done])
