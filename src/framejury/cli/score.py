from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output

tiou = click.option(
    "--tiou",
    multiple=True,
    metavar="X",
    help="With --dense: two segments are paired if their overlap in time (IoU) is above this, from 0 to 1. To "
    "average over several values, repeat the option or use commas. [default: 0.5]",
)


@click.command(short_help="Compute metrics such as CIDEr and BERTScore.")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    required=True,
    metavar="NAME",
    help="The metrics to compute. Separate them with commas, or repeat the option.",
)
@click.option(
    "--tokenizer",
    type=click.Choice(["ptb", "whitespace", "unicode"]),
    help="How overlap metrics split text into words. 'unicode' works for any script. [default: the metric's usual one]",
)
@options.flag("--stem", "ROUGE: stem the words, as rouge-score's use_stemmer does.")
@options.flag("--rouge-detail", "ROUGE: also report precision and recall.")
@options.flag("--dense", "Dense captions: pair each video's segments by time, and average over videos.")
@tiou
@click.option(
    "--encoder",
    metavar="HUB_ID_OR_FOLDER",
    help="The model for an embedding metric. [default: the one in the metric's paper]",
)
@click.option(
    "--layer", type=int, metavar="N", help="BERTScore: the layer to compare. [default: the encoder's usual one]"
)
@options.flag("--idf", "Embedding metrics: weigh tokens by their rarity in the references.")
@click.option("--rescale", type=Path, metavar="FILE", help="BERTScore: rescale by one of bert-score's baseline files.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "float32", "fp16", "float16", "int8"]),
    help="Embedding metrics: the number format that the model runs in. [default: fp32 on a CPU, half on a GPU]",
)
@click.option(
    "--mode",
    type=click.Choice(["V", "T", "VT"]),
    help="FactVC, EMScore: compare with the video (V), the references (T) or both (VT). [default: V; T if there "
    "is no video]",
)
@click.option("--alpha", type=float, help="FactVC: the weight of the word-level part. [default: 0.75]")
@options.flag("--by-sentence", "FactVC, EMScore: score each sentence and average, so that paragraphs are not cut.")
@options.flag("--word-alone", "FactVC, EMScore: embed each word by itself, and not in its sentence.")
@click.option("--checkpoint", type=Path, metavar="FILE", help="FactVC, EMScore: tuned weights for the encoder.")
@click.option("--videoscore-prompt", type=Path, metavar="FILE", help="VideoScore: the prompt from its model card.")
@options.folder
@options.data
def score(data: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Compute metrics that need no judge, such as CIDEr and BERTScore.

    DATA is PATH or SYSTEM=PATH. The overlap metrics are bleu-1, bleu-2, bleu-3, bleu-4, sacrebleu, meteor, meteor-2005,
    cider-d, cider-plain, rouge-1, rouge-2, rouge-l, rouge-lsum and rouge-l-coco. The embedding metrics are bertscore,
    factvc, emscore and videoscore.
    """
    from framejury.api.score import score

    output.finish(score(data, **options.with_folder(settings)).to_dict(), as_json, output.run_summary)
