"""`quiz` and `vidcapbench`, from their benchmarks' files, with scripted judges and hand calculations."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

import framejury
from framejury import InputError
from support.commands import figures, read_rows, write_rows
from support.loopback import Fail

COLOURS = ["A. red", "B. blue", "C. green", "D. grey"]
QUIZ_ROW = {"id": 1, "candidate": "blue", "questions": ["0?"], "choices": [COLOURS], "answers": ["B"]}


def replays():
    return framejury.replay("run").to_dict()["problems"] == []


def categories():
    return Counter(asked.get("tags", {}).get("category") for asked in read_rows("run/questions.jsonl"))


def word_for(seen, question):
    """The question "2?" is answered by the description's third word."""
    return seen.tagged("description").split()[int(question[:-1])]


def picker(seen):
    letters = {text: letter for letter, text in seen.options.items()}
    word = word_for(seen, seen.tagged("question"))
    return Fail(400) if word == "fail" else letters.get(word, max(seen.options))


def daily_omni(captions, answers):
    def asked(n, key):
        return {"Question": f"{n}?", "Choice": COLOURS, "Answer": key, "Type": "Later" if n else "First"}

    videos = [{"video_id": name, "questions": [asked(*one) for one in enumerate(own)]} for name, own in answers.items()]
    Path("truth.json").write_text(json.dumps(videos))
    return write_rows("ours.jsonl", [{name: text} for name, text in captions.items()])


@pytest.mark.parametrize(("options", "calls"), [({}, 5), ({"shuffle": True}, 5), ({"rotations": True}, 20)])
def test_quiz_is_pooled_over_questions_in_any_order_of_the_choices(judge, server, options, calls):
    server.judge = picker
    ours = daily_omni({"v": "red blue grey nothing", "w": "green"}, {"v": "ABCD", "w": "C"})
    assert judge("quiz", ours, references="truth.json", dry_run=True, **options).to_dict()["estimate"]["calls"] == calls
    run = judge("quiz", ours, references="truth.json", out="run", **options)
    assert figures(run) == pytest.approx({"quiz-accuracy": 3 / 5, "unanswered-rate": 1 / 5})
    assert len(server.requests) == calls
    assert any(seen.options["A"] != "red" for seen in server.requests) == bool(options)
    assert categories() == {"First": 2, "Later": 3}
    assert replays()


@pytest.mark.parametrize("rest", [{"w": ""}, {"w": None}, {}])
def test_an_empty_or_missing_caption_fails_each_of_its_questions(judge, server, rest):
    server.judge = picker
    ours = daily_omni({"v": "red", **rest}, {"v": "A", "w": "ABC"})
    run = judge("quiz", ours, references="truth.json", missing="empty")
    assert figures(run) == {"quiz-accuracy": 1 / 4, "unanswered-rate": 3 / 4}
    assert len(server.requests) == 1


def test_packing_changes_nothing_in_a_quiz_and_says_so(judge, server):
    server.judge = picker
    plain, packed = (judge("quiz", [QUIZ_ROW], pack=pack).to_dict() for pack in (None, 25))
    assert (packed["signature"], packed["results"]) == (plain["signature"], plain["results"])
    assert "--pack is not used, because each choice" in " ".join(packed["warnings"])


def test_a_failed_quiz_question_widens_the_bounds(judge, server):
    server.judge = picker
    run = judge("quiz", daily_omni({"v": "red grey fail fail"}, {"v": "ABCD"}), references="truth.json")
    accuracy = run.summary.set_index("metric").loc["quiz-accuracy"]
    assert accuracy[["value", "bound_low", "bound_high"]].tolist() == [1 / 2, 1 / 4, 3 / 4]


def test_a_panel_that_goes_by_position_scores_by_chance_even_if_one_judge_fails(judge, server):
    server.judge = lambda seen: Fail(400) if seen.model == "c" and seen.options["A"] == "red" else "A"
    run = judge("quiz", [QUIZ_ROW], models=[f"hosted_vllm/{name}" for name in "abc"], rotations=True)
    assert figures(run)["quiz-accuracy"] == pytest.approx(3 / 11)  # of 11 votes, 3 had blue in first place


@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        (COLOURS, "blue"),
        (COLOURS, "B. blue"),
        (["(a) red", "(b) blue"], "(b)"),
        (["red", "blue"], "B"),
        ('["red", "blue"]', "blue"),
        (["A. B", "B. blue"], "B"),
        (["blue", "red", "blue"], "A"),
    ],
)
def test_a_right_answer_is_a_letter_or_a_text(judge, server, choices, answer):
    server.judge = picker
    assert figures(judge("quiz", [QUIZ_ROW | {"choices": [choices], "answers": [answer]}]))["quiz-accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("quiz", {"answers": ["E"]}, "question 1, 'E', is not among its choices"),
        ("quiz", {"answers": [1]}, "question 1, '1', is not among its choices"),
        ("quiz", {"answers": [""]}, "is not among its choices"),
        ("quiz", {"choices": [["B", "C"]]}, "names two choices"),
        ("quiz", {"choices": [["A. red", "B. "]]}, "is blank"),
        ("quiz", {"choices": [["blue"]]}, "needs 2 to 25 choices, and has 1"),
        ("quiz", {"choices": COLOURS}, "'choices' holds 'A. red'"),
        ("quiz", {"choices": [COLOURS] * 2}, "1 questions, and 'choices' has 2"),
        ("quiz", {"answers": ["A", "B"]}, "1 questions, and 'answers' has 2"),
        ("quiz", {"categories": ["x", "y"]}, "1 questions, and 'categories' has 2"),
        ("quiz", {"questions": [], "choices": [], "answers": []}, "needs 'questions'"),
        ("vidcapbench", {"answers": ["A", "B"]}, "1 questions, and 'answers' has 2"),
        ("vidcapbench", {"categories": ["x", "y"]}, "1 questions, and 'categories' has 2"),
        ("vidcapbench", {"answers": [" "]}, "question 1, or its answer, is blank"),
    ],
)
def test_a_bad_row_is_named_before_any_call(judge, server, name, change, words):
    with pytest.raises(InputError, match=f"row 1: .*{re.escape(words)}"):
        judge(name, [QUIZ_ROW | change])
    assert not server.requests


@pytest.mark.parametrize("name", ["quiz", "vidcapbench"])
def test_there_is_no_keyless_judge(name):
    with pytest.raises(InputError, match="no keyless judge"):
        framejury.run(name, [QUIZ_ROW])


def test_the_daily_omni_sample(judge, server, shared_data):
    truth = shared_data / "daily_omni/grouped_data.json"
    ours = write_rows("ours.jsonl", [{video["video_id"]: "Text."} for video in json.loads(truth.read_text())])
    server.judge = lambda seen: "B"  # the right answer to 19 of its 63 questions
    run = judge("quiz", ours, references=truth, out="run")
    assert figures(run) == pytest.approx({"quiz-accuracy": 19 / 63, "unanswered-rate": 0})
    assert categories()["Event Sequence"] == 17


def each(seen, tag, answer):
    """`answer(entry)`, for a prompt about one entry or about many."""
    if (many := seen.tagged(f"{tag}s")) is None:
        return answer(seen.tagged(tag))
    return {n: {"reason": "", "answer": answer(entry)} for n, entry in re.findall(r"(?m)^(\d+)\. (.*)$", many)}


def grader(seen):
    """An answer names its own grade."""
    if seen.tagged("description") is None:
        return each(seen, "given-answer", lambda given: Fail(400) if given == "ungraded" else given)
    return each(seen, "question", lambda asked: Fail(400) if (word := word_for(seen, asked)) == "fail" else word)


def vidcap(captions, sizes):
    def pairs(size):
        return [{"question": f"{n}?", "answer": "Yes.", "primary_category": "xy"[n % 2]} for n in range(size)]

    write_rows("truth.jsonl", [{"video_dir": f"/theirs/{v}.mp4", "QA_pairs": pairs(n)} for v, n in sizes.items()])
    return write_rows(
        "ours.jsonl", [{"video_dir": f"ours/{v}.mp4", "model_generation": t} for v, t in captions.items()]
    )


def vidcap_figures(accuracy, precision, coverage):
    return pytest.approx({"vidcap-accuracy": accuracy, "vidcap-precision": precision, "vidcap-coverage": coverage})


@pytest.mark.parametrize(("pack", "calls"), [(None, 14), (2, 8), (25, 4)])
def test_vidcapbench_is_pooled_over_questions(judge, server, pack, calls):
    server.judge = grader
    ours = vidcap({"v": "right right partial contradicted absent", "w": "absent absent"}, {"v": 5, "w": 2})
    run = judge("vidcapbench", ours, references="truth.jsonl", pack=pack, out="run")
    assert figures(run) == vidcap_figures(2 / 7, 3 / 4, 4 / 7)
    assert len(server.requests) == calls
    assert set(run.scores["id"]) == {"v", "w"}
    assert categories() == {"x": 8, "y": 6}
    assert replays()


@pytest.mark.parametrize("rest", [{"w": ""}, {}])
def test_an_empty_or_missing_caption_scores_worst_on_each_question(judge, server, rest):
    server.judge = grader
    ours = vidcap({"v": "right partial", **rest}, {"v": 2, "w": 3})
    run = judge("vidcapbench", ours, references="truth.jsonl", missing="empty")
    assert figures(run) == vidcap_figures(1 / 5, 2 / 5, 2 / 5)


def test_compare_keeps_a_video_on_which_one_system_has_no_answer(judge, server, cli):
    server.judge = grader
    texts = {"x": ["right", "absent", "contradicted"], "y": ["right", "right", "contradicted"], "z": ["absent"] * 3}
    rows = {name: [QUIZ_ROW | {"id": n, "candidate": one} for n, one in enumerate(own)] for name, own in texts.items()}
    precision = judge("vidcapbench", rows, out="run").summary.query("metric == 'vidcap-precision'")
    assert precision["value"].fillna(-1).tolist() == pytest.approx([1 / 2, 2 / 3, -1])
    assert re.search(r"vidcap-precision +x +y +0.500 +0.667", cli("compare", "run").output)
    assert cli("report", "run", "-o", "table.md").exit_code == cli("report", "run", "-o", "page.html").exit_code == 0
    assert replays()


def test_a_failed_answer_or_grade_widens_the_bounds(judge, server):
    server.judge = grader
    run = judge(
        "vidcapbench", vidcap({"v": "right contradicted absent fail ungraded"}, {"v": 5}), references="truth.jsonl"
    )
    assert figures(run) == vidcap_figures(1 / 3, 1 / 2, 2 / 3)
    assert run.summary[["bound_low", "bound_high"]].values.tolist() == [[1 / 5, 3 / 5], [1 / 4, 3 / 4], [2 / 5, 4 / 5]]


def test_the_vidcapbench_sample(judge, server, shared_data):
    truth = shared_data / "vidcapbench/qa.jsonl"
    videos = read_rows(truth)
    ours = write_rows("ours.jsonl", [{"video_dir": one["video_dir"], "model_generation": "Text."} for one in videos])

    def grade(question):
        return {"What": "right", "How": "partial", "Is": "contradicted"}.get(question.split()[0], "absent")

    server.judge = lambda seen: each(seen, "question", str if seen.tagged("description") else grade)
    count = Counter(grade(pair["question"]) for one in videos for pair in one["QA_pairs"])
    covered = 317 - count["absent"]
    run = judge("vidcapbench", ours, references=truth, pack=25, out="run")
    assert figures(run) == vidcap_figures(count["right"] / 317, 1 - count["contradicted"] / covered, covered / 317)
    assert categories() == {"video content": 406, "video aesthetics": 200, "physical laws": 14, "video motion": 14}


def test_a_list_of_tags_needs_one_for_each_entry(judge):
    async def short(panel, item):
        await panel.with_tags(category=["x"]).ask_each("support", evidence="Text.", claim=["A.", "B."])

    async def single(panel, item):
        await panel.with_tags(category=["x"]).ask("support", evidence="Text.", claim="A.")

    for function, words in ((short, "1 values for 2 entries"), (single, "is for panel.ask_each")):
        with pytest.raises(InputError, match=words):
            judge(function, [QUIZ_ROW])


def test_compare_keeps_a_row_that_adds_nothing_to_one_systems_pooled_figure(judge, server):
    labels = {"x1": "right", "x2": "missing", "y1": "right", "y2": "wrong"}
    server.judge = lambda seen: labels[seen.tagged("description")]
    data = {s: [{"id": n, "candidate": f"{s}{n}", "elements": ["A dog."]} for n in (1, 2)] for s in "xy"}
    judge("checklist", data, out="run")
    results = framejury.compare("run", baseline="x").to_dict()["results"]
    assert [(one["a"], one["b"]) for one in results if one["metric"] == "checklist-precision"] == [(1, 0.5)]


POINTERS = ["Both A and B", "(a) & (b)", "A, B and C are correct", "Only B", "All of the above.", "none above"]
POINTERS += ["The first two options", "Same as A, but later", "Option 2", "A和B", "以上都是"]
PLAIN = ["A", "A bed", "An R&B band", "Plan A and plan B", "He answers a call", "Both", "A lamp above", "a face"]


@pytest.mark.parametrize("option", ["shuffle", "rotations"])
def test_choices_that_refer_to_others_keep_their_order(judge, server, option):
    server.judge = lambda seen: "A"
    lasts = POINTERS + PLAIN
    choices = [["red", "blue", "green", "grey", last] for last in lasts] + [["A, B", "B, A"] * 3]
    row = {
        "questions": [f"{n}?" for n, _ in enumerate(choices)],
        "choices": choices,
        "answers": [own[0] for own in choices],
    }
    judge("quiz", [QUIZ_ROW | row], out="run", **{option: True})
    given = [[list(range(len(own)))] for own in choices]
    kept = [asked["orders"] == order for asked, order in zip(read_rows("run/questions.jsonl"), given, strict=True)]
    assert kept == [True] * len(POINTERS) + [False] * (len(PLAIN) + 1)
    assert replays()
