"""The commands that make runs, and those that prepare their data."""

import logging
from pathlib import Path
from typing import Any

import click

import framejury
from framejury.cli import options, output
from framejury.cli.options import choice, flag, option
from framejury.judges.protocols import NAMES
from framejury.schemas.errors import counted

_HELP = f"""Judge captions or summaries with one or more models.

PROTOCOL is a name below, a prompt file, your own FILE.py:NAME, or a TOML file of settings, which the
options override.

DATA holds the texts to judge, as PATH or SYSTEM=PATH.

The shipped protocols are {", ".join(NAMES)}.
"""
_judges_data = options.group(
    click.argument("protocol"),
    click.argument("data", nargs=-1),
    options.folder,
    options.calls,
    options.judging,
    options.data,
)


@click.command(help=_HELP)
@_judges_data
@options.missing
def run(protocol: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    judged = framejury.run(protocol, data or None, **options.with_folder(settings, protocol))
    output.finish(judged, as_json, output.run_summary)


tiou = option(
    "--tiou X",
    "With --dense: pair segments whose IoU is above this. Several values are averaged. [default: 0.5]",
    multiple=True,
)


@click.command(short_help="Compute metrics such as CIDEr and BERTScore.")
@click.argument("data", nargs=-1, required=True)
@option("--metric NAME", "The metrics, separated by commas. Repeatable.", name="metrics", multiple=True, required=True)
@choice(
    "--tokenizer",
    ["ptb", "whitespace", "unicode"],
    "How overlap metrics split words. 'unicode' suits any script. [default: the metric's own]",
)
@flag("--stem", "ROUGE: stem the words, as rouge-score's use_stemmer does.")
@flag("--rouge-detail", "ROUGE: also report precision and recall.")
@flag("--dense", "Dense captions: pair each video's segments by time, and average over videos.")
@tiou
@option("--encoder HUB_ID_OR_FOLDER", "The model for an embedding metric. [default: its paper's]")
@option("--layer N", "BERTScore: the layer to compare. [default: the encoder's usual one]", int)
@flag("--idf", "Embedding metrics: weigh tokens by their rarity in the references.")
@option("--rescale FILE", "BERTScore: rescale by one of bert-score's baseline files.", Path)
@choice(
    "--precision",
    ["fp32", "float32", "fp16", "float16", "int8"],
    "Embedding metrics: the model's number format. [default: fp32 on a CPU, half on a GPU]",
)
@choice(
    "--mode",
    ["V", "T", "VT"],
    "FactVC, EMScore: compare with the video (V), the references (T) or both (VT). [default: V; T if there "
    "is no video]",
)
@option("--alpha", "FactVC: the weight of the word-level part. [default: 0.75]", float)
@flag("--by-sentence", "FactVC, EMScore: score each sentence and average, so that paragraphs are not cut.")
@flag("--word-alone", "FactVC, EMScore: embed each word by itself, and not in its sentence.")
@option("--checkpoint FILE", "FactVC, EMScore: tuned weights for the encoder.", Path)
@option("--videoscore-prompt FILE", "VideoScore: the prompt from its model card.", Path)
@options.folder
@options.data
@options.missing
def score(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Compute metrics that need no judge, such as CIDEr and BERTScore.

    DATA is PATH or SYSTEM=PATH. The overlap metrics are bleu-1, bleu-2, bleu-3, bleu-4, sacrebleu, meteor, meteor-2005,
    cider-d, cider-plain, rouge-1, rouge-2, rouge-l, rouge-lsum and rouge-l-coco. With --dense, there are also soda-c
    and segment-f1. Three need no references: repetition-4, div-1 and div-2. The embedding metrics are bertscore,
    factvc, emscore and videoscore.
    """
    from framejury.metrics.overlap.meteor import second_process

    with second_process(settings["metrics"]):
        made = framejury.score(data, **options.with_folder(settings))
    output.finish(made, as_json, output.run_summary)


# Of the options of `run` and `score`, those that choose a model or read DATA. The others are the stored run's.
_OF_RUN = {
    "out", "overwrite", "min_coverage", "workers", "scheduler", "as_json", "cache",
    "samples", "early_stop", "by_judge", "scoring", "format", "columns", "rows",
    "encoder", "rescale", "checkpoint", "videoscore_prompt",
}  # fmt: skip


def _some_of_run(command: Any) -> Any:
    shared = click.command()(options.group(options.folder, options.judging, options.data)(lambda: None))
    by_name = {one.name: one for one in [*shared.params, *score.params]}
    command.params += [one for name, one in by_name.items() if name in _OF_RUN]
    return command


@_some_of_run
@click.command()
@click.argument("run", type=Path)
@click.argument("data", nargs=-1)
@options.calls
@option(
    "--decomposer MODEL",
    "The model that splits text into facts. To keep the run's facts, name the model that wrote them. "
    "[default: one of the new judges]",
)
@option("--protocol FILE.py:NAME", "The function that made the run, if it is not shipped.")
@option("--media-root DIR", "Look for the run's media in and under this folder.", Path)
@option("--strip-from-ids TEXT", "When matching ids, ignore this start or end. Repeatable.", multiple=True)
@flag("--ignore-id-case", "When matching ids, ignore case.")
@choice("--group-by", ["id", "prefix"], "If an old run names no videos: what stands for one.")
@options.missing
def rejudge(run: Path, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Redo a run or paper with your judge, prompt or system.

    RUN is a run folder or its zip. DATA, as PATH or SYSTEM=PATH, adds systems. An option that you leave out keeps its
    value in RUN, and not its default.

    If RUN is a paper's runs.zip, write DATA as DATASET/SYSTEM=PATH.
    """
    document = framejury.rejudge(run, data or None, **options.with_folder(settings)).to_dict()
    if "signatures" in document:
        _finish_paper(document, as_json)
    else:
        output.finish(document, as_json, _render_probe if "notes" in document else output.run_summary)


@click.command(short_help="Test whether a judge notices planted errors.")
@_judges_data
def probe(protocol: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Test whether a judge notices errors that are added on purpose.

    PROTOCOL and DATA are as for run. Each row is judged again with up to seven changes, so start with --limit.
    """
    probed = framejury.probe(protocol, data or None, **options.with_folder(settings, protocol))
    output.finish(probed, as_json, _render_probe)


def _render_probe(document: output.Document) -> str:
    if document.get("dry_run"):
        return output.run_summary(document)
    rows = [
        r | {"damage": r["metric"], "score": r["about"], "mean shift": output.number(r["shift"])}
        for r in document["results"]
    ]
    table = output.estimates(rows, "damage", "score", "expected", "mean shift")
    return "\n".join(
        [table, "", f"Signature: {document['signature']}", output.account(document), "", *document["notes"]]
    )


@click.command()
@click.argument("data", nargs=-1, required=True)
@options.folder
@options.calls
@options.samples
@option("--decomposer MODEL", "The model that compares captions. [default: the judges]")
@flag("--shuffle", "Show the judge the captions in a random order, set by --seed.")
@options.data
def curate(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Filter several systems' frame captions into training data.

    Rows with the same id are rival captions for the same frames. The run folder gets decisions.jsonl, sft.jsonl and
    dpo.jsonl.
    """
    output.finish(framejury.curate(data, **options.with_folder(settings)), as_json, output.run_summary)


@click.command(short_help="Write captions or summaries with a model.")
@click.argument("pipeline")
@click.argument("data", nargs=-1, required=True)
@option("--writer MODEL", "The model for steps that show no frames. [default: each -m]")
@choice(
    "--by",
    ["pair", "sequence", "frame"],
    "frame-captions, keyframes: the frames that one call captions. [default: pair; frame without -m]",
)
@option(
    "--inputs A,B",
    "Any of video, audio and transcript; for recursive, of video and text. [default: all that a row has, except audio]",
)
@option("--gap SECONDS", "screenplay: a longer pause is a silent clip. [default: 15]", float)
@flag("--no-names", "screenplay: describe clips without the dialogue or names.")
@flag("--no-visual-order", "screenplay: do not ask the summary to include what is seen.")
@option("--clip-seconds SECONDS", "recursive: the length of a clip. [default: 4]", float)
@option("--segment-seconds SECONDS", "recursive: the length of a segment. [default: 180]", float)
@options.folder
@options.calls
@options.data
def generate(pipeline: str, data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write captions or summaries with a model, to use as baselines.

    PIPELINE is frame-captions, keyframes, plan-summary, direct-summary, silver-plan, screenplay or recursive. Each -m
    model becomes one system in RUN/generated.jsonl.
    """
    output.finish(framejury.generate(pipeline, data, **options.with_folder(settings)), as_json, output.run_summary)


@click.command(short_help="Make every run of a paper, and its table, from one file.")
@click.argument("file", metavar="FILE.toml", type=Path)
@option("-o, --out DIR", "The folder to write. [default: the file's 'out']", Path)
@flag("--dry-run", "Count the calls, tokens and cost, and send nothing.")
@option("--max-cost USD", "The most that all the runs together may spend.", float)
@flag("--offline", "Use only cached replies, and send nothing.")
@options.retry_failed
@flag("--overwrite", "Replace files that were edited or that paper did not write, and runs with other replies.")
@options.missing
@options.cache
@options.as_json
def paper(file: Path, as_json: bool, **settings: Any) -> None:
    """Make a paper's table, with all its runs, from one TOML file.

    The folder gets runs/, results.tex, .bib, .md and .html, and runs.zip. If a run fails, the last good table is kept.
    """
    _finish_paper(framejury.paper(file, **options.given(settings)).to_dict(), as_json)


def _finish_paper(document: output.Document, as_json: bool) -> None:
    try:
        output.finish(document, as_json, _render_paper)
    finally:
        if any(run["stopped"] for run in document["failed"]):
            raise SystemExit(3)


def _render_paper(document: output.Document) -> str:
    if document.get("dry_run"):
        return output.run_summary(document)
    blocks = {"Results": output.figures(document["results"])}
    blocks["Failed"] = "\n".join(run["error"] for run in document["failed"])
    written = [f"Wrote {', '.join(document['files'])}."] if document["files"] else []
    if document["out_of_date"]:
        written.append(f"Kept from an earlier command, and out of date: {', '.join(document['out_of_date'])}.")
    return output.sections(blocks, [output.account(document), *written])


_ROWS = Path(__file__).parents[1] / "demo"
# caption-matching has no default judge. SigLIP is good enough for the demo's plain frames.
_JUDGES = {"caption-matching": ["local/google/siglip-base-patch16-224"], "progression": [], "support": []}
_MAIN_METRICS = ("frame-accuracy", "prog", "support")
_SHOWN = ("juice", "flawed")


@click.command(short_help="Judge two systems on real video, with no key.")
@option("-o, --out", "Where the runs go.", Path, default=Path("runs/demo"), show_default=True)
@flag("--overwrite", "Replace different runs, and edited files, in that folder.")
@options.cache
@options.as_json
def demo(out: Path, as_json: bool, **settings: Any) -> None:
    """Judge two systems on real video, with small local models and no key.

    One system is faithful, and the other has planted errors. It downloads 2.3 GB of models.
    """
    from framejury.files import OutputFiles
    from framejury.reports.html.page import is_untouched

    page, overwrite = out.expanduser() / "report.html", bool(settings["overwrite"])
    OutputFiles("report", [page], overwrite, is_untouched).check()
    output.say("Judging with small local models, which show how it works and are too weak for a paper.")
    logging.getLogger("framejury").setLevel(logging.ERROR)  # each run would repeat that; summary.json keeps them
    runs = [
        framejury.run(name, _ROWS / f"{name}.jsonl", out=out / name, models=models, **options.given(settings))
        for name, models in _JUDGES.items()
    ]
    framejury.report(runs, page, cache=settings["cache"], overwrite=overwrite)
    documents = [one.to_dict() for one in runs]
    document = {
        "ok": all(one.ok for one in runs),
        "results": [{"protocol": doc["protocol"], **result} for doc in documents for result in doc["results"]],
        "signatures": {doc["protocol"]: doc["signature"] for doc in documents},
        "cost_usd": sum(doc["cost_usd"] for doc in documents),
        "calls": {part: sum(one.calls[part] for one in runs) for part in runs[0].calls},
        "warnings": [warning for one in runs for warning in one.warnings],
        "report": str(page),
    }
    output.finish(document, as_json, lambda doc: _render_demo(doc, out / "support"))


def _render_demo(document: output.Document, support: Path) -> str:
    """One caption with the judge's verdicts, and then each protocol's main score."""
    from framejury.runs.stored import StoredRun

    claims = [asked for asked in StoredRun(support.expanduser()).questions() if (asked.id, asked.system) == _SHOWN]
    verdicts = {True: "supported", False: "not supported", None: "none"}
    rows = [{"claim": asked.inputs["claim"], "verdict": verdicts[asked.verdict]} for asked in claims]
    scores: dict[str, dict[str, str]] = {}
    for one in document["results"]:
        if one["metric"] in _MAIN_METRICS:
            value = f"{output.number(one['value'])} {output.span(one['ci_low'], one['ci_high'])}"
            scores.setdefault(one["metric"], {"metric": one["metric"]})[one["system"]] = value
    blocks = {
        f"Reference: {claims[0].inputs['evidence']}\nThe flawed system's caption:": output.table(rows),
        "Both systems on all the clips, with 95% intervals:": output.table(scores.values()),
    }
    notes = [
        output.account(document),
        "The captions and labels are model-written. One clip is from Big Buck Bunny (Blender Foundation, CC BY 3.0).",
        f"To see each frame, prompt, reply and vote, open {document['report']}",
    ]
    return output.sections(blocks, notes)


@click.command()
@click.argument("data", nargs=-1, required=True)
@option(
    "--for PROTOCOL",
    "A protocol, FILE.py:NAME, a prompt file, a pipeline, a metric, 'curate' or 'score'.",
    name="protocol",
    required=True,
)
@flag("--dense", "Read dense captions, as score --dense does.")
@tiou
@options.data
@options.missing
@options.as_json
def check(data: tuple[str, ...], protocol: str, as_json: bool, **settings: Any) -> None:
    """Show how DATA is read, and list its problems.

    Nothing is sent to a model.
    """
    output.finish(framejury.check(data, protocol, **options.given(settings)), as_json, _render_check)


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
        blocks, [f"Rows ready for {document['for']}: {ready or 'none'}; {counted(document['groups'], 'groups')}."]
    )


@click.command(short_help="Make transcripts from speech or from slides.")
@click.argument("videos", metavar="VIDEO_OR_DATA...", nargs=-1, required=True)
@option("-o, --out FOLDER", "The folder to write.", Path, required=True)
@choice(
    "--from", ["speech", "screen"], "Read what is said, or the text on the screen. [default: speech]", name="source"
)
@option("-m, --model NAME", "A Whisper model's hub id or folder. [default: openai/whisper-base]")
@option("--language CODE", "The language spoken or shown, such as en. [default for speech: found for each video]")
@flag("--overwrite", "Replace files that were edited, or made in another way.")
@flag("--offline", "Never download the model.")
@options.data_format
@option("--media-root DIR", "Where paths to videos and images start. [default: DATA's folder]", Path)
@options.data_layout
@options.limit
@options.cache
@options.as_json
def transcribe(videos: tuple[str, ...], out: Path, as_json: bool, **settings: Any) -> None:
    """Write ID.vtt for each video, and transcripts.jsonl for --references.

    Give videos, folders of videos, or data files with the columns id and video. A bare video's id is its name
    without the ending.
    """
    output.finish(framejury.transcribe(videos, out, **options.given(settings)), as_json, _render_transcripts)


def _render_transcripts(document: output.Document) -> str:
    results = document["results"]
    columns = ("id", "status", "language", "lines", "file")
    rows = [{name: "" if result[name] is None else str(result[name]) for name in columns} for result in results]
    failed = [f"{result['id']}: {result['reason']}" for result in results if result["reason"]]
    done = f"{len(results) - len(failed):,} of {len(results):,} transcribed, in {document['transcripts']}."
    return output.sections({"Videos": output.table(rows), "Failed": "\n".join(failed)}, [done])
