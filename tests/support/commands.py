import json
import re
import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("framejury"))


def command(*words, **options):
    """The installed command, in a process of its own."""
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, check=False, **options)
    done.stderr = without_progress(done.stderr)
    return done


def without_progress(errors):
    """Whether a command lasts long enough to write a line of progress depends on the machine."""
    return re.sub(r"(?m)^Progress: .*\n", "", errors)


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_prompt(answer, body="Judge this.\n{{ candidate | tagged('text') }}", inputs="candidate: text", name="q.v1"):
    path = Path(f"{name}.jinja")
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"---\ninputs: {{{inputs}}}\nanswer: {{{answer}}}\n---\n{body}\n")
    return path


def candidates(count):
    return [{"id": str(n), "candidate": f"text {n}"} for n in range(count)]


def figures(run, field="value"):
    """A one-system run's figures, by metric."""
    return {row["metric"]: row[field] for row in run.to_dict()["results"] if row.get("rater") is None}
