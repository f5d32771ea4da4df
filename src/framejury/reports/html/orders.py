"""Answers that changed with the order of the options. They are compared by the option's text, never by its letter."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from framejury.analysis.questions import ROTATION
from framejury.runs.records import Record

Asked = Mapping[tuple[str, str], Sequence[Record]]  # the questions of each id and system


def flips_within(asked: Asked) -> Iterator[Record]:
    """The questions that one run asked in several orders, with different verdicts."""
    pairs: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for (item_id, system), questions in asked.items():
        for (_, subject), turns in _lettered(questions).items():
            answers = [[f"Order {n}", text] for n, one in enumerate(turns, 1) if (text := _chosen(one)) is not None]
            if ROTATION.search(turns[0]["subject"]) and _differ(answers):
                yield {"id": item_id, "system": system, "subject": subject, "answers": answers}
        for one in questions:
            start, subject = f"{system} first, ", one["subject"]
            if one["status"] == "ok" and subject.startswith(start) and subject.endswith(" second"):
                other = subject.removeprefix(start).removesuffix(" second")
                if winner := {"first": system, "second": other, "tie": "a tie"}.get(str(one["value"])):
                    pairs[item_id, one["step"], *sorted([system, other])].append([subject, winner])
    for (item_id, _, *systems), answers in pairs.items():
        for system in systems if _differ(answers) else ():
            yield {"id": item_id, "system": system, "subject": " against ".join(systems), "answers": answers}


def flips_between(a: Asked, b: Asked, names: Sequence[str]) -> Iterator[Record]:
    """The lettered questions on which two runs chose different options, with the votes of each."""
    for key in filter(b.__contains__, a):
        ours, theirs = _lettered(a[key]), _lettered(b[key])
        for place in filter(theirs.__contains__, ours):
            sides = ours[place], theirs[place]
            chosen = map(_majority, sides)
            answers = [[name, text] for name, text in zip(names, chosen, strict=True) if text is not None]
            if _differ(answers):
                votes = dict(zip("ab", map(_votes, sides), strict=True))
                yield {"id": key[0], "system": key[1], "subject": place[1], "answers": answers, **votes}


def _lettered(questions: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """By step and subject, the orders in which a question was asked."""
    found = defaultdict(list)
    for one in questions:
        if one["status"] != "alone" and any("choice" in vote for vote in one["votes"]):
            found[one["step"], ROTATION.sub("", one["subject"])].append(one)
    return found


def _chosen(question: Record) -> str | None:
    if question["status"] != "ok":
        return "No majority" if question["status"] == "tie" else None
    text: str | None = next(vote.get("choice") for vote in question["votes"] if vote.get("value") == question["value"])
    return text


def _majority(turns: Sequence[Record]) -> str | None:
    """None if failed votes leave it open."""
    texts = [_chosen(one) for one in turns]
    return next(
        (text for text in texts if texts.count(text) > len(texts) / 2), None if None in texts else "No majority"
    )


def _differ(answers: Sequence[Sequence[str]]) -> bool:
    return len({text for _, text in answers}) > 1


def _votes(turns: Sequence[Record]) -> list[Record]:
    votes = (vote for one in turns for vote in one["votes"] if vote["status"] != "skipped")
    return [
        {"model": v["model"], "status": v["status"], "value": v.get("choice"), "reason": v.get("reason")} for v in votes
    ]
