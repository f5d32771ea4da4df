"""A run's votes and scores as long ratings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from framejury.data.ratings import TRUTHS
from framejury.runs.stored import StoredRun

_COLUMNS = ["id", "system", "group", "metric", "rater", "value"]
PANEL = "panel"


def votes(run: StoredRun, groups: dict[tuple[str, str], str]) -> pd.DataFrame:
    """Votes on closed questions. `metric` is the step, the dimension or the field. A failed vote's value is None."""
    answers = {step: prompt.answer for step, prompt in run.prompts().items()}
    rows: list[dict[str, Any]] = []
    for vote in run.records("votes.jsonl") if run.has("votes.jsonl") else ():
        answer = answers[vote["step"]]
        if answer.closed:
            row = vote | {"group": groups[vote["id"], vote["system"]], "rater": vote["model"]}
            for name in answer.parts or [None]:
                value = vote["value"] and vote["value"][name] if name else vote["value"]
                value = value if value is None or isinstance(value, str) else float(value)
                rows.append(row | {"metric": name or vote["step"], "value": value})
    table = pd.DataFrame(
        rows, columns=[*_COLUMNS, "subject", "sample", "status", "call", "choice", "entry"], dtype=object
    )
    # A user's protocol may ask one step several times under one subject.
    table["turn"] = table.groupby(["id", "system", "metric", "subject", "rater", "sample"]).cumcount()
    return table


def questions(votes: pd.DataFrame) -> pd.DataFrame:
    """The votes with each `question` numbered. One that an id's systems share counts once. Each entry is its own."""
    place = votes.groupby(["id", "system", "metric", "subject", "turn"], sort=False)
    numbered = votes.assign(question=place.ngroup(), asked=place["call"].transform("first"))
    first = numbered.drop_duplicates("question")
    kept = first[first["asked"].isna() | ~first.duplicated(["id", "metric", "subject", "asked", "entry"])]
    return numbered[numbered["question"].isin(kept["question"])]


def rotations(votes: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each step whose options were rotated: its votes by subject and rotation, with the option chosen as value."""
    parts = votes["subject"].str.extract(r"(.*), rotation (\d+)$")
    rotated = votes.assign(subject=parts[0], order=parts[1], letter=votes["value"], value=votes["choice"])
    for step, table in rotated.dropna(subset="order").groupby("metric", sort=False):
        options = table.groupby(["id", "system", "subject"])["order"].transform("nunique")
        is_option = table["letter"].map(lambda letter: ord(letter) - ord("A") if letter else 99) < options
        yield str(step), table.assign(first=((table["letter"] == "A") - 1 / options).where(is_option))


def scores(run: StoredRun, votes: pd.DataFrame) -> pd.DataFrame:
    """Each row's score from the panel, and from each judge where the run shows what it would have given alone."""
    manifest = run.manifest
    kept = {m.name for m in manifest.metrics if not m.auxiliary}
    rows = [
        (
            row.id,
            row.system,
            row.group,
            row.metric,
            row.rater or (PANEL if manifest.rules and manifest.rules.judges else row.metric),
            row.score.value,
        )
        for row in run.scores()
        if row.metric in kept
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    if not manifest.declared.direct:
        return table
    choice = any(prompt.answer.type == "choice" for prompt in run.prompts().values())
    if choice and all(name.startswith(f"{manifest.protocol}-") for name in kept):  # a share for each option
        chosen = table[table["value"] == 1]
        labels = chosen["metric"].str.removeprefix(f"{manifest.protocol}-").str.casefold()
        if labels.isin(TRUTHS).all():  # as a ratings file reads them
            labels = labels.map(TRUTHS)
        tied_or_failed = table[table["value"].isna()].drop_duplicates(["id", "system", "rater"])
        return pd.concat([chosen.assign(value=labels.astype(object)), tied_or_failed]).assign(metric=manifest.protocol)
    rules = manifest.rules
    if rules and len(rules.judges) > 1 and not rules.by_judge and not choice:
        direct = votes[(votes["subject"] == "") & votes["metric"].isin(kept)].astype({"value": float})
        alone = direct.groupby(_COLUMNS[:-1], sort=False)["value"].median().reset_index()
        return pd.concat([table, alone.astype(object)], ignore_index=True)
    return table
