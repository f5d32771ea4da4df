"""The demo as a user runs it: the installed command, with its real default models."""

import json

import pytest

from support.commands import command
from support.manual import blocks

pytest.importorskip("transformers")


def test_the_faithful_system_is_ahead_and_a_second_run_sends_no_call():
    first = command("demo", "--json")
    assert first.returncode == 0, first.stderr
    document = json.loads(first.stdout)
    value = {(row["metric"], row["system"]): row["value"] for row in document["results"] if not row.get("rater")}
    for metric in ("frame-accuracy", "prog", "support"):
        assert value[metric, "faithful"] > value[metric, "flawed"]
    assert document["calls"]["sent"] > 0

    second = command("demo", "-o", "elsewhere")
    assert second.returncode == 0, second.stderr
    assert "Calls: 0 sent" in second.stdout
    assert blocks("README.md")[0].shown in second.stdout
