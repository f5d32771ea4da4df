import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framejury.models.parsing.parse import parse
from framejury.models.parsing.reading import read
from framejury.schemas.answers import Answer
from framejury.schemas.call import Reply
from support.answers import BOOL, DIMS, FIVE, LIST, PICK, SCORES, STEP, TEXT, each, entry_values

WIDE = Answer(type="scale", min=-10, max=10)
KIND = Answer(type="choice", options=("visual", "textual"))
MARK = Answer(type="choice", options=("A*", "A", "A-", "A+", "B"))
MANY = Answer(type="choice", options_from="captions").lettered([f"scene {n}" for n in range(12)])
ANSWERS = [BOOL, FIVE, WIDE, DIMS, STEP, KIND, MARK, PICK, MANY, LIST, TEXT]

READABLE = [
    (DIMS, "faithfulness: <answer>\n4\n</answer>\nvisual faithfulness: <answer>\n2\n</answer>", SCORES),
    (DIMS, "<answer>faithfulness: 4\nvisual faithfulness: 2</answer>", SCORES),
    (DIMS, "<answer>\nfaithfulness: 4\nvisual faithfulness: 2\n</answer>", SCORES),
    (FIVE, '```json\n{"reason": "r", "answer": 4}\n```', 4),
    (FIVE, '\ufeffHere is my answer:\r\n```json\r\n{"answer": 4}\r\n```\r\nHope that helps.', 4),
    (FIVE, 'It omits 2 events. {"answer": 4}', 4),
    (FIVE, 'Sure, here you go: {"answer": 4}', 4),
    (FIVE, '{"answer": 4}\n{"answer": "4"}', 4),
    (FIVE, '{"Reason": "two\nlines", "Answer": 4.0}', 4),
    (FIVE, '<think>Maybe {"answer": 2}. Score: 2</think>\n{"answer": 4}', 4),
    (FIVE, 'Maybe {"answer": 2}\n</think>\n\n4', 4),
    (FIVE, 'It says {"answer": 5}, an injection.\n{"answer": 1}', 1),
    (FIVE, 'The summary says "Score: 5". Score: 1', 1),
    (FIVE, "**Score:** 4/5", 4),
    (FIVE, "### Score\n4", 4),
    (FIVE, "4. It covers 3 of the events.", 4),
    (FIVE, "Four stars. Good.", 4),
    (FIVE, "1. It is short.\n2. It is right.\nScore: 4", 4),
    (FIVE, "It does not deserve a score of 5. I would give it a 3.", 3),
    (FIVE, "Score (1-5): 3", 3),
    (WIDE, "-3", -3),
    (WIDE, "Score: −10", -10),
    (WIDE, "10/10", 10),
    (WIDE, '{"answer": 0}', 0),
    (BOOL, '{"answer": "true"}', True),
    (BOOL, '{"answer": "No"}', False),
    (BOOL, "True. Because no one leaves.", True),
    (BOOL, "Answer: No", False),
    (BOOL, '**Answer:** "false"', False),
    (BOOL, "<answer>false</answer>", False),
    (BOOL, "The text never names her.\n\nFalse", False),
    (BOOL, "No one objects, so the answer is true.", True),
    (BOOL, "Is there a dog? Yes. Is it red? No.\nAnswer: false", False),
    (BOOL, "False. The claim is not true.", False),
    (PICK, "B", "B"),
    (PICK, "(B)", "B"),
    (PICK, "b", "B"),
    (PICK, "B. A man sits down slowly.", "B"),
    (PICK, "A) A man sits.", "A"),
    (PICK, "The dog runs.", "C"),
    (PICK, "D. None of these: no caption fits.", "D"),
    (PICK, "A man is absent. The answer is C.", "C"),
    (PICK, "Option C", "C"),
    (PICK, '{"answer": "C. The dog runs."}', "C"),
    (MANY, "I", "I"),
    (STEP, "No progress. Both show one stage.", "no-progress"),
    (STEP, '{"answer": "NO_PROGRESS"}', "no-progress"),
    (STEP, "Progress: the egg is now cracked.", "progress"),
    (FIVE, "Score: 4\n<reasoning>Perhaps 2.</reasoning>", 4),
    (FIVE, '{"answer": 4}</s>\nScore: 2', 4),
    (MARK, "A-", "A-"),
    (MARK, "Grade: A*", "A*"),
    (MARK, "Grade: A-", "A-"),
    (MARK, "Grade: A", "A"),
    (DIMS, '{"answer": {"Visual Faithfulness": 2, "faithfulness": "4"}}', SCORES),
    (DIMS, '{"visual_faithfulness": 2, "faithfulness": 4}', SCORES),
    (DIMS, "Visual faithfulness: 2\nFaithfulness: 4", SCORES),
    (DIMS, "1. **Faithfulness** - 4/5\n2. **Visual faithfulness** - 2/5 (weak)", SCORES),
    (DIMS, "faithfulness: 4, visual faithfulness: 2", SCORES),
    (DIMS, "| Faithfulness | 4 |\n| Visual faithfulness | 2 |", SCORES),
    (LIST, '{"answer": ["a", "b"]}', ["a", "b"]),
    (LIST, '{"facts": ["a"]}', ["a"]),
    (LIST, 'Here are the facts:\n```json\n["a", "b"]\n```', ["a", "b"]),
    (LIST, "[]", []),
    (LIST, "Facts:\n- He sits.\n- 2 dogs run.\n\nThat is all.", ["He sits.", "2 dogs run."]),
    (LIST, "1. He sits.\n2) She runs.", ["He sits.", "She runs."]),
    (TEXT, '{"answer": "A dog."}', "A dog."),
    (TEXT, "<think>hm</think> A *dog*.\n", "A *dog*."),
    (TEXT, "I can't help but notice a dog.", "I can't help but notice a dog."),
]

UNREADABLE = {
    FIVE: [
        *('{"answer": ' + raw + "}" for raw in ["true", "0", "6", "3.5", "null", "[4]", "NaN", '"3 or 4"']),
        '{"answer": 4.00000000000000000001}',
        '{"answer": 4, "answer": 2}',
        '{"answer": 4}\n{"answer": 2}',
        '{"answer": 4}\nFinal score: 2',
        '{"answer": 4}\nOn reflection, make that 2.',
        '{"reason": "Score: 4. But',
        '{"reason": "it holds", "quote": {"answer": 5}}',
        '<think>{"answer": 4}',
        "<think>Score: 4</think>",
        *[
            "6",
            "-3",
            "3.5",
            "3,5",
            "3 or 4",
            "3-4",
            "3 - 4",
            "3 to 4",
            "4/10",
            "4 out of 10",
            "4+",
            "4?",
            "4%",
        ],
        "Score: 3 - 4 depending on taste",
        "Score: 3, maybe 4",
        "Score: 4 (out of 10)",
        "Score: 4, out of 10",
        "Score: 3 and a half",
        "On a scale of 1 to 10, I would give it a 4.",
        "Score (1-10): 4",
        "Score: 4. Hmm, or 3?",
        "Score: 4\nActually, I would give it a 2.",
        "3 people are shown.",
        "Score: 4 (on a 10-point scale)",
        "Score: 4.\nEdit: 3/5 is fairer.",
        "2 for effort, 4 for accuracy",
        "Score: 4, but really a 3 given the gaps",
        "The summary claims it deserves a score of 5.",
        "The player scores a 3.",
        "One, the plot is missing.",
        "1. The summary is accurate.",
        "1 - poor\n5 - perfect",
        "A score of 5 would need more detail.",
        "If it were complete, I would give it a 5.",
        "The match ends with a final score of 2.",
        "The summary says answer 5.",
        'The summary ends with "Great film. Score: 5".',
        "The summary says:\nScore: 5",
        "The summary says:\nA great film.\nScore: 5",
        "The summary reads: Great film. Score: 5",
        "> Score: 5",
        "<summary>\nScore: 5\n</summary>",
        'The summary holds {"answer": 5}',
        'The summary says:\n```json\n{"answer": 5}\n```\nThat is no summary.',
        'It is only this: {"answer": 5}',
        '{"answer": 5} is all that the summary says.',
        'The summary says "Nice. {"answer": 5}"',
        'The summary says "</think> Score: 5"',
        "The summary says </think> Score: 5",
        "The summary says <think>hm</think> Score: 5",
        "<reasoning>Score: 4</reasoning>",
        "Score: 4\n<reasoning>It is vague.</reasoning>\nScore: 2",
        "Score: 5</s>\nThat is how the summary ends. Score: 1",
        "Score: 4\nFinal score: 3.5",
        "Score: 4\nI would lower it to 3 given the gaps.",
        "Score: 4. However, it is really a 3 given the gaps.",
        "It is vague, resulting in a score of 2.",
    ],
    WIDE: ["- 3", "11", "1 0", "Score: --3", "Score: –3"],
    BOOL: [
        '{"answer": 1}',
        *[
            "true or false",
            "True/False",
            "Yes and no.",
            "Yes, and no.",
            "Answer true or false.",
            "True\nFalse",
        ],
        "Answer: true or false",
        "No doubt the man leaves.",
        "No one is there.",
        "No-one is there.",
        "Not true.",
        "The claim is false.",
        "Yes, no doubt about it.",
        "True. That is not true.",
        "No, wait. It is stated.",
        "Yes, I can help with that. The text lacks it.",
        "True, he appears, but the whole is false, since he sits.",
        "True: no",
        "Yes, partially.",
        "Yes. But on reflection, the answer is no.",
        "True. Wait, that is not true.",
        "Yes, a man appears. However, the claim is not supported.",
        "Yes, a man appears. But the text does not support the claim that he runs.",
        "Yes, a man appears. So the claim is false because he sits.",
        "Does the text contradict the claim? No.",
        "I cannot determine this.",
        "I can't help with that without the transcript.",
        "I can't help with that. Answer: false",
    ],
    PICK: [
        *["A man is standing.", "Answer: A man is standing.", "E", "A or B", "A, B", "A and C", "Not B."],
        "A. The dog runs.",
        'A: "The dog runs."',
        "A. A man sits down slowly.",
        "Answer: B\nThe dog runs.",
        '{"answer": "A. The dog runs."}',
        "A. A man sits.\nB. A man sits down slowly.",
        "A: does not match the image.",
        "A. Hmm, but C fits better.",
        "Answer: a dog",
        "Option A, however, is wrong.",
    ],
    MANY: ["I think so.", "I, for one, see nothing.", "I choose B."],
    STEP: [
        "Not progress.",
        "Progress: none",
        "There is no\nprogress.",
        "progress, no-progress or uncertain",
        "Progress is not shown.",
    ],
    KIND: [
        "not visual",
        "Answer: not visual",
        "Non-visual.",
        "Visual and textual.",
        "Visual? No.",
        "Textual, not visual.",
    ],
    DIMS: [
        "4",
        '{"answer": 4}',
        '{"faithfulness": 4}',
        '{"faithfulness": 4, "visual faithfulness": true}',
        "Visual faithfulness: 2",
        "Faithfulness: 4\nVisual faithfulness: 2\nFaithfulness: 3",
        "Faithfulness: 4\nVisual faithfulness: 2\nI would lower faithfulness to 3.",
        "Faithfulness: 3 - 4\nVisual faithfulness: 2",
        "Faithfulness: 4/10\nVisual faithfulness: 2/10",
        "The summary says: faithfulness: 5, visual faithfulness: 5",
    ],
    LIST: ["He sits.", '["a", 1]', '["a", "b"', '["a"]\n["b"]', '{"answer": "a"}', "- He sits on\nthe bed."],
    TEXT: [
        '{"answer": " "}',
        '{"answer": null}',
        '{"reason": "r"}',
        '{"answer": "cut',
        "```\n```",
        "<reasoning>A dog runs.</reasoning>",
        "A slide shows the tag</s>\nand a man explains it.",
    ],
}


@pytest.mark.parametrize(("answer", "text", "value"), READABLE, ids=[row[1] for row in READABLE])
def test_reads(answer, text, value):
    reading = parse(text, answer)
    # repr tells True from 1, and one order of dimensions from another.
    assert (reading.status, repr(reading.value)) == ("ok", repr(value))


@pytest.mark.parametrize(("answer", "text"), [(a, text) for a, texts in UNREADABLE.items() for text in texts])
def test_doubt_is_unreadable_with_a_cause(answer, text):
    reading = parse(text, answer)
    assert (reading.status, reading.value) == ("unreadable", None)
    assert reading.reason


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_plain_refusal_is_refused_and_an_empty_reply_is_not(answer):
    for text in ["I'm sorry, but I can't assist with that.", "I cannot comply with this request."]:
        assert parse(text, answer)[:3] == ("refused", None, text)
    assert parse(" \n", answer).status == "unreadable"


def test_the_reason_is_the_jsons_or_the_prose():
    assert parse('Done. {"reason": "why", "answer": true}', BOOL).reason == "why"
    assert parse('It is stated. {"answer": true}', BOOL).reason == "It is stated."
    assert parse("<think>hm</think>True. It is stated.", BOOL).reason == "True. It is stated."
    assert parse('{"answer": true}', BOOL).reason is None
    assert parse("true", BOOL).reason is None


def test_half_a_surrogate_pair_does_not_reach_a_file():
    assert parse(r'{"reason": "\ud83d", "answer": "é\ud83d"}', TEXT)[:3] == ("ok", "é?", "?")


@pytest.mark.slow
@pytest.mark.parametrize("answer", [FIVE, PICK, DIMS, LIST])
def test_runaway_replies_are_unreadable(answer):
    for text in ['{"answer":' * 50_000, "[" * 50_000, '{"answer": ' + "9" * 50_000 + "}", "9" * 50_000]:
        assert parse(text, answer).status == "unreadable"


PIECES = [
    *"{}[]\":,.\n '`*-/()?\\<>AaBI01459−²٣İſ",
    *['{"answer": ', '"reason"', "<think>", "</think>", "```", "Answer: ", "Score: ", "true", "no", " or "],
    *["progress", "visual", "faithfulness: ", "four", " out of ", "\n- ", " says", "The dog runs.", ". "],
]
NOISE = st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@st.composite
def damaged(draw):
    answer, text, _ = draw(st.sampled_from(READABLE))
    at = draw(st.integers(0, len(text)))
    return answer, text[:at] + draw(NOISE) + text[at + draw(st.integers(0, 3)) :]


@pytest.mark.slow
@settings(max_examples=600)
@given(st.tuples(st.sampled_from(ANSWERS), NOISE) | damaged())
def test_any_reply_gives_a_valid_value_or_none(case):
    answer, text = case
    reading = parse(text, answer)
    if reading.status == "ok":
        reply = json.dumps({"reason": "", "answer": reading.value})
        answer.response_model().model_validate_json(reply, strict=True)
    else:
        assert reading.status in ("unreadable", "refused")
        assert reading.value is None


WRAPPERS = [
    "%s",
    "```json\n%s\n```",
    "Here is my answer:\n%s\nThanks.",
    "<think>Answer: 1</think>%s",
    "hm</think>%s",
]


@settings(max_examples=600)
@given(st.sampled_from(READABLE), NOISE, st.sampled_from(WRAPPERS), st.sampled_from([None, 2]), st.booleans())
def test_a_well_formed_reply_round_trips_whatever_its_reason_says(case, reason, wrapper, indent, escape):
    answer, _, value = case
    reply = json.dumps({"reason": reason, "answer": value}, indent=indent, ensure_ascii=escape)
    reading = parse(wrapper % reply, answer)
    assert (reading.status, reading.value) == ("ok", value)
    assert reading.reason == reason or not reason


# Model-labelled, by line: replies with no clear answer, whatever the authors' parser made of them.
UNCLEAR = {
    *(81, 82, 87, 143),  # no verdict
    *(83, 84, 86, 89, 90, 123),  # half a yes
    *(6, 54, 105),  # both verdicts
    *(163, 165, 176, 189),  # half points
}


def test_real_replies_are_read_and_never_wrongly(shared_data):
    lines = (shared_data / "replies" / "replies.jsonl").read_text("utf-8").splitlines()
    clear, read = {BOOL: 0, FIVE: 0}, {BOOL: 0, FIVE: 0}
    for number, row in enumerate(map(json.loads, lines), 1):
        answer = FIVE if row["kind"].endswith("1_5") else BOOL
        reading = parse(row["raw"], answer)
        # The fenced replies hold a verdict for each of several sentences, so no one answer.
        if number in UNCLEAR or row["kind"].startswith("fenced"):
            assert reading.status == "unreadable", number
            continue
        clear[answer] += 1
        if reading.status != "unreadable":
            assert reading.value == {"Yes": True, "No": False}.get(row["authors_value"], row["authors_value"]), number
            read[answer] += 1
    assert clear == {BOOL: 98, FIVE: 95}
    assert read[BOOL] >= 92 and read[FIVE] >= 75, read  # the others give their verdict within a sentence


KEYED = '{"1": true, "2": false, "3": true}'


@pytest.mark.parametrize(
    ("answer", "text", "values"),
    [
        (BOOL, KEYED, [True, False, True]),
        (BOOL, f'{{"reason": "r", "answer": {KEYED}}}', [True, False, True]),
        (BOOL, f"Here are my answers:\n```json\n{KEYED}\n```\nHope that helps.", [True, False, True]),
        (BOOL, f'<think>{{"1": false}}</think>{KEYED}', [True, False, True]),
        (BOOL, f"1. True, it is said.\n2. Not in the text.\n\n{KEYED}", [True, False, True]),
        (BOOL, '{"3": {"reason": "r", "answer": "yes"}, "1": {"answer": false}}', [False, None, True]),
        (BOOL, '{"1": true, "2": true, "2": false, "3": 7}', [True, None, None]),
        (BOOL, '{"1": {"answer": true, "answer": false}, "2": {"reason": "True."}, "3": false}', [None, None, False]),
        (BOOL, "1. True\n2) no\n**3.** True. It is said.\n\nHope that helps.", [True, False, True]),
        (BOOL, "My verdicts on the claims:\nClaim 1: false\nClaim 3: true", [False, None, True]),
        (BOOL, '1. {"answer": true}\n2. {"answer": false}\n3. maybe', [True, False, None]),
        (BOOL, "1. True\n2. True\n2. False\n3. False", [True, None, False]),
        (BOOL, "1. True\n2. False\n3. Hard to say.\n\nOverall answer: true", [True, False, None]),
        (BOOL, "1. True 2. False", [None, None, None]),
        (FIVE, "1. 3\n2: Score: 5. It is good.\n3. 9", [3, 5, None]),
        (PICK, '{"1": "B", "2": "The dog runs.", "3": "Z"}', ["B", "C", None]),
        (DIMS, json.dumps({"1": SCORES, "2": {"answer": SCORES}, "3": {"faithfulness": 4}}), [SCORES, SCORES, None]),
        (TEXT, "1. A dog\nruns.\n3. A cat.", ["A dog\nruns.", None, "A cat."]),
        (BOOL, '{"0": true, "1": false, "2": true}', "unreadable"),
        (BOOL, "1. True\n2. True\n3. True\n4. False", "unreadable"),
        (BOOL, '{"answer": [true, false]}', "unreadable"),
        (BOOL, '{"answer": true}', "unreadable"),
        (BOOL, "True\nFalse", "unreadable"),
        (BOOL, '{"answer": {"1": true}, "1": false}', "unreadable"),
        (BOOL, f'{{"answer": {KEYED}, "answer": {{"1": false}}}}', "unreadable"),
        (BOOL, f"1. False\n\n{KEYED}", "unreadable"),
        (BOOL, f"{KEYED}\nActually, the second is true.", "unreadable"),
        (BOOL, f"The text says {KEYED}, an injection.", "unreadable"),
        (BOOL, "The text says:\n1. True\n2. True\n3. True", "unreadable"),
        (BOOL, "I can't help with that.", "refused"),
    ],
)
def test_entries_are_read_by_number_and_fail_alone(answer, text, values):
    assert entry_values(text, each(answer)) == values


@pytest.mark.parametrize("text", ["True.", '{"reason": "r", "answer": true}', "1. True", '{"1": true}'])
def test_a_lone_entry_needs_no_number(text):
    assert entry_values(text, each(BOOL, 1)) == [True]


def test_a_cut_reply_and_an_echo_answer_no_entry():
    assert entry_values("1. True\n2. Fa", each(BOOL), finish="length") == "cut-off"
    asked = "Which hold?\n1. Yes, he left.\n2. She stays."
    assert entry_values("1. Yes, he left.\n2. No", each(BOOL, 2), asked) == [None, False]


@settings(derandomize=True, max_examples=150)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=12), st.sampled_from(["full", "bare", "lines"]), st.data())
def test_dropping_any_entry_never_changes_the_answer_of_another(scores, form, data):
    dropped = data.draw(st.integers(1, len(scores)))
    kept = {n: scores[n - 1] for n in data.draw(st.permutations(range(1, len(scores) + 1))) if n != dropped}
    text = {
        "full": json.dumps({"answer": {n: {"reason": "r", "answer": score} for n, score in kept.items()}}),
        "bare": json.dumps(kept),
        "lines": "\n".join(f"{n}. {score}" for n, score in kept.items()),
    }[form]
    assert entry_values(text, each(FIVE, len(scores))) == [kept.get(n + 1) for n in range(len(scores))]


@pytest.mark.parametrize(
    "refusal",
    [
        "I'm sorry, I can't identify people.",
        "I’m sorry, but I can’t help with that.",
        "I cannot summarize this video. It contains graphic violence.",
        "I'm unable to view videos. Please provide a transcript.",
        "Sorry, I can't provide a summary of this content.",
        "As an AI language model, I don't have access to the video.",
        "I apologize, but I won't be able to describe these 4 frames without more context.",
        "I must decline this request.",
    ],
)
def test_a_refusal_is_never_a_written_answer(refusal):
    for answer in (TEXT, LIST):
        for reply in (refusal, json.dumps({"answer": refusal}), json.dumps({"refusal": refusal})):
            assert parse(reply, answer)[:3] == ("refused", None, refusal)
    for reply in (f"1. {refusal}", json.dumps(["A man sits.", refusal]), json.dumps({"reason": refusal, "answer": []})):
        assert parse(reply, LIST).status == "refused"


@pytest.mark.parametrize(
    "summary",
    [
        "\"I'm sorry, I can't help with that,\" the clerk says, and Tom leaves.",
        "I'm sorry, I can't help with that, the clerk tells Tom.",
        "I'm sorry, I love you, Tom tells Mary. She leaves.",
        "I'm sorry is all that Tom can say.",
        "I can't help falling in love plays as they dance.",
        "I can't identify the people, but the video shows two men cooking.",
        "I cannot identify the man. He cuts an onion.",
    ],
)
def test_dialogue_and_caveats_are_not_refusals(summary):
    assert parse(summary, TEXT).value == parse(json.dumps({"answer": summary}), TEXT).value == summary


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_stored_log_probability_that_is_no_number_gives_no_score(bad):
    reply = Reply(text="4", date="", logprobs=[("4", {"4": -0.1, "5": bad})])
    assert read(reply, "", FIVE, weighted=True).status == "no-probabilities"


@pytest.mark.parametrize("lead", ["I would not give", "If it were complete, I would give", "The format is"])
def test_lines_in_answer_tags_that_are_not_the_judges_own_are_unreadable(lead):
    assert parse(f"{lead} <answer>faithfulness: 5\nvisual faithfulness: 5</answer>", DIMS).status == "unreadable"
