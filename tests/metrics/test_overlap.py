"""The overlap metrics, against hand calculations and against the tools that define them."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import corpus_bleu, sentence_bleu

import framejury
from framejury.data.languages import foreign_example
from framejury.metrics.embedding.videoscore import VideoScore
from framejury.metrics.overlap.cider import cider
from framejury.metrics.overlap.corpus import TOKENIZERS, Corpus, Rows, stemmed
from framejury.metrics.overlap.family import Overlap
from framejury.metrics.overlap.measures import bleu_stats, sacrebleu_stats
from framejury.metrics.overlap.rouge import rouge, rouge_l_coco
from framejury.runs.signature import corrected_methods
from framejury.runs.stored import StoredRun
from framejury.schemas.item import Item
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.versions import NEWEST
from framejury.stats.pooling import POOLS
from support.commands import figures

ROUGES = {"rouge-1": "rouge1", "rouge-2": "rouge2", "rouge-l": "rougeL", "rouge-lsum": "rougeLsum"}


def rows_of(texts):
    return st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=6)


def sentences(words, most=9):
    return st.lists(st.sampled_from(words), min_size=1, max_size=most).map(" ".join)


def as_rows(pairs):
    return Rows([ours for ours, _ in pairs], [theirs for _, theirs in pairs], [0] * len(pairs))


def one(candidate, *references):
    return [{"id": "a", "candidate": candidate, "references": list(references)}]


@pytest.mark.slow
@given(rows_of(sentences("abcd")))
def test_coco_metrics_equal_pycocoevalcap(pairs):
    corpus = Corpus(as_rows(pairs), str.split)
    truth, said = dict(enumerate(theirs for _, theirs in pairs)), dict(enumerate([ours] for ours, _ in pairs))
    whole, each = Bleu(4).compute_score(truth, said, verbose=0)
    for order in range(1, 5):
        stats, pool = bleu_stats(corpus, order).astype(float), POOLS[f"bleu-{order}"]
        assert pool(stats) == pytest.approx(each[order - 1], rel=1e-9)
        assert pool(stats.sum(axis=0)) == pytest.approx(whole[order - 1], rel=1e-9)
    assert rouge_l_coco(corpus) == pytest.approx(Rouge().compute_score(truth, said)[1], abs=1e-12)
    assert cider(corpus, clipped=True) == pytest.approx(Cider().compute_score(truth, said)[1], abs=1e-9)


WORDS = ["a", "The", "dog", "dogs", "dying", "dies", "skies", "it's", "3.5", "x_y", "café", "—", "😀", "\n", ".\n"]


@pytest.mark.slow
@settings(max_examples=200)
@given(rows_of(sentences(WORDS, 25)), st.booleans())
def test_rouge_equals_rouge_score(pairs, stem):
    corpus = Corpus(as_rows(pairs), stemmed(TOKENIZERS["rouge"]) if stem else TOKENIZERS["rouge"])
    scorer = RougeScorer(list(ROUGES.values()), use_stemmer=stem)
    expected = [scorer.score_multi(theirs, ours) for ours, theirs in pairs]
    for name, key in ROUGES.items():
        theirs = np.array([(row[key].fmeasure, row[key].precision, row[key].recall) for row in expected])
        assert np.column_stack(rouge(corpus, name)) == pytest.approx(theirs, abs=1e-9)


@given(rows_of(sentences(["a", "b", "A", "c.", "(b)"])))
def test_the_pool_of_sacrebleu_equals_its_corpus_score(pairs):
    values, stats = sacrebleu_stats(as_rows(pairs), None)
    streams = [[theirs[n] if n < len(theirs) else None for _, theirs in pairs] for n in range(3)]
    expected = corpus_bleu([ours for ours, _ in pairs], streams).score / 100
    assert POOLS["sacrebleu"](stats.sum(axis=0).astype(float)) == pytest.approx(expected, abs=1e-12)
    assert values == pytest.approx([sentence_bleu(*pair).score / 100 for pair in pairs], abs=1e-12)


def test_sacrebleu_carries_its_signature():
    signature = framejury.score(one("a b", "a b", "a c"), "sacrebleu").to_dict()["signature"]
    assert "|sacrebleu:nrefs=2,case=mixed,eff=no,tok=13a,smooth=exp,version=" in signature


def test_plain_cider_is_a_cosine_with_no_clipping_or_length_penalty():
    # Every idf is log 2. Unigrams: (2, 1) against (1, 1). Bigrams: one of two is shared with the reference's one.
    rows = [*one("a a b", "a b"), {"id": "b", "candidate": "x", "references": ["c d"]}]
    scores = framejury.score(rows, "cider-plain").scores
    assert scores["value"].tolist() == pytest.approx([10 * (3 / math.sqrt(10) + 1 / math.sqrt(2)) / 4, 0])


PTB = {
    "A man's dog isn't here, (really).": "a man 's dog is n't here -lrb- really -rrb-",
    "They cannot; we're gonna go!": "they can not we 're gon na go",
    'He said "it’s 3.5-inch"... and/or 1,000 -- wow!!': "he said it 's 3.5-inch and/or 1,000 wow !!",
    "Mr. O'Neil of the U.S. paid $5 at 3:30pm, etc.": "mr. o'neil of the u.s. paid $ 5 at 3:30 pm etc.",
    "Plan B. The end.Next,one No. 5 no. more": "plan b the end.next one no. 5 no more",
    "a ||| b\nc 😀 café": "a | | | b c café",
    "Wash. the dog and wash. it": "wash. the dog and wash it",
}


@pytest.mark.parametrize(("text", "tokens"), PTB.items())
def test_ptb_tokens(text, tokens):
    assert TOKENIZERS["ptb"](text) == tokens.split()


@pytest.mark.skipif(not shutil.which("java"), reason="Stanford's tokenizer needs Java")
def test_the_expected_ptb_tokens_are_stanfords():
    found = PTBTokenizer().tokenize({text: [{"caption": text}] for text in PTB})
    assert {text: tokens for text, [tokens] in found.items()} == PTB


@given(st.text())
def test_any_text_has_tokens_without_spaces(text):
    for tokenize in TOKENIZERS.values():
        assert all(token.split() == [token] for token in tokenize(text))


def test_the_unicode_tokenizer_splits_only_unspaced_scripts_into_characters():
    tokens = TOKENIZERS["unicode"]("고양이가 잔다. 猫在睡觉。Ｃafe\u0301 नमस्ते 😀")
    assert tokens == ["고양이가", "잔다", "猫", "在", "睡", "觉", "café", "नमस्ते", "😀"]


@pytest.mark.parametrize("text", ["고양이가 소파에서 잔다.", "猫在沙发上睡觉。", "Кошка спит.", "แมวนอน"])
def test_identical_text_in_any_script_has_rouge_1(text):
    run = framejury.score(one(text, text), list(ROUGES))
    assert figures(run) == dict.fromkeys(ROUGES, 1)
    assert "|tok:unicode|" in run.to_dict()["signature"]


@pytest.mark.parametrize(
    ("candidate", "reference", "tokenizer", "value"),
    [
        ("猫在床上睡", "猫在床上吃", "unicode", 4 / 5),
        ("男人 正在 跑步", "男人 正在 做饭", "ptb", 2 / 3),
        ("男人正在跑步", "男人 正在 做饭", "unicode", 4 / 6),
        ("कुत्ता सो रहा है।", "कुत्ता खा रहा है।", "unicode", 3 / 4),
        ("một người đàn ông đang ngủ", "một người đàn ông đang ngã", "unicode", 5 / 6),
        ("a man leaves the café", "a man enters the café", "ptb+rouge", 4 / 5),
    ],
)
def test_the_default_tokenizer_suits_the_script(candidate, reference, tokenizer, value):
    run = framejury.score(one(candidate, reference), "bleu-1,rouge-1")
    assert figures(run) == pytest.approx({"bleu-1": value, "rouge-1": value})
    assert f"|tok:{tokenizer}|" in run.to_dict()["signature"]


@pytest.mark.parametrize(("text", "corrected"), [("猫在床上睡", True), ("a cat sleeps", False)])
def test_only_another_languages_old_figures_are_said_to_be_corrected(text, corrected, monkeypatch):
    with monkeypatch.context() as old:
        old.setitem(NEWEST, "tokenizers", 1)
        old.setattr(Overlap, "_find_writing", lambda self: "english")
        framejury.score(one(text, text + " a"), "bleu-1", out="old")
    again = framejury.replay("old").to_dict()
    assert again["ok"] and ("scores" in again["checked"]) != corrected
    assert list(corrected_methods(StoredRun(Path("old")))) == ["version 1 of the choice of a tokenizer"] * corrected


def test_a_scorer_takes_its_tokenizer_from_the_references():
    assert framejury.Scorer("rouge-l-coco", {"v": "猫在床上吃"})(["v"], ["猫在床上睡"]).iloc[0, 0] == pytest.approx(0.8)
    with pytest.raises(framejury.InputError, match="tokenizer='unicode'"):
        framejury.Scorer("bleu-1", {"v": "男人 正在 做饭"})(["v"], ["男人正在跑步"])


@pytest.mark.parametrize(
    "texts", [("猫在床上睡", "a cat sleeps"), ("a cat sleeps", "кошка спит дома"), ("кошка спит дома", "猫在床上睡")]
)
def test_candidates_in_another_script_than_their_references_are_refused(texts):
    with pytest.raises(framejury.InputError, match="another script"):
        framejury.score(one(*texts), "bleu-1")
    with pytest.raises(framejury.InputError, match="another script"):
        framejury.Scorer("bleu-1", {"v": texts[1]})(["v"], [texts[0]])


@pytest.mark.parametrize("metric", ["meteor", "meteor-2005", "bertscore", "emscore"])
@pytest.mark.parametrize("text", ["猫在床上睡", "Un hombre corta una cebolla en la cocina."])
def test_an_english_metric_refuses_other_languages(metric, text):
    with pytest.raises(framejury.InputError, match="knows only English"):
        framejury.score(one(text, text), metric)


CAPTIONS = {
    "en": ["a man cuts a red onion", "two dogs run on the sand", "a girl plays a violin"],
    "es": ["un hombre corta una cebolla roja", "dos perros corren por la playa", "una niña toca el violín"],
    "de": ["Ein Mann schneidet eine Zwiebel", "Zwei Hunde laufen am Strand", "Ein Mädchen spielt Geige"],
    "sw": ["mwanamume anakata kitunguu", "mbwa wawili wanakimbia ufukweni", "msichana anacheza fidla"],
    "nonsense": ["xq zzv plorf wug", "bnm tyu ghj klo", "qwe rtz uio pas"],
}


def in_languages(ours, theirs):
    pairs = enumerate(zip(CAPTIONS[ours], CAPTIONS[theirs], strict=True))
    return [{"id": n, "candidate": candidate, "references": [reference]} for n, (candidate, reference) in pairs]


@pytest.mark.parametrize("pair", [("es", "en"), ("en", "es"), ("de", "es"), ("sw", "en")])
def test_candidates_in_another_language_than_their_references_are_refused(pair):
    with pytest.raises(framejury.InputError, match="another script or language"):
        framejury.score(in_languages(*pair), "bleu-1")


@pytest.mark.parametrize("language", ["en", "es"])
def test_nonsense_is_in_no_language_and_scores_0(language):
    assert figures(framejury.score(in_languages("nonsense", language), "rouge-1")) == {"rouge-1": 0}


@pytest.mark.parametrize(
    "text", ["A man holds a sign that says 北京欢迎你来到这里参观游览学习", "a chef makes crème brûlée", "θ = π / 2"]
)
def test_english_with_a_sign_a_dish_or_a_formula_is_english(text):
    assert foreign_example([text]) is None


def test_videoscore_refuses_other_languages():
    items = [Item({"system": "ours", **row}) for row in in_languages("es", "es")]
    with pytest.raises(framejury.InputError, match="knows only English"):
        VideoScore(["videoscore"], ScoreSettings(metrics=["videoscore"]), items, Path("cache"))


@pytest.mark.parametrize(
    "text", ["<start> a dog runs <end>", "<SOS> a dog runs <EOS>", "a dog runs<|endoftext|>Human: Tell me more."]
)
def test_a_decoders_start_and_end_tokens_are_not_words(text):
    assert figures(framejury.score(one(text, "a dog runs"), "bleu-1")) == pytest.approx({"bleu-1": 1})


def test_a_chosen_tokenizer_applies_to_every_metric_and_is_signed():
    metrics = ["bleu-1", "rouge-1", "sacrebleu"]
    chinese = framejury.score(one("猫在床上睡", "猫在床上吃"), metrics, tokenizer="unicode")
    bleu_4 = (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert figures(chinese) == pytest.approx({"bleu-1": 0.8, "rouge-1": 0.8, "sacrebleu": bleu_4})
    assert "|tok:unicode|" in chinese.to_dict()["signature"]
    assert figures(framejury.score(one("A dog.", "a dog"), "rouge-1", tokenizer="whitespace")) == {"rouge-1": 0.5}
    assert "|tok:13a+ptb+rouge|" in framejury.score(one("a", "a"), metrics).to_dict()["signature"]


def test_stemming_and_detail_touch_only_rouge():
    run = framejury.score(one("dogs running", "dog runs far away"), "rouge-1,bleu-1", stem=True, rouge_detail=True)
    expected = {"rouge-1": 2 / 3, "rouge-1-precision": 1, "rouge-1-recall": 0.5, "bleu-1": 0}
    assert figures(run) == pytest.approx(expected, abs=1e-9)
    assert "|stem:porter|" in run.to_dict()["signature"]
