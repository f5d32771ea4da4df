"""Every code block of the manual, run in the order of its page, in a scratch copy of examples/.

| Opening line            | What happens                                                                         |
| ```sh                   | Each command is run, and must exit 0. There are no pipes or variables, only `&&`.    |
| ```python, ```latex     | It is run; it is compiled inside a paper.                                            |
| ```text                 | It must be what the block before it printed. `...` stands for any text.              |
| ```LANGUAGE title=PATH  | It must be part of that file. If there is none it is saved, for a command to load.   |
| ```diff title=PATH      | It is applied.                                                                       |

Any other block fails. Hosted models are a server on loopback, and local ones are real. NOT_RUN and STAND_INS list all
that is not run as written.
"""

import argparse
import ast
import doctest
import inspect
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import types
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock
from urllib.parse import unquote
from urllib.request import Request, urlopen

import click
import pytest
from click.testing import CliRunner

import framejury
from framejury.cli import cli
from support.batch_servers import BatchServer
from support.commands import COMMAND
from support.manual import PAGES, ROOT, blocks, cli_page, commands, run_script, share_cache, tokens
from support.manual_stand_ins import answer, tiny_captioner
from support.text_encoder import encoder  # noqa: F401
from support.video_encoders import clip  # noqa: F401

FIRST = "docs/first-evaluation.md"  # the other pages start from the folder that it leaves
AT_THE_ROOT = ("README.md", "CONTRIBUTING.md", FIRST, "docs/architecture.md", "docs/benchmarks.md")
OWN_SERVER = "http://localhost:8000"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def make_knows_the_target(words):
    subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)


def the_extras_exist(words):
    target = re.fullmatch(r"\.(?:\[(.+)\])?", words[-1])
    assert target, "framejury is not on PyPI: install the clone, as in pip install '.[local]'"
    assert set(re.findall(r"[^,]+", target[1] or "")) <= set(EXTRAS)


def the_makefile_makes_it(words):
    assert f"-m venv {Path(words[1]).parts[0]}\n" in (ROOT / "Makefile").read_text()


def the_script_starts(words):
    """Up to its parsing of the arguments; or, if it parses none, its imports."""
    script, parse = ROOT / words[1], argparse.ArgumentParser.parse_args
    if ".parse_args(" in (source := script.read_text()):

        def parse_and_stop(parser):
            parse(parser)
            raise SystemExit("parsed")

        with mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop):
            assert run_script([script, *words[2:]])[0] == "parsed"
    else:
        imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        with mock.patch.object(sys, "path", [str(script.parent), *sys.path]):
            exec(compile(ast.Module(imports, []), script, "exec"), {})


def another_test_runs_it(words):
    assert json.dumps(words[1:])[1:-1] in (ROOT / "tests/manual/test_examples.py").read_text()


# The start of a command: (why it is not run here, the nearest real check).
NOT_RUN = {
    "make ": ("It is this suite, or installs. test_demo.py compares the demo's output.", make_knows_the_target),
    "pip install ": ("It needs the network, and would change this environment.", the_extras_exist),
    "source .venv/": ("The tests run in that environment already.", the_makefile_makes_it),
    "python benchmarks/": ("They take minutes to hours, and most need outside data.", the_script_starts),
    r"python (swap_judge|audit_prompt|publish_run)\.py": ("test_examples.py runs them.", another_test_runs_it),
}
# Part of a command: (why it is changed, the words added). {NAME} is a fixture: a tiny random model of the same kind.
# One more: dask-jobqueue's SLURMCluster is a cluster on this machine, in `slurm` below.
STAND_INS = {
    "--metric bertscore": ("roberta-large takes a minute and 5 GB to export.", "--encoder {encoder} --layer 2"),
    "--metric factvc": ("CLIP is 0.6 GB, and takes as long.", "--encoder {clip}"),
    "-m local/google/flan-t5-base": ("Two rows show that the command works.", "--limit 2"),
    "-m local/MoritzLaurer/": ("The same.", "--limit 2"),
    "python train.py": ("Tuning SmolVLM takes minutes.", "--model {captioner} --steps 1 --batch 1"),
    "-m local/tuned": ("That tiny model again; two frames show that it loads.", "--limit 1 --frames 2"),
}


class Reader:
    """Follows a page. With `package`, the command is that copy of the source, in a process of its own."""

    def __init__(self, request, server, package=None):
        self.request, self.server, self.package = request, server, package
        self.unloaded, self.names = set(), {"__name__": "__main__"}

    def follow(self, page):
        for block in blocks(page):
            try:
                printed = self.block(block._replace(text=block.text.replace(OWN_SERVER, self.server.origin)))
                if block.shown and printed is not None:
                    assert matches(block.shown, printed), f"It printed:\n{printed}"
            except Exception as error:
                error.add_note(f"In the block at {block.place}")
                raise
        assert not self.unloaded, f"No command of {page} loads these files."

    def block(self, block):
        """What it printed, or None if that is not known."""
        for host in re.findall(r"\w+://([^/:\s]+)", block.text):
            assert host == "127.0.0.1", f"A block that is run may name no server but {OWN_SERVER}."
        if block.title:
            return self.file(Path(block.title), block)
        known = {"sh": self.shell, "python": self.python, "latex": self.latex}
        assert block.language in known, f"Mark this block as one of:\n{__doc__}"
        return known[block.language](block.text)

    def file(self, path, block):
        if block.language == "diff":
            for hunk in block.text.split("@@\n"):
                old, new = ("".join(re.findall(rf"^[ {sign}](.*\n)", hunk, re.MULTILINE)) for sign in "-+")
                assert path.read_text().count(old) == 1, f"{path} has changed."
                path.write_text(path.read_text().replace(old, new))
        elif path.exists():
            assert matches(f"...{block.text}...", path.read_text()), f"{path} holds:\n{path.read_text()[:2000]}"
        else:
            path.write_text(block.text)
            self.unloaded |= set() if self.package else {block.title}
        return ""

    def python(self, text):
        if "dask_jobqueue" in text:
            self.request.getfixturevalue("slurm")
        Path("snippet.py").write_text(text)  # a protocol's version is a hash of its source
        with redirect_stdout(printed := io.StringIO()):
            exec(compile(text, Path("snippet.py").resolve(), "exec"), self.names)
        return printed.getvalue()

    def latex(self, text):
        paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{text}\end{{document}}"
        Path("paper/main.tex").write_text(paper)
        return self.pdflatex(["pdflatex", "main.tex"], cwd="paper")

    def pdflatex(self, words, cwd="."):
        if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "booktabs.sty"], check=False).returncode:
            return None  # test_paper.py skips for the same cause, and says what to install
        return process([words[0], "-halt-on-error", *words[1:]], cwd=cwd)

    def shell(self, text):
        printed = []
        for line in text.replace("\\\n", " ").replace(" && ", "\n").splitlines():
            words, settings = shlex.split(line.removeprefix("time "), comments=True), {}
            while words and re.match(r"[A-Z_]+=", words[0]):
                settings.update([words.pop(0).split("=", 1)])
            if words:
                with mock.patch.dict(os.environ, settings):
                    printed.append(self.command(words))
        return None if None in printed else "".join(printed)

    def command(self, words):
        line = " ".join(words)
        self.unloaded -= {word.partition(":")[0] for word in words}
        for start, (_, check) in NOT_RUN.items():
            if re.match(start, line):
                return check(words)
        for model in re.findall(r" (?:-m|--model) (\S+/\S+)", line):
            own = model.startswith("hosted_vllm/") and "--api-base" in words
            assert own or re.match("(local|openai|anthropic|gemini)/", model), f"`providers` has no server for {model}."
        for part, (_, added) in STAND_INS.items():
            if part in line:
                words += [
                    str(self.request.getfixturevalue(word[1:-1])) if "{" in word else word for word in added.split()
                ]
        match words:
            case ["cd", folder]:
                os.chdir(folder)
                return ""
            case ["pdflatex", *_]:
                return self.pdflatex(words)
            case ["python", "-m", "zipfile", *_]:
                return process([sys.executable, *words[1:]])
            case ["python", script, *rest] if script.endswith(".py"):
                status, printed = run_script([script, *rest])
                assert status == 0, f"{line}\n{printed}"
                return printed
            case ["framejury", "rate", *rest] if "--export" not in rest:
                return rate_every_page(words)
            case ["framejury", *rest] if self.package:
                return process([sys.executable, "-m", "framejury", *rest], env=os.environ | self.package)
            case ["framejury", *rest]:
                result = CliRunner().invoke(cli, rest, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"
                assert "--batch" not in rest or self.server.jobs
                return result.stdout
        raise AssertionError(f"Teach Reader.command to run this, or give the reason in NOT_RUN: {line}")


def matches(shown, printed):
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def process(words, **options):
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout[-2000:]}{done.stderr}"
    return done.stdout


def rate_every_page(words):
    with subprocess.Popen([COMMAND, *words[1:]], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:")
            while (page := json.load(urlopen(f"{link}api/page?rater=test")))["page"] is not None:
                answers = {n: (n + page["page"]) % len(one["options"]) for n, one in enumerate(page["questions"])}
                body = json.dumps({"rater": "test", "page": page["page"], "answers": answers}).encode()
                urlopen(Request(f"{link}api/answers", body, {"Content-Type": "application/json"})).close()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    return link


def providers(monkeypatch):
    server = BatchServer()
    server.judge = answer
    for name, base in {"OPENAI": server.url, "ANTHROPIC": server.origin, "GEMINI": server.origin}.items():
        monkeypatch.setenv(f"{name}_API_BASE", base)
        monkeypatch.setenv(f"{name}_API_KEY", "key-for-loopback-only")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("LAB_KEY", "key-for-loopback-only")
    return server


@pytest.fixture
def server(monkeypatch):
    yield (server := providers(monkeypatch))
    server.close()


@pytest.fixture
def captioner(tmp_path):
    pytest.importorskip("trl")
    return tiny_captioner(tmp_path / "captioner")


@pytest.fixture
def slurm(monkeypatch):
    distributed = pytest.importorskip("distributed")

    class Here(distributed.LocalCluster):
        def __init__(self, **_resources):
            here = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            super().__init__(threads_per_worker=1, n_workers=0, scheduler_kwargs={"dashboard": False}, **here)

        def scale(self, n=0, jobs=0):
            # Closing calls scale(0) too. A worker that outlives that can hang the loop's shutdown.
            return super().scale(min(n or jobs, 1))

    monkeypatch.setitem(sys.modules, "dask_jobqueue", types.SimpleNamespace(SLURMCluster=Here))


def copy_examples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("runs", "paper", "tuned"))


@pytest.fixture(scope="module")
def first_evaluation(request, tmp_path_factory):
    copy_examples(folder := tmp_path_factory.mktemp("first"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        share_cache(monkeypatch, tmp_path_factory)
        server = providers(monkeypatch)
        request.addfinalizer(server.close)
        Reader(request, server).follow(FIRST)
    return folder / "examples"


def test_the_first_evaluation_ends_as_it_says(first_evaluation):
    def winner(run, metric):
        results = json.loads((first_evaluation / run / "summary.json").read_text())["results"]
        return max((row for row in results if row["metric"] == metric), key=lambda row: row["value"])["system"]

    assert (winner("runs/overlap", "bleu-4"), winner("runs/first", "support")) == ("baseline", "ours")
    assert r"\textbf{57.4}" in (first_evaluation / "paper/results.tex").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if page != FIRST and blocks(page)])
def test_a_pages_blocks_run(page, request, server, monkeypatch, tmp_path, tmp_path_factory):
    package = None
    if page != "docs/cost.md":  # its batch and its cluster must have calls to send
        share_cache(monkeypatch, tmp_path_factory)
    if page in AT_THE_ROOT:
        copy_examples(tmp_path)
    else:
        monkeypatch.chdir(shutil.copytree(request.getfixturevalue("first_evaluation"), tmp_path / "examples"))
    if page == "docs/architecture.md":  # it edits the source
        shutil.copytree(ROOT / "src/framejury", tmp_path / "src/framejury")
        package = {"PYTHONPATH": str(tmp_path / "src")}
    Reader(request, server, package).follow(page)


@pytest.mark.parametrize(
    "text",
    [
        "```\nsomething\n```",
        "```yaml\na: 1\n```",
        "    an indented block",
        "```text\nan output of nothing\n```",
        "```sh\nls\n```",
        "```sh\nframejury run support rows.jsonl -m unknown/model -o run\n```",
        "```sh\nframejury replay nowhere\n```",
        "```sh\nframejury --version\n```\n```text\nframejury, version 0\n```",
        "```sh\npip install '.[nothing]'\n```",
        "```sh\npython benchmarks/report.py --nothing\n```",
        "```toml title=unused.toml\nprotocol = 'support'\n```",
    ],
)
def test_a_block_that_is_wrong_or_of_no_known_kind_fails(text, request, server, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        Reader(request, server).follow(page)


def test_each_exception_is_still_needed():
    lines = "".join(block.text for page in PAGES for block in blocks(page))
    assert [part for part in [*NOT_RUN, *STAND_INS] if not re.search(part, lines)] == []


def test_the_command_line_page_is_current():
    assert (ROOT / "docs/cli.md").read_text("utf-8") == cli_page(), "It is stale. Run: python tests/support/manual.py"


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def anchors(page):
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (unquote(token.attrs.get("href") or token.attrs["src"]) for token in inline(page, "link_open", "image"))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [(((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor) for path, _, anchor in parts]


def test_every_link_resolves_and_the_readme_lists_every_page():
    broken = [
        f"{page}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []
    assert {ROOT / page for page in PAGES[1:]} - {path for path, _ in links("README.md")} == set()


def test_every_command_flag_and_name_in_the_prose_exists():
    known = dict(commands())
    flags = {name: {"--help", *(flag for one in known[name].params for flag in one.opts)} for name in known}
    scripts = "".join(path.read_text() for folder in ("benchmarks", "examples") for path in ROOT.glob(f"{folder}/*.py"))
    anywhere = set().union(*flags.values(), re.findall(r'"(--[a-z\d-]+)"', scripts))
    unknown = []
    for page in PAGES:
        comments = [comment for block in blocks(page) for comment in re.findall(r" # .*", block.text)]
        for code in [*(token.content for token in inline(page, "code_inline", "text")), *comments]:
            allowed = anywhere
            if called := re.match(r"framejury( [a-z]+){1,2}(?= -| [A-Z\[]|$)", code):
                name = max((name for name in known if f"{called[0]} ".startswith(f"{name} ")), key=len)
                allowed = flags[name]
                unknown += [f"{page}: {code}"] * (isinstance(known[name], click.Group) and name != called[0])
            named = re.findall(r"(?<![\w-])--[a-z][a-z\d-]*", code)
            unknown += [f"{page}: {flag}" for flag in named if flag not in allowed]
            unknown += [f"{page}: {n}" for n in re.findall(r"\bframejury\.(\w+)", code) if n not in dir(framejury)]
    assert unknown == []


def test_the_python_page_has_every_public_name_with_its_real_arguments():
    codes = [token.content.removeprefix("await ") for token in inline("docs/python.md", "code_inline")]
    assert set(framejury.__all__) - {code.partition("(")[0] for code in codes} == set()
    for name, listed in re.findall(r"^(\w+)\((.+)\)$", "\n".join(codes), re.MULTILINE):
        real = inspect.signature(getattr(framejury, name)).parameters
        shown = [word.strip("*=") for word in listed.split(", ") if word not in ("...", "models=")]
        assert shown == list(real)[: len(shown)], name
        assert "..." in listed or len(shown) == len(real), name
