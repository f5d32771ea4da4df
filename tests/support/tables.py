import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest

from support.commands import write_prompt
from support.loopback import Raw


@pytest.fixture
def graded(judge, server):
    """A run in which each candidate is the grade that it gets."""

    def run(grades, out="run", body="{{ candidate }}", **settings):
        def grade(seen):
            last = seen.text.split()[-1]
            return int(last) if last.isdigit() else Raw("I cannot say.")

        server.judge = grade
        rows = [
            {"id": n, "system": system, "candidate": f"{n} {one}"}
            for system, own in grades.items()
            for n, one in enumerate(own)
        ]
        judge(write_prompt("type: scale, min: 1, max: 5", body), rows, out=out, **settings)
        return out

    return run


@pytest.fixture
def pdflatex():
    if not all(map(shutil.which, ["pdflatex", "pdftotext"])) or subprocess.call(["kpsewhich", "booktabs.sty"]):
        pytest.skip("needs pdflatex, booktabs and pdftotext (Debian: texlive-latex-recommended, poppler-utils)")

    def compiled(name):
        done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", name], capture_output=True)
        log = Path(name).with_suffix(".log").read_text(errors="replace")
        assert done.returncode == 0, log[-1500:]
        assert not re.search("Overfull|Missing character|Float too large|incomplete", log), log[-3000:]
        text = subprocess.check_output(["pdftotext", "-layout", Path(name).with_suffix(".pdf"), "-"], text=True)
        return unicodedata.normalize("NFKC", " ".join(text.split()))

    return compiled


def written(cli, *words, out="t.md"):
    result = cli("report", *words, "-o", out)
    assert result.exit_code == 0, result.output
    return Path(out).read_text()
