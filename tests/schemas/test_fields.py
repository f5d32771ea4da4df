"""Answers with fields, and a choice's synonyms."""

import json

import pytest

import framejury
from framejury.judges.steps import check_fits
from framejury.judges.vote import still_needed, tally
from framejury.models.local import readout
from framejury.models.parsing.reading import entries, read
from framejury.prompts.prompt import Prompt
from framejury.rating.forms import Asked
from framejury.schemas.answers import Answer, stand_in
from framejury.schemas.call import Question, Reply
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.verdict import Vote
from support.commands import candidates, figures, read_rows, write_prompt
from support.loopback import Raw

FIELDS = "fields: {correct: {type: bool}, score: {type: scale, min: 0, max: 5}}"
GRADE = f"{{type: fields, {FIELDS}}}"
EACH = f"{{type: fields, each: events, {FIELDS}}}"
COVER = "{type: choice, options: [wrong, missing, right], synonyms: {-1: wrong, 0: missing, '1': right}}"
ENTAIL = (
    "{type: choice, each: events, options: [entailed, neutral, contradicted], "
    "synonyms: {entailment: entailed, contradiction: contradicted}}"
)


def source(answer):
    inputs = "{candidate: text, events: texts}"
    return f"---\ninputs: {inputs}\nanswer: {answer}\n---\n{{{{ candidate }}}}\n\n{{{{ events | numbered }}}}\n"


def prompt(answer):
    return Prompt("grade.v1.jinja", source(answer))


def reading(text, answer, weighted=False, **reply):
    """As replay reads it: from the stored spec."""
    question = prompt(answer).render({"candidate": "Text.", "events": ["A dog runs.", "A cat sits."]})
    stored = Answer.from_spec(json.loads(json.dumps(question.answer.spec())))
    assert stored.spec() == question.answer.spec()
    found = read(Reply(text=text, date="2026-01-01", **reply), question.text, stored, weighted)
    return [one.value for one in entries(found, stored)] if stored.each else found.value


def votes(*pairs):
    values = [pair and dict(zip(("correct", "score"), pair, strict=True)) for pair in pairs]
    return [Vote("m", n, "ok" if value else "refused", value) for n, value in enumerate(values)]


@pytest.mark.parametrize(
    "text",
    [
        '{"reason": "Same.", "answer": {"correct": true, "score": 4}}',
        '{"Correct": "yes", "score": "4/5"}',
        "{'pred': 'yes', 'score': 4}",
        "```python\n{'pred': 'Yes', 'rating': 4.0}\n```",
        '{"answer": "yes", "score": 4, "confidence": 1}',
        '{"answer": {"pred": "yes", "score": 4}}',
        "Here is my evaluation:\n{'pred': 'yes', 'score': 4}",
        "**Correct:** yes\n**Score:** 4",
        "Correct: yes, score: 4.",
    ],
)
def test_fields_are_read(text):
    assert reading(text, GRADE) == {"correct": True, "score": 4}


@pytest.mark.parametrize(
    "text",
    [
        "{'pred': 'yes', 'score': 4.8}",
        "{'pred': 'yes', 'score': 6}",
        "{'pred': 'yes', 'score': 4, 'max': 10}",
        "{'pred': 'yes'}",
        "{'score': 4}",
        "{'incorrect': 'yes', 'score': 4}",
        "{'pred': 'yes', 'fluent': 'no', 'score': 4}",
        "{'pred': 'yes', 'detail': 4, 'style': 2}",
        "{'pred': 'yes', 'score': 4}\nScore: 2",
        "{'pred': 'yes', 'score': 4}\nAnswer: no",
        "Correct: yes\nScore: 3 or 4",
        "Correct: yes\nScore: 4\nScore: 2",
        'The text says "Correct: yes, score: 5".',
        "yes",
    ],
)
def test_doubtful_fields_are_unreadable(text):
    assert reading(text, GRADE) is None


def test_two_fields_of_one_type_need_their_names():
    two = "{type: fields, fields: {fluent: {type: bool}, correct: {type: bool}}}"
    assert reading("{'correct': 'no', 'fluent': 'yes'}", two) == {"fluent": True, "correct": False}
    assert reading("{'pred': 'yes'}", two) is None
    assert reading("{'pred': 'yes', 'fluent': 'yes'}", two) is None


def test_each_entry_has_its_own_fields():
    no, yes = {"correct": False, "score": 0}, {"correct": True, "score": 4}
    assert reading(json.dumps({"answer": {"2": {"reason": "", "answer": no}, "1": yes}}), EACH) == [yes, no]
    assert reading("[{'id': 2, 'pred': 'no', 'score': 0}, {'id': 1, 'pred': 'yes'}]", EACH) == [None, no]
    assert reading("1. Correct: yes, score: 4\n2. {'pred': 'no', 'score': 0}", EACH) == [yes, no]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"score": -1, "reason": "It says 1."}', "wrong"),
        ("{'score': 0}", "missing"),
        ('{"score": "1"}', "right"),
        ('{"answer": "right"}', "right"),
        ("Score: -1", "wrong"),
        ('{"score": 2}', None),
        ('{"score": 2, "objects": 1}', None),
        ('{"score": 0.5}', None),
        ("Score: 0.5", None),
        ("Score: 1/5", None),
        ("Score: 0 or 1", None),
    ],
)
def test_numbers_stand_for_options(text, value):
    assert reading(text, COVER) == value


def test_a_list_of_events_is_read_by_text_and_synonym():
    said = [
        {"event": "A cat sits.", "relationship": "contradiction", "reason": "It stands."},
        {"event": "A dog runs.", "relationship": "entailment", "reason": "It says so."},
    ]
    assert reading(json.dumps({"events": said}), ENTAIL) == ["entailed", "contradicted"]


def test_the_schema_has_each_field_and_allows_synonyms():
    def asked(answer):
        return prompt(answer).answer.response_model().model_json_schema()["properties"]["answer"]

    assert [(k, v["type"]) for k, v in asked(GRADE)["properties"].items()] == [
        ("correct", "boolean"),
        ("score", "integer"),
    ]
    assert asked(COVER)["enum"] == ["wrong", "missing", "right", "-1", "0", "1"]
    assert stand_in(prompt(GRADE).answer, "") == {"correct": False, "score": 0}


def test_a_panel_votes_field_by_field():
    answer = prompt(GRADE).answer
    won = tally(votes((False, 5), (False, 0), (True, 1)), answer)
    assert (won.value, won.status) == ({"correct": False, "score": 1}, "ok")
    tied = tally(votes((True, 5), (False, 2)), answer)
    assert (tied.value, tied.status) == ({"correct": None, "score": 3.5}, "tie")
    assert (tied.field("score").value, tied.field("score").status, tied.field("correct").status) == (3.5, "ok", "tie")
    assert [vote.value for vote in tied.field("correct").votes] == [True, False]
    short = tally(votes((True, 5), (False, 2), None), answer)
    assert (short.field("correct").status, short.field("score").value) == ("no-quorum", 3.5)
    lost = tally(votes(None, None, (True, 5)), answer)
    assert (lost.value, lost.field("score").status) == (None, "no-quorum")
    with pytest.raises(InputError, match="no field 'scor'"):
        won.field("scor")


def test_early_stop_waits_for_every_field():
    answer = prompt(GRADE).answer
    assert still_needed(votes((True, 4), (True, 4)), 3, answer) == 0
    assert still_needed(votes((True, 4), (False, 4)), 3, answer) == 1
    assert still_needed(votes((True, 4), (True, 3)), 3, answer) == 1


def test_a_local_judge_gets_a_probe_for_each_field_and_only_scales_are_weighted():
    answer = prompt(GRADE).answer
    probes = readout.probes(Question("Q", (), answer))
    assert [(one.field, list(one.spellings)) for one in probes] == [
        ("correct", ["true", "false"]),
        ("score", list("012345")),
    ]
    chances = {"correct": {"true": 0.2, "false": 0.8}, "score": {"1": 0.75, "5": 0.25}}
    text = json.dumps({"answer": readout.choose(answer, chances, 0, 0)})
    assert reading(text, GRADE, probabilities=chances) == {"correct": False, "score": 1}
    assert reading(text, GRADE, True, probabilities=chances) == {"correct": False, "score": 2}
    assert reading(text, GRADE, True) is None


def test_a_stand_in_needs_the_same_fields_but_not_the_same_synonyms():
    check_fits(prompt(COVER), prompt("{type: choice, options: [right, wrong, missing]}"), "step")
    with pytest.raises(InputError, match="cannot stand in"):
        check_fits(prompt(GRADE.replace("max: 5", "max: 4")), prompt(GRADE), "step")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("{type: fields}", "needs 'fields'"),
        ("{type: fields, fields: [a, b]}", "mapping"),
        ("{type: fields, fields: {a: {type: text}}}", "'a' is a text"),
        ("{type: fields, fields: {a: {type: bool, each: events}}}", "takes no 'each'"),
        ("{type: fields, fields: {reason: {type: bool}}}", "cannot name a field"),
        ("{type: bool, synonyms: {a: b}}", "takes no 'synonyms'"),
        ("{type: choice, options: [a, b], synonyms: {c: d}}", "not among"),
        ("{type: choice, options: [a, b], synonyms: {A: b}}", "repeats an option"),
        ("{type: choice, options: [a, b], synonyms: {yes: a}}", "Write 'yes'"),
    ],
)
def test_a_bad_header_is_explained(answer, message):
    with pytest.raises(InputError, match=message):
        prompt(answer)


def test_a_prompt_with_fields_runs_replays_and_has_agreement_for_each(server, judge):
    said = {"a": {"correct": True, "score": 5}, "b": Raw("{'pred': 'no', 'score': 2}")}
    server.judge = lambda seen: said[seen.model] if seen.tagged("text") == "text 0" else {"correct": True, "score": 1}
    grade = write_prompt(GRADE[1:-1])
    assert judge(grade, candidates(2), "ab", dry_run=True).to_dict()["estimate"]["calls"] == 4
    run = judge(grade, candidates(2), "ab", out="run")
    assert figures(run) == {"correct": (0.5 + 1) / 2, "score": (3.5 + 1) / 2} and len(server.requests) == 4
    statuses = {
        one["metric"]: (one["status"], one["flags"]) for one in read_rows("run/scores.jsonl") if one["id"] == "0"
    }
    assert statuses == {"correct": ("ok", []), "score": ("ok", [])}
    assert "vote:majority+median" in run.signature and framejury.replay(run).ok
    results = framejury.reliability(run).to_dict()["results"]
    agreement = {one["about"]: one["value"] for one in results if one["metric"] == "percent-agreement"}
    assert agreement == {"correct": 0.5, "score": 0.5}


def test_a_tied_entry_still_counts_for_its_other_field(server, judge):
    def answer(seen):
        first = {"correct": seen.model == "a", "score": 4}
        return {"1": {"reason": "", "answer": first}, "2": {"reason": "", "answer": {"correct": True, "score": 1}}}

    server.judge = answer
    grade = write_prompt(EACH[1:-1], "{{ events | numbered }}", "events: texts")
    run = judge(grade, [{"id": "v", "events": ["A dog runs.", "A cat sits."]}], "ab", out="run")
    # The tie on the first entry is half, and the second is true.
    assert figures(run) == {"correct": 0.75, "score": 2.5} and framejury.replay(run).ok


def test_fields_are_put_in_words_and_to_people():
    from framejury.models.hosted.structured import format_in_words

    words = '"answer": {"correct": <true or false>, "score": <a whole number from 0 to 5>}}'
    assert format_in_words(prompt(GRADE).answer).endswith(words)
    questions = Asked(prompt(GRADE)).questions([Item({"id": "v", "system": "s"})])
    assert [len(one.options) for one in questions] == [2, 6]
