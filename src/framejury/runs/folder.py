"""Writing a run folder. Files are built aside and committed at the end, so a run is never half replaced."""

import atexit
import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, Self

from filelock import FileLock, Timeout

from framejury.files import WRITTEN, OutputFiles, replacing
from framejury.judges.user_code import NO_SOURCE
from framejury.models.batch import BATCHES
from framejury.models.budget import LEDGER
from framejury.runs import migrations
from framejury.runs.files import FILES, INCOMING, commit, finish
from framejury.runs.stored import Damaged, StoredRun, Unsupported, is_inside, manifest_text
from framejury.schemas.call import LINE_START, now
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.manifest import Manifest

PROBE = "probe.json"
_STAGE = ".partial"
_JPEG_END = b"\xff\xd9"  # an image without it was cut short, and is made again
_BUFFER = 1 << 16  # bytes
_HARMLESS = {_STAGE, INCOMING, LEDGER, WRITTEN, ".DS_Store", ".gitkeep", "Thumbs.db"}
_LABELS = ("metric", "system", "rater", "category")  # these tell one figure from another
_NUMBERS = {
    "value": "",
    "ci_low": "the interval's start for ",
    "ci_high": "the interval's end for ",
    "scored": "the rows scored for ",
}
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_sparing = ContextVar("sparing", default=False)


class DifferentRun(InputError):
    """The user has changed the rows or settings of the folder's run, so `paper` may replace it."""


@contextmanager
def sparing_users_files() -> Iterator[None]:
    """In this block, `overwrite` replaces an earlier run, but no file of the user's that is in the new one's way."""
    token = _sparing.set(True)
    try:
        yield
    finally:
        _sparing.reset(token)


class Folder:
    """Claims `path` (None: a temporary one) for one run. Leaving without `publish` keeps it as a stopped run."""

    def __init__(self, path: str | Path | None, manifest: Manifest, overwrite: bool) -> None:
        if path is None:
            path = tempfile.mkdtemp(prefix="framejury-")
            atexit.register(shutil.rmtree, path, ignore_errors=True)
        self.path, self.manifest, self._overwrite = Path(path).expanduser(), manifest, overwrite
        self._stage = self.path / _STAGE
        self._draft = self._stage / "draft"
        self._files: dict[str, tuple[IO[bytes], Any]] = {}
        self._settled = False  # the draft was committed, or a failed write has spoilt it
        self.earlier = self._earlier()

    @property
    def is_older(self) -> bool:
        """Whether the run that is resumed was made by another release, whose methods may differ."""
        return bool(self.earlier and not self._overwrite and _releases_differ(self.earlier.manifest, self.manifest))

    def figures_to_keep(self) -> dict[str, Any] | None:
        """The summary of a finished run whose methods or code may have changed unseen. It may be in a paper."""
        unseen = self.is_older or (NO_SOURCE in self.manifest.facts.code and not self._overwrite)
        if not (self.earlier and unseen and self.earlier.manifest.status == "complete"):
            return None
        if not self.earlier.has(name := "summary.json") or self.earlier.sha256(
            name
        ) != self.earlier.manifest.hashes.get(name):
            raise self._edited(name)
        return self.earlier.document(name)

    def check_figures(self, stored: Sequence[Mapping[str, Any]], results: Sequence[Mapping[str, Any]]) -> None:
        """Refuse to replace the `stored` results with others."""
        found = {tuple(map(result.get, _LABELS)): result for result in results}
        lone = self.manifest.rules and len(self.manifest.rules.judges) == 1
        for then in stored:
            if lone and then.get("rater"):  # under --by-judge, earlier releases repeated a lone judge's figures
                continue
            now = found.get(tuple(map(then.get, _LABELS)), {})
            for name, words in _NUMBERS.items():
                if (old := then.get(name)) is not None and not math.isclose(old, _or_nan(now.get(name)), rel_tol=1e-6):
                    new = "none" if now.get(name) is None else f"{now[name]:.6g}"
                    figure = f"{words}{then['metric']} of '{then['system']}'"
                    raise self.would_change(f"change {figure} from {old:.6g} to {new}")

    def would_change(self, how: str) -> InputError:
        if not self.is_older:
            return self._taken(f"a finished run, and the function as it is now would {how}")
        return self._taken(f"a finished run of an earlier release, and on these rows today's methods would {how}")

    def __enter__(self) -> Self:
        try:
            self._stage.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self._stage / "lock", thread_local=False)
            self._lock.acquire(blocking=False)
            try:
                self._prepare()
            except BaseException:
                self._leave()
                raise
        except Timeout:
            raise InputError(f"Another process is writing to {self.path}. Wait for it, or choose another -o.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another -o.") from None
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, RunStopped, InputError):  # the error that ended the run is the one to show
            if not self._settled and (self.earlier is None or self.earlier.manifest.status != "complete"):
                self._keep_unfinished()
        self._leave()

    def _prepare(self) -> None:
        finish(self.path)  # a killed process may have left a run to move in, or a draft
        if self._draft.exists():
            shutil.rmtree(self._draft)
        (self._draft / FILES / "prompts").mkdir(parents=True)
        if not (self.path / "manifest.json").exists():
            with replacing(claim := self._stage / "claim") as draft:  # aside, so that a kill leaves no stray file
                draft.write_text(manifest_text(self.manifest), "utf-8")
            claim.replace(self.path / "manifest.json")

    def _leave(self) -> None:
        with suppress(OSError):
            finish(self.path)  # after Ctrl-C among the moves
        for file, _hash in self._files.values():
            with suppress(OSError):
                file.close()
        self._lock.release()
        shutil.rmtree(self._stage, ignore_errors=True)
        with suppress(OSError):
            self.path.rmdir()  # only if nothing came of the run

    def write(self, name: str, text: str) -> None:
        """Append to a file of the run."""
        try:
            if name not in self._files:
                self._files[name] = (self._draft / FILES / name).open("wb", _BUFFER), hashlib.sha256()
            file, sha256 = self._files[name]
            file.write(data := text.encode(errors="replace"))
            sha256.update(data)
        except OSError as error:
            self._settled = True
            raise self._unwritable(error) from None

    def write_records(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        if name not in self._files:
            self.write(name, "")
        for record in records:
            self.write(name, _encode(record) + "\n")

    def publish(self, summary: dict[str, Any]) -> None:
        hashes = self.earlier.manifest.hashes if self.earlier and not self._overwrite else {}
        for name, (_, sha256) in self._files.items():
            # A user's own protocol shows its prompts only by running.
            differs = name.startswith("prompts/") and hashes.get(name, sha256.hexdigest()) != sha256.hexdigest()
            if differs and self.earlier:
                self._check_unedited(self.earlier, mendable=False)
                raise self._different(self.earlier, f"a run with another {name}")
        if (
            hashes
            and self.earlier
            and self.earlier.manifest.status == "complete"
            and self._replies_differ(self.earlier)
        ):
            raise self._taken("this run with other replies than the cache has")
        self.write("summary.json", json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
        self.manifest.status, self.manifest.finished = "complete", now()
        self._move_in()

    def _replies_differ(self, earlier: StoredRun) -> bool:
        """As when two machines each bought their own. Replacing the folder would lose one set."""
        if "calls.jsonl" not in self._files or not earlier.has("calls.jsonl"):
            return False
        file, sha256 = self._files["calls.jsonl"]
        if sha256.hexdigest() == earlier.manifest.hashes.get("calls.jsonl"):
            return False
        try:
            file.flush()
        except OSError as error:
            raise self._unwritable(error) from None
        stored = map(migrations.call_as_written_today, earlier.lines("calls.jsonl"))
        then = {found[2]: found[1][:16] for line in stored if (found := LINE_START.match(line))}
        with (self._draft / FILES / "calls.jsonl").open(encoding="utf-8") as lines:
            return any(then.get(m[2], m[1][:16]) != m[1][:16] for line in lines if (m := LINE_START.match(line)))

    def _earlier(self) -> StoredRun | None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give -o a folder.")
        try:
            earlier = StoredRun(self.path, check=False)
        except Unsupported:
            raise
        except InputError:
            others = self.path.exists() and {entry.name for entry in self.path.iterdir()} - _HARMLESS
            if others and not self._overwrite:
                raise self._taken(f"other files, such as {min(others)}") from None
            return None
        then, ours = earlier.manifest.facts.parts(), self.manifest.facts.parts()
        recoded = earlier.manifest.status == "complete" and then.get("code") != ours.get("code")
        different = recoded or not _is_same_run(earlier.manifest, self.manifest)
        if not self._overwrite:
            self._check_unedited(earlier, mendable=not different and earlier.manifest.status == "complete")
        if different and not self._overwrite:
            changed = [part for part in ours if part in then and then[part] != ours[part]]
            changed = ["the rows or their ground truth" if part == "truth" else part for part in changed]
            what = f"a different run (it differs in: {', '.join(changed) or 'the rows or settings'})"
            raise self._different(earlier, what)
        return earlier

    def _check_unedited(self, earlier: StoredRun, mendable: bool) -> None:
        """Before any call. Whether a file of a `mendable` run was edited or only cut shows once it is made again."""
        if earlier.manifest_changed:
            raise self._edited("manifest.json")
        for name, sha256 in {} if mendable else earlier.manifest.hashes.items():
            if earlier.has(name) and earlier.sha256(name) != sha256 and earlier.content(name):
                raise self._edited(name)
        for name, sha256 in earlier.manifest.images.items():
            image = earlier.content(name) if is_inside(name) and earlier.has(name) else b""
            if image.endswith(_JPEG_END) and hashlib.sha256(image).hexdigest() != sha256:
                raise self._edited(name)
        if self.manifest.kind == "probe" or has_findings(earlier):
            findings = [self.path / PROBE]
            OutputFiles("probe", findings, False, lambda _: migrations.is_unrecorded_findings(earlier, PROBE)).check()

    def _check_nothing_is_lost(self) -> None:
        """A file in the way must be the earlier run's, or hold nothing that the new one lacks."""
        hashes = self.earlier.manifest.hashes if self.earlier else {}
        for name in filter(is_inside, {*self._files, *hashes}):
            if (self.path / name).is_file() and not (self.earlier and self.earlier.sha256(name) == hashes.get(name)):
                new = (self._draft / FILES / name).read_bytes() if name in self._files else b""
                if not _is_cut_short(name, (self.path / name).read_bytes(), new):
                    raise self._edited(name)

    def _edited(self, name: str) -> InputError:
        return self._taken(f"a {name} that is not as the run wrote it")

    def _keep_unfinished(self) -> None:
        calls = self._files.get("calls.jsonl")
        if (calls and calls[0].tell()) or (self.path / BATCHES).exists():
            self.manifest.status = "stopped"
            self._move_in()
        elif self.earlier is None and not self._overwrite:
            (self.path / "manifest.json").unlink()  # so that a mistyped model name does not hold the folder

    def _move_in(self) -> None:
        self._settled = True
        try:
            for file, _ in self._files.values():
                file.close()
            if not self._overwrite or _sparing.get():
                self._check_nothing_is_lost()
            self.manifest.hashes = {name: sha256.hexdigest() for name, (_, sha256) in sorted(self._files.items())}
            commit(self._draft, self.path, manifest_text(self.manifest), filter(is_inside, self._outdated()))
            finish(self.path)
        except OSError as error:
            raise self._unwritable(error) from None

    def _outdated(self) -> set[str]:
        """The files that only the earlier run has."""
        if self.earlier is None:
            return set()
        names = {*self.earlier.manifest.hashes, *([PROBE] if has_findings(self.earlier) else [])}
        return names - {*self._files, "manifest.json"}

    def _different(self, earlier: StoredRun, what: str) -> InputError:
        """Across releases, a default may have changed where the user changed nothing."""
        if earlier.manifest.status == "complete" and _releases_differ(earlier.manifest, self.manifest):
            return self._taken(f"{what}, which an earlier release finished")
        return self._taken(what, DifferentRun)

    def _taken(self, what: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self.path} already holds {what}. Choose another -o, or pass --overwrite.")

    def _unwritable(self, error: OSError) -> RunStopped:
        return RunStopped(
            f"Cannot write to {self.path} ({error.strerror}). Free some space and run the same command again: "
            "every reply so far is in the cache."
        )


def _or_nan(number: float | None) -> float:
    return math.nan if number is None else number


def _releases_differ(then: Manifest, now: Manifest) -> bool:
    versions = (then.versions.get(name) != now.versions.get(name) for name in ("framejury", "parser"))
    return any(versions) or then.methods != now.methods


def _is_same_run(then: Manifest, now: Manifest) -> bool:
    """Another release may read the same files into other rows, so across releases only the settings must agree."""
    is_newer_protocol = now.origin == "shipped" and then.facts.version != now.facts.version
    if then.identity == now.identity or not (_releases_differ(then, now) or is_newer_protocol):
        return then.identity == now.identity
    by_method = {"sentences", "sampler", "overlap", "idf", "truth", "opponents", "ci"}
    by_method |= {"protocol"} if is_newer_protocol else set()
    old_tiou, tiou = ([one.dense.tiou for one in run.facts.families if one.dense] for run in (then, now))
    by_method |= {"dense"} if old_tiou == tiou else set()  # the rest of that part is the method's own limit
    ours, theirs = now.facts.parts(), then.facts.parts()
    if now.origin == "function":  # its prompts show only as it runs
        by_method |= {"prompts", "vote", "pack", "decomposer"}
    same_parts = all(ours[part] == theirs.get(part, ours[part]) for part in ours.keys() - by_method)
    same_seed = then.facts.intervals.seed == now.facts.intervals.seed
    # As in the identity, --by-judge makes no other run.
    old_rules, rules = (run.rules and run.rules.model_copy(update={"by_judge": False}) for run in (then, now))
    return same_parts and same_seed and (then.protocol, old_rules) == (now.protocol, rules)


def has_findings(run: StoredRun) -> bool:
    """A probe's findings are in no manifest. The signature tells them from a user's file of that name."""
    with suppress(Damaged):
        return run.document(PROBE).get("signature") == run.manifest.signature
    return False


def _is_cut_short(name: str, old: bytes, new: bytes) -> bool:
    """Whether `old` is what a failed copy or a crash would leave of the file that is now made again as `new`."""
    old = old.replace(b"\r\n", b"\n").rstrip(b"\0")
    if name == "calls.jsonl":  # in the order in which the replies came; half a line is no reply
        *whole, rest = old.split(b"\n")
        return set(whole) <= set(new.split(b"\n")) and rest in new
    if name == "summary.json" and b"\n}" not in old:  # it counts what each command bought, so only its start is fixed
        return new.startswith(old[: old.find(b":")])
    return new.startswith(old)
