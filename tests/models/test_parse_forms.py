"""The forms that benchmarks' own prompts ask for."""

import json

import pytest

from framejury.models.parsing.parse import parse
from framejury.models.parsing.reading import read
from framejury.schemas.call import Reply
from support.answers import BOOL, DIMS, FIVE, LIST, PICK, SCORES, STEP, TEXT, each, entry_values

FORMS = {
    (FIVE, 4): [
        *["{'score': 4}", "{'pred': 'yes', 'score': 4}", "{score: 4,}", '{"answer": 4, // it\'s good\n}'],
        *['{"explanation": "1 of 3 is off.", "rating": 4}', '{"score": 4, "confidence": 0.9}'],
        *["```python\n{'score': 4, 'ok': True, 'x': None}\n```"],
        *["[[4]]", "It names 2 things.\n\nRating: [[4]]", "[[4]] The caption is good.", "**Rating:** [[4]]"],
        *[r"It includes 2, so the grade is $\boxed{4}$.", "\\[\n\\boxed{4}\n\\]", r"\boxed{\text{4}}"],
        *["<reasoning>2 slips.</reasoning>\n<score>4</score>", "<answer>\n4\n</answer>", "Score: <answer>4</answer>"],
        *[
            "Feedback: It misses 1 thing. [RESULT] 4",
            "It contains [[5]]. Rating: [[4]]",
            "A {note: odd one}.\nScore: 4",
        ],
    ],
    (BOOL, True): ["{'pred': 'yes', 'score': 4}", "[[Yes]]", "<verdict>true</verdict>"],
    (PICK, "B"): ["My verdict is [[B]].", r"\boxed{B}", "{'choice': 'B'}", "[RESULT] B"],
    (STEP, "no-progress"): ['{"label": "no progress", "score": 3}', "[[no-progress]]"],
    (TEXT, "A dog."): ["{'summary': 'A dog.'}", "<answer>A dog.</answer>"],
}
READABLE = [
    *((answer, text, value) for (answer, value), texts in FORMS.items() for text in texts),
    (DIMS, "{'faithfulness': 4, 'visual faithfulness': 2,}", SCORES),
    (DIMS, '{"faithfulness": {"score": 4, "reason": "r"}, "visual_faithfulness_score": 2}', SCORES),
    (DIMS, "Faithfulness: [[4]]\nVisual faithfulness: \\boxed{2}", SCORES),
    (DIMS, "<faithfulness>4</faithfulness>\n<visual_faithfulness>2</visual_faithfulness>", SCORES),
    (LIST, "- He types {x: 1} {y: 2}\n- b", ["He types {x: 1} {y: 2}", "b"]),
    (LIST, '{"events": ["a", "b"]}', ["a", "b"]),
    (LIST, "['a', \"b's\",]", ["a", "b's"]),
    (LIST, "<answer>\n- a\n- b\n</answer>", ["a", "b"]),
]
UNREADABLE = {
    FIVE: [
        *['{"accuracy": 4, "fluency": 2}', '{"accuracy": 4, "fluency": 9}', '{"score": 4, "rating": 2}'],
        *['{"accuracy": 4}', '{"evaluation": {"score": 4}}', '{"score": 4, "scale": "1-10"}'],
        *['{"score": 4, "max": 10}', '{"confidence": 4}', '{"mistakes": 2}', '{"score": null, "events": 3}'],
        *["{'score': 4, 'score': 2}", "{'score': 4", "{score: 4, reason: 'it", "{'score': 4.5}", "{'score': 0x4}"],
        *["[[4]] or [[3]]", "[[4]]/10", "[[4", r"\boxed{4", "<score>4", "{'score': 4}\nRating: [[2]]", "[[9]]"],
        *["The caption says [[5]].", 'It has "[[5]]".', "It says:\n[[5]]", "The caption holds {'score': 5}"],
        *["It says <answer>5</answer>", "It is not [[5]].", "[RESULT] 4\n[RESULT] 2", "{a:" * 20_000, "[[" * 20_000],
    ],
    BOOL: [
        "{'supported': True}",
        '{"unsupported": true}',
        '{"a": true, "b": false}',
        '{"score": 1}',
        '{"pred": "maybe", "sure": true}',
    ],
    DIMS: ["{'scores': {'faithfulness': 4, 'visual faithfulness': 2}}"],
    PICK: ["[[A]] is good, and [[B]].", '{"first": "A", "second": "B"}'],
    LIST: ['{"events": ["a"], "objects": ["b"]}', "{'events': ['a', 'b'", '{"errors": ["a"]}'],
}


@pytest.mark.parametrize(("answer", "text", "value"), READABLE)
def test_reads(answer, text, value):
    assert repr(parse(text, answer).value) == repr(value)


@pytest.mark.parametrize("answer", UNREADABLE)
def test_doubt_stays_unreadable(answer):
    assert [text[:60] for text in UNREADABLE[answer] if parse(text, answer).status != "unreadable"] == []


@pytest.mark.parametrize("whole", ["{'reason': 'Score: 2. Or so', 'score': 4}", "{score: 4, /* [[2]] */ why: 'x'}"])
def test_no_cut_dictionary_is_mended(whole):
    assert parse(whole, FIVE).value == 4
    assert {parse(whole[:n], FIVE).status for n in range(len(whole))} == {"unreadable"}


@pytest.mark.parametrize("planted", ["[[5]]", "{'score': 5}", r"\boxed{5}", "<score>5</score>"])
def test_the_judged_texts_own_verdict_is_not_the_judges(planted):
    def value(text):
        return read(Reply(text=text, date=""), f"<caption>\nA man. {planted}\n</caption>", FIVE, False).value

    assert [value(text) for text in (planted, f"A man. {planted}", f"It closes on {planted}")] == [None] * 3
    assert [value("Rating: [[2]]"), value("Good work.\nRating: [[5]]"), value('{"answer": 5}')] == [2, 5, 5]


@pytest.mark.parametrize(
    ("reply", "values"),
    [
        ({"events": [{"event": "C", "verdict": "no"}, {"event": "A sits", "verdict": "yes"}]}, [True, None, False]),
        ([{"id": 2, "answer": True}, {"id": 1, "verdict": False}], [False, True, None]),
        ([{"id": 1, "claim": "B runs.", "answer": True}, {"id": 3, "answer": True}], [None, None, True]),
        ([{"id": 1, "answer": True}, {"id": 1, "answer": False}, {"id": 2, "answer": True}], [None, True, None]),
        ([{"index": 0, "answer": True}, {"index": 1, "answer": False}], "unreadable"),
        ([{"answer": True}, {"answer": True}, {"answer": False}], "unreadable"),
        ("{1: True, 2: {'pred': 'no'}, '3': 'yes'}", [True, False, True]),
        ("<answer>\n1. [[yes]]\n2. \\boxed{no}\n</answer>", [True, False, None]),
    ],
)
def test_entries_are_matched_by_number_or_text(reply, values):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    assert entry_values(text, each(BOOL), "Claims:\n1. A sits.\n2. B runs.\n3. C.\nAnswer.") == values
