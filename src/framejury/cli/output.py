"""Printing results: a table for people, or one JSON document."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from framejury.schemas.errors import counted

Document = dict[str, Any]

_PLACE = ("run", "about", "against", "among", "rater", "system")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NUMERIC = re.compile(r"[-+$<]?[\d.,/%]*")


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    """Print what is not the command's result."""
    with suppress(OSError):  # the terminal may have closed, and the paid calls in flight must still be kept
        click.echo(printable("\n".join(lines)), err=True)


def finish(result: Any, as_json: bool, render: Callable[[Document], str]) -> None:
    """Print a function's result, or a document, and exit 1 unless it is ok."""
    document = result if isinstance(result, dict) else result.to_dict()
    click.echo(json.dumps(document, indent=2, allow_nan=False) if as_json else printable(render(document)))
    if not document.get("ok", True):
        raise SystemExit(1)


def table(given: Iterable[dict[str, str]]) -> str:
    """Columns that are empty in every row are left out. Numbers are set to the right."""
    rows, columns = list(given), []
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [" ".join(row.get(name, "").split()) for row in rows]
        if any(cells):
            align = str.rjust if all(map(_NUMERIC.fullmatch, cells)) else str.ljust
            columns.append([align(cell, max(map(len, [name, *cells]))) for cell in [name, *cells]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def number(value: float | None) -> str:
    """Three decimals, or a dash."""
    return "-" if value is None else f"{value:z.3f}"


def span(low: float | None, high: float | None, absent: str = "-") -> str:
    """An interval in brackets."""
    return absent if low is None or high is None else f"[{low:z.3f}, {high:z.3f}]"


def p_value(value: float | None) -> str:
    """Three decimals, but never 0.000."""
    return "<0.001" if value is not None and value < 0.001 else number(value)


def with_interval(result: Document, heading: str = "value") -> dict[str, str]:
    """The columns of a figure and its interval."""
    return {heading: number(result["value"]), "95% interval": span(result["ci_low"], result["ci_high"])}


def difference(test: Document) -> dict[str, str]:
    """The columns that every table of paired tests has."""
    return with_interval(test, "B - A") | {"n": str(test["n"])}


def dollars(cost: float | None) -> str:
    """A cost, with more decimals under one dollar."""
    return "unknown" if cost is None else f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def figures(results: Sequence[Document]) -> str:
    """The table of a run's figures, and then that of its categories."""
    from framejury.runs.summary import fully_covered

    if full := fully_covered(results):
        rest = [result for result in results if result["metric"] not in full]
        return "\n".join([figures(rest), *(f"{name} is 1 throughout." for name in full)])
    whole = _figures([result for result in results if result.get("category") is None])
    parts = _figures([result for result in results if result.get("category") is not None])
    return f"{whole}\n\nBy category\n{parts}" if parts else whole


def _figures(results: Sequence[Document]) -> str:
    from framejury.runs.summary import part_of_test_set

    by_judge = any(result["rater"] for result in results)
    return table(
        {
            "protocol": result.get("protocol", ""),
            "data set": result.get("dataset", ""),
            "category": result.get("category") or "",
            "judge": (result["rater"] or "panel") if by_judge else "",
            "metric": result["metric"] + (" (lower is better)" if result["better"] == "lower" else ""),
            "system": result["system"],
            **with_interval(result),
            "seeds": str(result.get("seeds", "")),
            "sd": number(result["sd"]) if "sd" in result else "",
            "scored": f"{result['scored']}/{result['total']}",
            "test set": part_of_test_set(result),
            "undefined": str(result["undefined"] or ""),
            "failed": str(result["failed"] or ""),
            "could be": span(result["bound_low"], result["bound_high"], ""),
            "coverage": "low" if result.get("under_floor") else "",
        }
        for result in results
    )


def estimates(results: Sequence[Document], *labels: str, across: str | None = None) -> str:
    """A table of figures under the given labels, and a line for each reason why others are undefined.

    With `across`, figures that differ only in that label share a line.
    """
    defined = [result for result in results if result["value"] is not None]
    heads = list(dict.fromkeys(result[across] for result in defined)) if across else []
    lines: dict[Any, list[Document]] = {}
    for n, result in enumerate(defined):
        lines.setdefault(tuple(result.get(key) for key in labels if key != across) if across else n, []).append(result)

    def row(own: list[Document]) -> dict[str, str]:
        cells = {label: own[0].get(label) or "" for label in labels if label != across}
        if across:
            own = sorted(own, key=lambda one: heads.index(one[across]))
            cells |= dict.fromkeys(heads, "-")
            cells |= {one[across]: f"{number(one['value'])} {span(one['ci_low'], one['ci_high'], '')}" for one in own}
        else:
            cells |= with_interval(own[0])
        for name in ("n", "no_verdict"):
            counts = [str(one.get(name) or 0) for one in own]
            cells[name.replace("_", " ")] = " / ".join(counts) if len(set(counts)) > 1 else counts[0].lstrip("0")
        return cells

    printed = table(map(row, lines.values()))
    bare = [result for result in results if result["value"] is not None and result["ci_low"] is None]
    reasons = dict.fromkeys(filter(None, (result.get("reason") for result in bare)))
    return "\n".join(filter(None, [printed, *(f"{reason.capitalize()}." for reason in reasons), *_undefined(results)]))


def _undefined(results: Sequence[Document]) -> Iterator[str]:
    """A figure is named alone if the reason holds wherever it stands, and else with the places where it does."""
    for reason in dict.fromkeys(result.get("reason") for result in results if result["value"] is None):
        by_place: dict[str, list[str]] = {}
        for metric in dict.fromkeys(result["metric"] for result in results):
            own = [result for result in results if result["metric"] == metric]
            if lacking := [result for result in own if result["value"] is None and result.get("reason") == reason]:
                keys = [key for key in _PLACE if len({result.get(key) for result in own}) > 1]
                places = (", ".join(dict.fromkeys(filter(None, map(result.get, keys)))) for result in lacking)
                where = f" (for {'; '.join(places)})" if len(lacking) < len(own) else ""
                by_place.setdefault(where, []).append(metric)
        named = "; ".join(", ".join(metrics) + where for where, metrics in by_place.items())
        yield f"Undefined{f', as {reason}' if reason else ''}: {named}."


def sections(blocks: dict[str, str], notes: Sequence[str]) -> str:
    """Each block that has text under its title, and then the notes."""
    return "\n\n".join([*(f"{title}\n{text}" for title, text in blocks.items() if text), "\n".join(notes)]).strip()


def account(document: Document) -> str:
    """A run's calls and cost, in one line."""
    calls = document["calls"]
    tokens = calls.get("cached_tokens")
    reused = f" {tokens:,} input tokens came from the providers' prompt caches." if tokens else ""
    return (
        f"Calls: {calls['sent']:,} sent, {calls['cached']:,} cached, {calls['failed']:,} failed. "
        f"Cost: {dollars(document['cost_usd'])}.{reused}"
    )


def run_summary(document: Document) -> str:
    """What a command prints for a run or a dry run."""
    if document.get("dry_run"):
        return _dry_run(document)
    lines = [figures(document["results"]), "", f"Signature: {document['signature']}"]
    lines += [f"Rows in {name}: {count:,}" for name, count in document.get("files", {}).items()]
    return "\n".join([*lines, account(document)] if any(document["calls"].values()) else lines)


def _dry_run(document: Document) -> str:
    estimate = document["estimate"]
    rows = [
        {
            "model": model["model"],
            "calls to send": f"{model['calls']:,}",
            "input tokens": f"{model['input_tokens']:,}",
            "output tokens": f"{model['output_tokens']:,}",
            "cost": dollars(model["cost_usd"]),
        }
        for model in estimate["models"]
    ]
    cost, cached = dollars(estimate["cost_usd"]), dollars(estimate["cost_usd_with_prompt_caches"])
    cost += f", or {cached} if the providers' prompt caches work in full" if cached != cost else ""
    guessed = (
        ""
        if estimate["calls_exact"]
        else " The number of calls is an estimate too, because later steps depend on replies."
    )
    hosts = "".join(
        f"{one['model']} goes to {one['host']}, with {_key(one['key_variable'])}.\n" for one in estimate["servers"]
    )
    return (
        f"{table(rows)}\n\n{hosts}"
        f"Dry run: {counted(estimate['calls'], 'calls')} to send, {document['calls']['cached']:,} cached. "
        f"Cost: {cost}.\nTokens and cost are an estimate, without re-asks or hidden "
        f"reasoning.{guessed}{_savings(estimate)}"
    )


def _key(variable: str | None) -> str:
    return f"the key in {variable}{'' if os.getenv(variable) else ', which is not set'}" if variable else "no key"


def _savings(estimate: Document) -> str:
    if not (packed := estimate.get("packed")):
        return ""
    tokens = f"{packed['input_tokens']:,} input tokens in place of {estimate['input_tokens']:,}"
    saved = packed["saved"]["cost_usd"]
    cost = f" Cost: {dollars(packed['cost_usd'])}, which saves {dollars(saved)}." if saved and saved > 0 else ""
    return (
        f"\n\nWith --pack {packed['pack']}: {counted(packed['calls'], 'calls')} in place of {estimate['calls']:,}, "
        f"and {tokens}.{cost}\nPacking changes the prompts and the signature, and can change verdicts."
    )
