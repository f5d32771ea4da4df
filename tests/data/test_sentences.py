"""What a judge is shown of a candidate: its sentences, and none of its reasoning."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import framejury
from framejury.data.items import load_items
from framejury.data.sentences import sentences
from framejury.schemas.item import Needs
from framejury.schemas.settings import DataSettings
from support.data_files import Memo


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Place\nA boy waits.\n\n**Events:**\n* He **waves**.\n***\n", ["A boy waits.", "He waves."]),
        ("# A boy waits.\nHe waves", ["A boy waits.", "He waves"]),
        ("# A boy waits", ["A boy waits"]),
        ("# Events\n## A boy waits\n## He waves\n## He sits", ["A boy waits", "He waves", "He sits"]),
        ("**Events:**\n**A boy waits**\n\n**He waves**", ["A boy waits", "He waves"]),
        ("Steps: 1. Peel it. 2. Slice it.", ["Steps: Peel it.", "Slice it."]),
        ("Goals: 1. The fans cheer.", ["Goals: 1.", "The fans cheer."]),
        ("A boy \ud83d waves. He sits.", ["A boy \ud83d waves.", "He sits."]),
        ("- **Boy:** wears a hat\n- **Girl**: runs", ["Boy: wears a hat", "Girl: runs"]),
        ("Steps:\n1) peel it\n2) slice it\n   very thin", ["peel it", "slice it very thin"]),
        (
            "| Time | Event |\n|---|---|\n| 0:01 | a boy waves |\n| 0:05 | he sits |",
            ["0:01, a boy waves", "0:05, he sits"],
        ),
        ("0.0s - 2.5s: a bell rings\n00:03 a dog barks.", ["0.0s - 2.5s: a bell rings", "00:03 a dog barks."]),
        (
            "The old man walks slowly down the road behind\nJohn, who\nwaves.",
            ["The old man walks slowly down the road behind John, who waves."],
        ),
        ("A boy waves\nHe sits", ["A boy waves", "He sits"]),
        ("a boy waves\nhe sits down", ["a boy waves", "he sits down"]),
        ("The judges give him a\n10. He bows.", ["The judges give him a 10.", "He bows."]),
    ],
)
def test_layout(text, expected):
    assert sentences(text) == expected


@pytest.mark.parametrize(
    "split",
    [
        "Stir in 1 tsp. salt and 2 lbs. of beef. |Bake for 1 hr. at 180.5 degrees. |Wait 5 min. |Serve.",
        "boil for 5 min. on high for 2 min. |drain it. |she shows her art. |he says no. |they go.",
        "Dr. J. Lee of the U.S. Navy opens clip.MOV, e.g. at No. 5. |So do I. |Why? |Look!",
        'A sign reads "Stop! Go back." |"Why?" he asks.',
        '"A boy waves. |He sits."',
        'He oils a 9" pan. |She oils a 12" pan.',
        "He did. |'Cause she asked.",
        "लड़का दौड़ता है। |वह रुकता है।",
        "男孩在跑。|他停下了！|为什么？",
        "少年が走る。|そして止まる。",
        "هل يركض الولد؟ |نعم، هو يركض. |ثم يقف.",
        "لڑکا دوڑتا ہے۔ |وہ رکتا ہے۔",
        "เด็กชายกำลังวิ่ง |เขาหยุดที่ประตู และเปิดมันออก",
    ],
)
def test_ends(split):
    assert sentences(split.replace("|", "")) == [one.strip() for one in split.split("|")]


def test_a_text_longer_than_the_window_is_split_throughout():
    expected = [f"Dr. Lee lifts box {n} onto the shelf." for n in range(1000)]
    assert sentences(" ".join(expected)) == expected


PIECES = [
    "cat",
    "Dog",
    "tbsp.",
    "No.",
    "猫",
    "है",
    "é",
    "5",
    *".!?。।۔…\"'“”()[],",
    " ",
    " ",
    "\n",
    "\n- ",
    "\n\n",
    "\t",
]


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_no_word_is_lost(text):
    assert re.findall(r"[^\W\d]", "".join(sentences(text))) == re.findall(r"[^\W\d]", text)


def load(kinds, *rows):
    rows = [{"id": n, **row} for n, row in enumerate(rows)]
    return load_items(rows, Needs("test", kinds), DataSettings(), Memo()).checked()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>A fox? No.</think>\n\nA dog runs.", "A dog runs."),
        ("<thinking>hm</thinking>a dog runs", "a dog runs"),
        ("A fox, maybe</think> A dog runs.", "A dog runs."),
        ("<think>a</think><think>b</think>A dog runs. <think>c</think> It sits.", "A dog runs.\nIt sits."),
        ('<think>I end with "</think>" soon.</think>A dog runs.', "A dog runs."),
        ("<think>A fox, or", ""),
        ("Summary: <think>a fox?</think> A dog runs.", "Summary:\nA dog runs."),
        ("a dog runs <think>\nor a fox?\n</think>", "a dog runs"),
        ("The slide reads: <think>\nA dog runs.", None),
        ("The slide shows a <think> tag and a </think> tag.", None),
        ("He types </think> and waits.", None),
        ('The screen reads "<think>".', None),
    ],
)
def test_thinking_is_dropped_from_the_candidate_alone(text, expected):
    loaded = load({"candidate": "text", "references": "texts"}, {"candidate": text, "references": [text]})
    assert loaded.items[0].candidate == (text if expected is None else expected)
    assert loaded.items[0].references == [text] and len(loaded.warnings) == (expected is not None)


def test_thinking_in_lists_and_segments_is_counted_by_row():
    texts = ["<think>hm</think>A dog.", "<think>hm"]
    row = {"captions": texts, "claims": texts, "segments": [{"start": 0, "end": 1, "text": texts[0]}]}
    loaded = load({"captions": "texts", "claims": "texts", "segments": "segments"}, row, row)
    item = loaded.items[0]
    assert (item.captions, item.claims, item.segments[0]["text"]) == (["A dog.", ""], ["A dog."], "A dog.")
    (warning,) = loaded.warnings
    assert warning.startswith("2 rows have a <think> block") and "In 2 of them it is never closed" in warning


def test_a_metric_never_sees_thinking():
    row = {"id": 1, "candidate": "<think>A fox?</think>a dog runs", "reference": "a dog runs"}
    run = framejury.score([row], metrics="rouge-l", out="run")
    assert list(run.scores.value) == [1] and any("<think>" in one for one in run.warnings)
