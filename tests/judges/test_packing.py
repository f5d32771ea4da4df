"""--pack for protocols whose default is one entry in a call."""

import json
import re
import zlib
from pathlib import Path

import pytest

import framejury
from framejury import InputError, Metric
from support.commands import figures
from support.judges import REFERENCE, episode, fact_judge
from support.loopback import Raw
from support.pages import unpacked
from support.tables import written

CANDIDATE = "seen1 heard1 heard2 heard3 heard4 told1 told2."
GPT = "openai/gpt-4o-2024-11-20"


def entries(seen):
    return re.findall(r"^\d+\. (.*)$", seen.tagged("claims") or seen.tagged("facts") or "", re.MULTILINE)


def either_way(one):
    """A judge that answers each entry of a pack as `one` answers that entry alone."""

    def judge(seen):
        if not entries(seen):
            return one(seen)
        tag, answers = "claim" if seen.tagged("claims") else "fact", {}
        for n, entry in enumerate(entries(seen), 1):
            alone = type(seen)(**vars(seen) | {"text": f"{seen.text}\n<{tag}>\n{entry}\n</{tag}>"})
            if not isinstance(answer := one(alone), Raw):
                answers[n] = {"reason": "Because.", "answer": answer}
        return Raw(json.dumps({"answer": answers}))

    return judge


def by_checksum(seen):
    """Three facts for each sentence, and verdicts that depend only on the model, the step and the fact."""
    if sentence := seen.tagged("sentence"):
        return [f"{n}: {' '.join(sentence.split()[n::3])}".strip() for n in range(3)]
    kind = seen.tagged("text") or (seen.tagged("transcript") and "heard") or ""
    yes = zlib.crc32(f"{seen.model}{kind}{seen.tagged('claim') or seen.tagged('fact')}".encode()) % 5 < 2
    return yes if kind else "visual" if yes else "textual"


def sent(server):
    """The characters of the prompts and schemas since the last look."""
    size = sum(len(seen.text) + len(json.dumps(seen.schema)) for seen in server.requests)
    server.requests.clear()
    return size


def verdicts(run):
    return sorted(run.votes[["id", "system", "step", "subject", "model", "value"]].astype(str).values.tolist())


@pytest.fixture(autouse=True)
def _scripted(server):
    server.judge = either_way(fact_judge)


@pytest.mark.parametrize("protocol", ["mfactsum", "prisma", "support"])
def test_packs_give_the_same_votes_and_replay(judge, protocol):
    rows = [episode(f"{CANDIDATE} seen9. seen2. seen2.", f"{REFERENCE} seen1.")]
    plain, packed = judge(protocol, rows, out="plain"), judge(protocol, rows, pack=5, out="packed")
    assert figures(packed) == figures(plain) and verdicts(packed) == verdicts(plain)
    assert "support-each.v1" in packed.signature and "|pack:5|" in packed.signature and "pack" not in plain.signature
    assert framejury.replay("packed").ok
    shown = [unpacked(framejury.report(run, "r.html"), "block-0")["rows"][0]["questions"] for run in (plain, packed)]
    assert [(q["step"], q["subject"]) for q in shown[0]] == [(q["step"], q["subject"]) for q in shown[1]]


def test_a_pack_of_one_is_the_default_run(judge, server):
    rows = [episode(CANDIDATE, REFERENCE)]
    signature, calls = judge("mfactsum", rows, out="run").signature, len(server.requests)
    assert judge("mfactsum", rows, out="run", pack=1).signature == signature and len(server.requests) == calls


def test_systems_share_the_packs_about_the_reference(judge, server):
    judge("mfactsum", {name: [episode(name, REFERENCE)] for name in ("seen1", "told1")}, pack=5)
    sizes = {tag: sorted(len(entries(s)) for s in server.requests if s.tagged(tag)) for tag in ("facts", "claims")}
    # 12 facts against the transcript, 7 of them then classed, and 12 against each candidate.
    assert sizes == {"facts": sorted([5, 5, 2, 5, 2]), "claims": sorted([5, 5, 2] * 2)}


def test_an_unreadable_entry_fails_alone(judge):
    run = judge("support", [{"id": 1, "claims": ["a", "hard", "b", "z"], "references": ["a b"]}], pack=4)
    assert figures(run) == pytest.approx({"support": 2 / 3, "fact-coverage": 3 / 4})


def test_a_long_transcript_takes_a_tenth_of_the_text(judge, server):
    server.judge = either_way(by_checksum)
    reference = " ".join(f"Ines opens door {n} and waves to guest {n + 1}." for n in range(16))
    transcript = "\n".join(f"Omar: Have you looked behind door number {n} yet?" for n in range(800))
    rows = [episode("Ines opens doors.", reference, transcript=transcript)]
    plain, size = judge("mfactsum", rows), sent(server)
    assert figures(judge("mfactsum", rows, pack=25, cache="other")) == figures(plain)
    assert 0 < figures(plain)["mfactsum"] < 1 and sent(server) <= size / 10


def test_real_episodes_take_a_tenth_of_the_text(judge, server, shared_data):
    server.judge, episodes = either_way(by_checksum), shared_data / "summscreen3d"
    given = {"data": episodes / "generated", "references": episodes}
    plain, size = judge("mfactsum", **given), sent(server)
    assert figures(judge("mfactsum", **given, pack=25, cache="other")) == figures(plain)
    assert 0 < figures(plain)["mfactsum"] < 1 and sent(server) <= size / 10


def test_a_dry_run_says_what_packs_would_save(cli):
    rows = [{"id": 1, "claims": [f"claim {n}" for n in range(30)], "references": ["word " * 2000]}]
    plain, packed = (
        framejury.run("support", rows, models=[GPT], dry_run=True, pack=pack).to_dict()["estimate"]
        for pack in (None, 25)
    )
    assert packed.pop("servers") == plain["servers"]
    assert packed.pop("packed") is None and (plain["calls"], packed["calls"]) == (30, 2)
    saved = {part: plain[part] - packed[part] for part in ("calls", "input_tokens", "output_tokens", "cost_usd")}
    assert plain["packed"] == {"pack": 25, **packed, "saved": saved} and saved["cost_usd"] > 0
    Path("rows.jsonl").write_text(json.dumps(rows[0]))
    assert (
        "With --pack 25: 2 calls in place of 30" in cli("run", "support", "rows.jsonl", "-m", GPT, "--dry-run").output
    )


def test_a_steps_own_prompt_must_match_the_packing(judge, server):
    rows = [episode(CANDIDATE, REFERENCE)]
    for name, source in ("one", "support"), ("many", "support-each"):
        text = Path(framejury.__file__).with_name("prompts").joinpath(f"{source}.v1.jinja").read_text()
        Path(f"{name}.v1.jinja").write_text(f"{text}Be strict.")
    assert "many.v1" in judge("support", rows, pack=2, prompts={"support": "many.v1.jinja"}).signature
    assert server.requests[0].text.endswith("Be strict.")
    with pytest.raises(InputError, match=r"prompts show support-each\.v1"):
        judge("support", rows, pack=2, prompts={"support": "one.v1.jinja"})
    with pytest.raises(InputError, match="Add --pack N"):
        judge("support", rows, prompts={"support": "many.v1.jinja"})


def test_the_default_judge_keeps_its_prompt():
    rows = [episode(CANDIDATE, REFERENCE)]
    plain, packed = (framejury.run("support", rows, dry_run=True, pack=pack) for pack in (None, 25))
    assert packed.signature == plain.signature and "support-short.v1" in packed.signature
    assert "--pack is not used" in " ".join(packed.to_dict()["warnings"])


def test_the_methods_and_the_preview_show_the_packs(judge, cli):
    judge("mfactsum", [episode(CANDIDATE, REFERENCE)], pack=5, out="run")
    assert "at most 5 of the entries" in written(cli, "run")
    Path("rows.jsonl").write_text(json.dumps(episode("A cat.", "One sits. Two sit.")))
    assert "1. One sits.\n2. Two sit." in cli("prompts", "render", "classify-each", "rows.jsonl").output
    assert "1. A cat." in cli("prompts", "render", "support-each", "rows.jsonl").output


def own(**declared):
    @framejury.protocol(candidate={"claims": "texts"}, truth={"story": "text"}, metrics=[Metric("told")], **declared)
    async def told(panel, item):
        return {"told": framejury.share(await panel.ask_each("support", evidence=item.story, claim=item.claims))}

    return told


def test_a_users_protocol_packs_in_the_same_way(judge, server):
    rows = [{"id": 1, "claims": list("abcz"), "story": "a b c"}]
    told = own(prompts=["support.v1"], packed_prompts={"support": "support-each.v1"}, pack=3)
    assert figures(judge(told, rows, out="run")) == {"told": 0.75} and len(server.requests) == 2
    assert figures(judge(told, rows, pack=1)) == {"told": 0.75} and len(server.requests) == 2 + 4
    assert framejury.replay("run").ok and framejury.replay("run", protocol=told).ok
    with pytest.raises(InputError, match="'support', which is not a step"):
        own(packed_prompts={"support": "support-each.v1"})
    with pytest.raises(InputError, match=r"classify-each\.v1\.jinja cannot stand in for support"):
        judge(own(prompts=["support.v1"], packed_prompts={"support": "classify-each.v1"}), rows, pack=2)
