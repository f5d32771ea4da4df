"""framejury.coco, with no Java on the PATH, against pycocoevalcap: its Python scorers, and what its Java gave."""

import json

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu as TheirBleu
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.rouge.rouge import Rouge as TheirRouge
from pycocotools.coco import COCO

from framejury import InputError
from framejury.coco import Bleu, Cider, COCOEvalCap, Meteor, PTBTokenizer, Rouge

# Capitals, punctuation, extra spaces and empty texts, with integer keys in two different orders.
GTS = {
    5: ["a dog runs. the cat sits.", "Mr. Smith's dog, No. 5, runs"],
    4: ["a dog runs"],
    3: [""],
    2: ["a man is riding\ta kite"],
    1: ["mr smith has No. Five in the US"],
}
RES = {
    1: ["Mr. Smith has No. 5 in the U.S."],
    2: ["a  man rides a t-shirt-like kite "],
    3: [""],
    4: [""],
    5: ["A Dog runs. The cat sits."],
}


@pytest.fixture(autouse=True)
def _no_java(monkeypatch, tmp_path, shared_cache):
    monkeypatch.setenv("PATH", str(tmp_path))


def test_the_usual_script_gives_pycocoevalcaps_values_for_each_image(shared_data, capsys):
    expected = json.loads((shared_data / "coco/expected.json").read_text())
    coco = COCO(str(shared_data / "coco/annotations.json"))
    results = coco.loadRes(str(shared_data / "coco/results.json"))
    evaluation = COCOEvalCap(coco, results)
    evaluation.params["image_id"] = results.getImgIds()
    evaluation.evaluate()
    assert evaluation.eval == pytest.approx(expected["corpus"], abs=1e-9)
    assert [image["image_id"] for image in evaluation.evalImgs] == results.getImgIds()
    for image, item in expected["items"].items():
        theirs = {"image_id": int(image)} | {name: item[name] for name in expected["corpus"]}
        assert evaluation.imgToEval[int(image)] == pytest.approx(theirs, abs=1e-9)
    assert "SPICE is not included" in capsys.readouterr().out


def test_an_image_with_no_result_is_named_and_can_be_left_out():
    coco = COCO()
    captions = [{"id": n, "image_id": n, "caption": text} for n, text in enumerate(["A dog.", "A cat.", "A cow."])]
    coco.dataset = {"info": {}, "images": [{"id": n} for n in range(3)], "annotations": captions}
    coco.createIndex()
    results = coco.loadRes([{"image_id": 0, "caption": "a dog"}, {"image_id": 1, "caption": "a hen"}])
    evaluation = COCOEvalCap(coco, results)
    with pytest.raises(InputError, match=r"lack 1 of the images, such as 2.*getImgIds"):
        evaluation.evaluate()
    evaluation.params["image_id"] = results.getImgIds()
    evaluation.evaluate()
    assert [image["ROUGE_L"] for image in evaluation.evalImgs] == pytest.approx([1, 0.5])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *[(Bleu(n), TheirBleu(n)) for n in range(1, 5)],
        (Rouge(), TheirRouge()),
        (Cider(), TheirCider()),
        (Cider(sigma=1.5), TheirCider(sigma=1.5)),
    ],
)
def test_a_scorer_takes_texts_as_they_are_and_returns_and_prints_the_same(ours, theirs, capsys):
    expected, printed = theirs.compute_score(GTS, RES), capsys.readouterr().out
    found = ours.compute_score(GTS, RES)
    assert (ours.method(), capsys.readouterr().out) == (theirs.method(), printed)
    for one, other in zip(found, expected, strict=True):
        assert (type(one), np.shape(one)) == (type(other), np.shape(other))
        np.testing.assert_allclose(one, other, atol=1e-12)


def test_bleu_can_be_quiet(capsys):
    Bleu().compute_score(GTS, RES, verbose=0)
    assert capsys.readouterr().out == ""


def test_rouge_scores_one_image_with_its_beta():
    rouge = Rouge()
    rouge.beta = 1
    assert rouge.calc_score(["a dog"], ["a big brown dog"]) == pytest.approx(2 / 3)  # precision 1, recall 1/2


def test_meteor_reads_untokenized_text_as_the_java_does():
    score, scores = Meteor().compute_score(GTS, RES)
    assert score == pytest.approx(0.35027240047101504)
    assert scores == pytest.approx([0.41057826767830624, 0, 0, 0.36044770555983563, 0.428868333291913])
    assert Meteor().compute_score({0: ["a dog"]}, {0: ["a ||| dog"]}) == (1, [1])


def test_the_tokenizer_gives_what_the_java_gave():
    texts = ["plan B.", "the dog", "plan B.", "A dog", "", "...", "a 7 1/2 inch nail", "7, 1/2", "two\nlines"]
    given = {1: texts, 2: [], "3": ["the letter a", "plan B."]}
    assert PTBTokenizer().tokenize({key: [{"caption": text} for text in own] for key, own in given.items()}) == {
        1: ["plan b.", "the dog", "plan b", "a dog", "", "", "a 7\xa01/2 inch nail", "7 1/2", "two lines"],
        "3": ["the letter a", "plan b."],
    }
    assert PTBTokenizer().tokenize({1: []}) == {}


def test_the_cider_of_one_image_is_0_with_a_warning(caplog):
    assert Cider().compute_score({1: ["a dog"]}, {1: ["a dog"]})[0] == 0
    assert "Score all images in one call" in caplog.text


@pytest.mark.parametrize("scorer", [Bleu, Meteor, Rouge, Cider])
@pytest.mark.parametrize(
    ("gts", "res", "message"),
    [
        ({1: ["a"]}, {"1": ["a"]}, "res lacks 1 of the ids in gts, such as 1"),
        ({1: ["a"]}, {1: ["a"], 2: ["a"]}, "gts lacks 1 of the ids in res, such as 2"),
        ({}, {}, "empty"),
        ({1: "a dog"}, {1: ["a"]}, r"gts\[1\] is 'a dog'"),
        ({1: []}, {1: ["a"]}, r"gts\[1\] is \[\]"),
        ({1: ["a"]}, {1: "a"}, r"res\[1\] is 'a'"),
        ({1: ["a"]}, {1: ["a", "b"]}, "exactly one"),
        ({1: ["a"]}, {1: [{"caption": "a"}]}, "tokenized string"),
    ],
)
def test_bad_captions_are_named(scorer, gts, res, message):
    with pytest.raises(InputError, match=message):
        scorer().compute_score(gts, res)


def test_other_bad_arguments_are_named():
    with pytest.raises(InputError, match="n is 0"):
        Bleu(0)
    with pytest.raises(InputError, match="n is 5"):
        Cider(n=5)
    with pytest.raises(InputError, match="Image 7 has 'a dog'"):
        PTBTokenizer().tokenize({7: ["a dog"]})
