import asyncio
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import framejury
from framejury import InputError, RunStopped
from support.loopback import Fail, Raw

TRUTH = "A dog runs. It is brown."
TEXTS = ["A dog runs.", "A dog runs. A cat sleeps.", "A cat sleeps."]


def knows_dogs(seen):
    return "cat" not in seen.text


@pytest.fixture
def make(server):
    server.judge = knows_dogs

    def make(protocol="support", **given):
        model = {"name": "hosted_vllm/a", "input_price": 1000, "output_price": 1000}
        usual = {"models": [model], "api_base": server.url}
        return framejury.reward(protocol, **usual | given)

    return make


def ask(reward, texts=TEXTS):
    return reward(texts, references=[TRUTH] * len(texts))


def test_the_values_are_those_of_run(make, judge, server):
    rewards = ask(make("prisma", decomposer="sentences"))
    rows = [{"id": n, "candidate": text, "references": TRUTH} for n, text in enumerate(TEXTS)]
    sent = len(server.requests)
    scores = judge("prisma", rows, decomposer="sentences").scores
    assert rewards == scores[scores.metric == "prisma"].value.to_list()
    assert len(server.requests) == sent


def test_it_is_called_as_trl_and_swift_call_it(make):
    reward = make(columns={"references": "solution"})
    chats = [[{"role": "assistant", "content": text}] for text in TEXTS]
    chats[0] = [
        {"role": "assistant", "content": "A cat?"},
        {"role": "tool", "content": "No cat."},
        {"role": "assistant", "content": [{"type": "text", "text": TEXTS[0]}]},
    ]
    columns = {"solution": [TRUTH] * 3, "claims": [["A cat."]] * 3, "seed": [1, None, 2], "id": [7, 7, 7]}
    trl = {"prompts": ["Describe."] * 3, "completion_ids": [[1]] * 3, "trainer_state": object(), "log_metric": print}
    assert reward(completions=chats, **trl, **columns) == [1, 0.5, 0]
    assert reward(TEXTS, messages=chats, **columns) == [1, 0.5, 0]
    assert reward.__name__ == "support"
    assert (reward.stats.calls, reward.stats.completions, reward.stats.failures) == (2, 6, 0)
    assert reward.stats.cost_usd == pytest.approx(2 * 0.11)
    assert [path.name for path in Path().iterdir()] == ["test-cache"]


def test_it_is_called_as_verl_calls_it(make):
    score = make(columns={"references": "solution"}).compute_score
    assert score(data_source="x", solution_str=TEXTS[1], ground_truth=TRUTH, extra_info={"index": 1}) == 0.5
    assert score("x", TEXTS[0], {"solution": np.array([TRUTH], object)}) == 1
    many = {"data_sources": np.array(["x"] * 3), "ground_truths": [TRUTH] * 3, "extra_infos": [None] * 3}
    assert score(solution_strs=TEXTS, **many) == [1, 0.5, 0]


def test_a_mapped_column_may_have_the_name_of_a_candidate(make):
    assert make(columns={"references": "claims"})(TEXTS, claims=[TRUTH] * 3) == [1, 0.5, 0]


def test_an_empty_completion_gets_the_worst_reward_for_nothing(make, server):
    empty = ["", " \n", "<think>A dog runs.", [], [{"role": "assistant", "content": None}]]
    assert ask(make(on_failure=0.5), empty) == [0] * 5
    assert ask(make("ugc"), empty) == [0.2] * 5
    assert make("salmonn2")(empty, events=[["A dog runs."]] * 5) == [0] * 5
    assert not server.requests


@pytest.mark.parametrize(("high", "expected"), [(10, [7, 4, 0]), (None, [1 / 4, 1 / 7, 0])])
def test_higher_is_always_better(high, expected):
    @framejury.protocol(candidate={"story": "text"}, metrics=[framejury.Metric("words", better="lower", high=high)])
    async def brevity(panel, item):
        return {"words": len(item.story.split())}

    assert framejury.reward(brevity)([*TEXTS[:2], ""]) == expected


def test_a_prompt_file_is_a_reward(make):
    header = "---\ninputs: {candidate: text}\nanswer: {type: bool}\n---\n"
    Path("dogs.v1.jinja").write_text(header + "Only dogs? {{ candidate }}")
    assert make("dogs.v1.jinja")(TEXTS) == [1, 0, 0]


@pytest.mark.parametrize("metric", ["bleu-4", "cider-d", "rouge-l", "sacrebleu"])
def test_a_metric_has_the_values_of_score_in_any_batch(metric):
    references = {"a": ["A dog runs on the sand."], "b": ["A cat sleeps on a mat."], "c": ["Two girls dance."]}
    said = {"a": "A dog runs on the mat.", "b": "A cat sleeps on the sand.", "c": "Girls dance."}
    rows = [{"id": one, "candidate": said[one], "references": references[one]} for one in said]
    expected = framejury.score(rows, metric).scores.value.to_list()
    reward = framejury.reward(metric, references=references if metric == "cider-d" else None)
    assert [reward([said[one]], references=[references[one]])[0] for one in said] == pytest.approx(expected)
    by_id = pickle.loads(pickle.dumps(framejury.reward(metric, references=references)))
    assert by_id(list(said.values()), id=list(said)) == pytest.approx(expected)


def test_a_failure_is_none_or_what_was_asked_for(make, server):
    server.judge = lambda seen: knows_dogs(seen) or Raw("Hm.")
    reward, texts = make(), TEXTS[::2]
    assert ask(reward, texts) == [1, None]
    assert reward.stats.failures == 1
    assert ask(make(on_failure=-1), texts) == [1, -1]
    assert make(on_failure=0).compute_score("x", TEXTS[2], TRUTH) == 0
    with pytest.raises(RunStopped, match=r"unreadable.*on_failure="):
        reward.compute_score("x", TEXTS[2], TRUTH)
    with pytest.raises(RunStopped, match="in a row"):
        ask(make(on_failure=0), [TEXTS[2]] * 32)


@pytest.mark.parametrize(("protocol", "given"), [("support", {}), ("prisma", {"decomposer": "sentences"})])
def test_a_claim_with_no_verdict_is_not_left_out_of_the_reward(make, server, protocol, given):
    server.judge = lambda seen: knows_dogs(seen) or TEXTS[1] in seen.text or Raw("Hm.")
    reward = make(protocol, **given)
    assert ask(reward, TEXTS[:2]) == [1, None]
    with pytest.raises(RunStopped, match="no verdict"):
        reward.compute_score("x", TEXTS[1], TRUTH)


@pytest.mark.parametrize("columns", [{"references": [TRUTH, lacking]} for lacking in (None, [], "")] + [{"x": [1, 2]}])
def test_a_metric_gives_no_reward_without_references(columns):
    with pytest.raises(InputError, match=rf"(?s)references.*columns are: {next(iter(columns))}\."):
        framejury.reward("rouge-l")(TEXTS[:2], **columns)


def test_a_metric_that_reads_no_references_needs_none():
    assert framejury.reward("repetition-4")(["A dog runs on the sand.", ""]) == [1, 0]


def test_a_stray_completion_in_another_script_does_not_stop_the_training():
    assert ask(framejury.reward("rouge-l"), [TRUTH, "狗在跑步", TRUTH]) == [1, 0, 1]
    with pytest.raises(InputError, match="Most candidates are in another script"):
        ask(framejury.reward("rouge-l"), ["狗在跑步"] * 3)


@pytest.mark.parametrize("status", [500, 503, 401])
def test_a_judge_that_goes_down_stops_the_training_until_it_is_back(make, server, no_waits, status):
    reward = make(on_failure=0)
    assert ask(reward, TEXTS[:1]) == [1]
    server.judge = lambda seen: Fail(status)
    with pytest.raises(RunStopped):
        ask(reward)
    server.judge = knows_dogs
    assert ask(reward) == [1, 0.5, 0]


@pytest.mark.parametrize("copied", [False, True])
def test_one_budget_holds_over_steps_and_copies(make, server, copied):
    reward = make(max_cost=2, max_tokens=10, on_failure=0)

    def train():
        for step in range(30):
            assert ask(pickle.loads(pickle.dumps(reward)) if copied else reward, [f"Dog {step} runs."]) == [1]

    with pytest.raises(RunStopped, match="is reached"):
        train()
    assert 1 < len(server.requests) <= 2 / 0.11


def test_a_batch_is_concurrent_and_so_are_threads(make, server):
    async def waits_for_all(seen):
        while len(server.requests) % 20:
            await asyncio.sleep(0.01)
        return True

    server.judge, reward = waits_for_all, make(timeout=20)
    assert ask(reward, [f"Dog {n} runs." for n in range(20)]) == [1] * 20
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda n: reward.compute_score("x", f"Dog {n} sits.", TRUTH), range(20))) == [1] * 20
    assert len(server.requests) == 40


@pytest.mark.parametrize("route", ["openai", "hosted_vllm"])
def test_it_works_in_a_running_loop_and_after_a_run(make, judge, no_waits, route):
    async def step():
        return ask(reward, TEXTS[:1])

    reward = make(models=f"{route}/a")
    assert asyncio.run(step()) == [1]
    judge("support", [{"id": 1, "candidate": "It barks.", "references": TRUTH}])
    assert ask(reward) == [1, 0.5, 0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forks_share_the_cache_and_pay_once(make, server):
    reward, context = make(), multiprocessing.get_context("fork")
    ask(reward, TEXTS[:1])
    results = context.Queue()
    workers = [context.Process(target=lambda: results.put(ask(reward)), daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    assert [results.get(timeout=60) for _ in workers] == [[1, 0.5, 0]] * 2
    assert ask(reward, ["It barks."]) == [1]
    assert len(server.requests) == 3


def test_a_pickled_one_needs_no_torch_and_prints_nothing(make):
    code = (
        "import pickle, sys; score = pickle.load(sys.stdin.buffer); "
        f"print(score('x', {TEXTS[1]!r}, {TRUTH!r}), 'torch' in sys.modules, end='')"
    )
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(make().compute_score), capture_output=True)
    assert (done.stdout, done.stderr) == (b"0.5 False", b"")


def test_ctrl_c_keeps_the_reply_that_is_paid_for(make, server):
    server.judge, server.delay = lambda seen: os.kill(os.getpid(), signal.SIGINT) or True, 0.5
    reward = make()
    with pytest.raises(KeyboardInterrupt):
        ask(reward, TEXTS[:1])
    assert reward.stats.calls == 1
    assert ask(reward, TEXTS[:1]) == [1]
    assert len(server.requests) == 1


def test_nothing_is_kept_of_a_batch(make, server):
    server.judge = lambda seen: knows_dogs(seen) or Raw("Hm.")
    reward = make()
    ask(reward)
    ((_, session),) = reward._scoring._sessions.items()
    assert not session._client.failed
    assert not session._client._claims._held


@pytest.mark.parametrize(
    ("given", "columns", "message"),
    [
        ({}, {"answer": ["x"]}, r"(?s)needs 'references'.*columns=\{\"FIELD\".*columns are: answer\."),
        ({"columns": {"references": "solution"}}, {"answer": ["x"]}, r"(?s)solution.*columns are: answer\."),
        ({}, {"references": ["x", "y"]}, "an entry for each completion"),
        ({}, {"references": "x"}, "an entry for each completion"),
        ({}, {"references": [""]}, "empty here"),
        ({}, {"references": ["x"], "reference": ["y"]}, r"(?s)references=references.* is columns=\{"),
        ({"metric": "suport"}, {}, "Did you mean 'support'"),
        ({"metric": "support-probability"}, {"references": ["x"]}, "give no 'support-probability'"),
        ({"dry_run": True}, {}, "for a whole run"),
        ({"on_failure": "zero"}, {}, "Give a number"),
        ({"protocol": "pairwise"}, {}, "no score of its own"),
        ({"protocol": "progression"}, {}, "does not judge one text"),
    ],
)
def test_bad_input_is_named(make, given, columns, message):
    with pytest.raises(InputError, match=message):
        make(**given)(["A dog runs."], **columns)


def test_bad_completions_and_metrics_are_named(make):
    for completions in ([[1, 2]], [None], [[{"role": "user", "content": "Hi."}]], "A dog runs."):
        with pytest.raises(InputError, match="completions"):
            ask(make(), completions)
    with pytest.raises(InputError, match="Give references="):
        framejury.reward("cider")
    with pytest.raises(InputError, match="worst="):
        framejury.reward("videoscore")
    with pytest.raises(InputError, match="int8"):
        framejury.reward("bertscore", precision="int8")


def test_a_scorer_takes_a_protocol_with_the_values_of_run(judge, server):
    server.judge = knows_dogs
    rows = [{"id": n, "candidate": text, "references": TRUTH} for n, text in enumerate([*TEXTS, ""])]
    given = {"models": "hosted_vllm/a", "api_base": server.url, "decomposer": "sentences"}
    scorer = framejury.Scorer(["prisma", "rouge-l"], dict.fromkeys(range(4), TRUTH), stem=True, **given)
    scorer = pickle.loads(pickle.dumps(scorer))
    table, corpus = scorer(range(4), [*TEXTS, ""]), scorer.corpus(range(4), [*TEXTS, ""])
    run = judge("prisma", rows, decomposer="sentences")
    for name in ("prisma", "fact-precision", "fact-recall"):
        assert table[name].to_list() == run.scores[run.scores.metric == name].value.to_list()
        assert corpus[name] == pytest.approx(run.summary.set_index("metric").value[name])
    assert table["rouge-l"][0] == pytest.approx(2 * 3 / (3 + 6))


def test_a_scorer_takes_columns_for_a_protocol(server):
    server.judge = lambda seen: "sand" in seen.text
    header = "---\ninputs: {candidate: text, place: text}\nanswer: {type: bool}\n---\n"
    Path("fits.v1.jinja").write_text(header + "Does {{ candidate }} fit {{ place }}?")
    places = {"a": {"place": "sand"}, "b": {"place": "ice"}}
    scorer = framejury.Scorer("fits.v1.jinja", places, models="hosted_vllm/a", api_base=server.url)
    assert scorer(["b", "a", "b"], TEXTS)["fits"].to_list() == [0, 1, 0]
