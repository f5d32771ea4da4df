"""A folder resumes with its replies as they were read then, since a newer parser may give other figures."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from framejury.engine.plan import Plan, to_resume
from framejury.models.parsing.reading import PARSER_VERSION, read_stored
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.call import Call, earlier_key, judge_name
from framejury.schemas.verdict import Reading
from framejury.verify.record import same

_ASKED_AGAIN = Reading("unreadable", reason="an earlier parser could not read the reply")


def keep_own_readings(plan: Plan, out: str | Path | None) -> None:
    """For a plan that resumes the run in `out`."""
    earlier = to_resume(out, plan.settings)
    if out and earlier and earlier.identity == plan.manifest.identity:
        try:
            keep_readings(plan, StoredRun(out))
        except Damaged:  # mending it with today's parser could change its figures
            raise Damaged(
                f"{out} has changed since the run, and cannot be mended. 'framejury replay' shows what differs. "
                "Choose another -o, or pass --overwrite."
            ) from None


def keep_readings(plan: Plan, stored: StoredRun) -> None:
    """Give `plan` the readings that `stored` recorded, where today's parser differs."""
    parser, had_none = stored.manifest.versions.get("parser", "1"), not plan.readings
    if parser == PARSER_VERSION or not (stored.has("calls.jsonl") and stored.has("votes.jsonl")):
        return
    recorded = _recorded(stored, plan.settings.retry_failed)
    for line in reversed(list(stored.lines("calls.jsonl"))):  # an attempt comes after the one that it follows
        with suppress(ValueError):  # a damaged call is not used at all
            call, asked = Call.load(line), json.loads(line)["request"]
            then, judge = recorded.get(call.key), judge_name(asked["model"], asked["label"])
            if not then or judge not in plan.judge_models:
                continue
            if before := earlier_key(asked):
                recorded[before] = _ASKED_AGAIN
            now = read_stored(call.reply, asked, plan.rules.scoring == "weighted")
            if now.status == "ok" if then is _ASKED_AGAIN else not same(list(then[:2]), list(now[:2])):
                plan.readings[call.key, call.reply.text] = then
    if plan.readings and had_none:
        plan.manifest.versions["parser"] = parser
        plan.warnings.append(
            f"This version reads {len(plan.readings):,} of the run's replies differently. The recorded readings "
            "are used, so that the figures stay the same. For the new readings, make a new run."
        )
        logging.getLogger("framejury").warning(plan.warnings[-1])


def _recorded(stored: StoredRun, retry_failed: bool) -> dict[str, Reading]:
    """By call. With --retry-failed, a failed vote is read afresh, which is free, before another reply is bought."""
    readings = {}
    for line in stored.lines("votes.jsonl"):
        with suppress(ValueError):  # a killed run may end in half a line
            vote = json.loads(line)
            if vote["call"] and "entry" not in vote and (vote["status"] == "ok" or not retry_failed):
                readings[vote["call"]] = Reading(vote["status"], vote["value"], vote["reason"], vote.get("probability"))
    return readings
